"""`best`: train several learners in turn, and keep the policy with the least risk on episodes of its own.

Every learner fails on some task, but rarely do all. A stage starts afresh, or from the best actor so far.
The stages are one program with one state, so a run resumes, maps over seeds and goes to a cluster as any other does.
"""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from rcai.learning import metrics
from rcai.learning.gym_loops import loop_on
from rcai.learning.learner import Learner, Trainable
from rcai.learning.learners.one_spread import OneSpreadLearner
from rcai.learning.learners.pathwise import Pathwise, PathwiseTrainer, obstacle
from rcai.learning.learners.ppo import PPO
from rcai.learning.learners.rsac import RSAC
from rcai.learning.metrics import Tally
from rcai.learning.objectives.objective import Findings
from rcai.learning.off_policy import OffPolicyTrainer
from rcai.learning.on_policy import OnPolicyTrainer
from rcai.learning.settings import (
    STAGES,
    WITH_GRADIENT,
    WITHOUT_GRADIENT,
    BestSettings,
    LargeBatchSettings,
    ReplaySettings,
    Values,
)
from rcai.learning.trainer import AgentState, Learned, Trainer
from rcai.risk import entropic_risk
from rcai.simulation.player import Total
from rcai.simulation.simulator import Simulator, TracedParameters, choose

GOING_ON = 0.3
"""A stage that starts from a trained actor has this share of its learner's rate."""
FAILED = float(np.finfo(np.float32).max)
"""The risk of a stage that has not ended, or has diverged. It is finite, since the agent as a whole has not."""


class Best(RSAC):
    """Its settings, and the form of its actor, are those of its first stage."""

    Settings: ClassVar[type[ReplaySettings]] = BestSettings
    settings: BestSettings


class Contest(NamedTuple):
    """What `best` drops when its training ends."""

    states: dict[str, AgentState]
    """The state of each learner's latest stage."""
    costs: Float[Array, " episodes"]
    """The costs of the best policy so far, on the trial episodes."""


class BestTrainer(Trainer[Best]):
    """What it has learned is the best actor so far with its normaliser, and the `risks` of the stages."""

    @classmethod
    def settings_for(cls, simulator: Simulator, task_params: TracedParameters) -> Values:
        return {"stages": WITHOUT_GRADIENT if obstacle(simulator, task_params) else WITH_GRADIENT}

    @property
    def stages(self) -> tuple[str, ...]:
        return self.settings.stages

    @cached_property
    def trainers(self) -> dict[str, Trainer]:
        """A trainer for each learner among the stages."""

        def trainer(loop: type[Trainer], learner_class: type[Learner], **static: object) -> Trainer:
            parts = learner_class, self.objective_class, self.normaliser_class, self.simulator
            return loop_on(self.simulator, loop)(*parts, tuple((dict(self.static) | static).items())).given(self.traced)

        def on_episodes(loop: type[Trainer], learner_class: type[OneSpreadLearner]) -> Trainer:
            model = cast(type[LargeBatchSettings], learner_class.Settings)
            episodes = model.episodes(self.horizon, self.simulator.task.is_gym)
            rates = {"lr": model.presets["auto"]["lr"], "lr_decay": model.model_fields["lr_decay"].default}
            return trainer(loop, learner_class, batch_size=episodes, tail=None).given(rates)

        every = {
            "rsac": trainer(OffPolicyTrainer, RSAC),
            "ppo": on_episodes(OnPolicyTrainer, PPO),
            "pathwise": on_episodes(PathwiseTrainer, Pathwise),
        }
        return {STAGES[name].learner: every[STAGES[name].learner] for name in self.stages}

    @property
    def stride(self) -> int:
        return self.trainers["ppo"].stride

    @property
    def samples(self) -> int:
        return max(self._trials, *(trainer.samples for trainer in self.trainers.values()))

    @property
    def envs(self) -> int:
        return max(trainer.envs for trainer in self.trainers.values())

    @property
    def metrics(self) -> tuple[str, ...]:
        return ()

    @property
    def _trials(self) -> int:
        """The episodes on which each stage's policy is tried."""
        block = 2 if self.simulator.task.is_gym else 16
        return block * math.ceil(self.settings.trial_steps / self.horizon / block)

    @property
    def trial_episodes(self) -> int:
        return len(self.stages) * self._trials

    def init(self, key: Array) -> AgentState:
        states = {name: trainer.init(key) for name, trainer in self.trainers.items()}
        learned = _with_risks(_candidate(states["rsac"].learned), jnp.full(len(self.stages), FAILED))
        return AgentState(learned, Contest(states, jnp.full(self._trials, jnp.nan)))

    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        """The log gets the best policy's trial episodes whenever a stage ends."""
        training_key, trial_key = jax.random.split(key)
        learners = jnp.array([list(self.trainers).index(STAGES[name].learner) for name in self.stages])
        firsts, lasts = self._reached(start), self._reached(stop)

        def run(stage: Scalar, carry: tuple[AgentState, Tally]) -> tuple[AgentState, Tally]:
            state, tally = carry
            span = jax.random.fold_in(training_key, stage), stage, firsts[stage], lasts[stage]
            branches = [partial(self._train, name, *span) for name in self.trainers]
            state, candidate = jax.lax.switch(learners[stage], branches, state)
            ends = (firsts[stage] < lasts[stage]) & (lasts[stage] == self._lengths[stage])
            judge = partial(self._judge, trial_key, stage, candidate)
            return jax.lax.cond(ends, judge, lambda *same: same, state, tally)

        return jax.lax.fori_loop((firsts == self._lengths).sum(), (lasts > 0).sum(), run, (state, tally))

    def findings(self, arrays: Mapping[str, np.ndarray]) -> tuple[Findings, ...]:
        def of_agent(risks: np.ndarray) -> Findings:
            least, second = np.sort(risks)[:2]  # NaN comes last
            winner = "" if np.isnan(least) else self.stages[np.nanargmin(risks)]
            each = {f"risk_{name}": float(risk) for name, risk in zip(self.stages, risks, strict=True)}
            return {"winner": winner, "margin": float(second - least), **each}

        return tuple(map(of_agent, np.where(arrays["risks"] < FAILED, arrays["risks"], np.nan)))

    @property
    def _shares(self) -> np.ndarray:
        return np.array([STAGES[name].share for name in self.stages], np.float32)

    @property
    def _lengths(self) -> Array:
        """The iterations of each stage."""
        strides = np.array([self.trainers[STAGES[name].learner].stride for name in self.stages])
        return jnp.ceil(self.traced["steps"] * self._shares / (self._shares.sum() * strides)).astype(jnp.int32)

    def _reached(self, iteration: Scalar) -> Array:
        """Return how many of its iterations each stage has done by then."""
        shares = self._shares
        done = (iteration / self.traced["iterations"] * shares.sum() - (shares.cumsum() - shares)) / shares
        is_over = (done >= 1) | (iteration == self.traced["iterations"])
        return jnp.where(
            is_over, self._lengths, jnp.clip((done * self._lengths).astype(jnp.int32), 0, self._lengths - 1)
        )

    def _train(
        self, name: str, key: Array, stage: Scalar, first: Scalar, last: Scalar, state: AgentState
    ) -> tuple[AgentState, Learned]:
        """Run some iterations of a stage, and return its policy after them too."""
        best, contest = state
        trainer = self.trainers[name].given({"iterations": self._lengths[stage]})
        agent = contest.states[name]
        if isinstance(learner := trainer.learner, OneSpreadLearner):
            goes_on = jnp.array([STAGES[each].goes_on for each in self.stages])[stage]
            rate = trainer.traced["lr"] * jnp.where(goes_on, GOING_ON, 1.0)
            trainer = trainer.given({"goes_on": goes_on, "lr": rate})

            def started() -> Learned:
                fresh = trainer.first_learned(key)
                networks = fresh.networks | {"actor": learner.adopted(best.actor)}
                adopted = fresh._replace(networks=networks, normaliser=best.normaliser.frozen(), ranges=best.ranges)
                return choose(goes_on, adopted, fresh)

            agent = agent._replace(learned=jax.lax.cond(first == 0, started, lambda: agent.learned))
        agent, _ = trainer.advance(key, agent, jax.tree.map(jnp.asarray, metrics.empty(trainer.metrics)), first, last)
        return AgentState(best, contest._replace(states=contest.states | {name: agent})), _candidate(agent.learned)

    def _judge(
        self, key: Array, stage: Scalar, candidate: Learned, state: AgentState, tally: Tally
    ) -> tuple[AgentState, Tally]:
        """Keep a stage's policy if it is the best so far. All stages meet the same trial episodes."""
        best, contest = state
        costs = self.trainers["rsac"].trial(candidate.actor, self.input_map(candidate), key, self._trials).spent

        risk = entropic_risk(costs, self.traced["eta"])
        is_sound = jnp.isfinite(jnp.concatenate([x.ravel() for x in jax.tree.leaves((candidate, costs))])).all()
        risk = jnp.where(is_sound, risk, FAILED)
        risks = jnp.asarray(best.networks["risks"])
        wins = risk < risks.min()
        best = _with_risks(choose(wins, candidate, _candidate(best)), risks.at[stage].set(risk))
        costs = jnp.where(wins, costs, contest.costs)

        counts = jnp.isfinite(costs) | (stage == len(self.stages) - 1)  # if every stage diverged, so has the agent
        tally = choose(counts.all(), metrics.with_episodes(tally, Total(costs, jnp.zeros_like(costs)), counts), tally)
        return AgentState(best, contest._replace(costs=costs)), tally


def _candidate(learned: Learned) -> Learned:
    """Keep only what is saved with a policy."""
    return Learned({"actor": Trainable.of(learned.actor)}, learned.normaliser, ranges=learned.ranges)


def _with_risks(candidate: Learned, risks: Array) -> Learned:
    return candidate._replace(networks=candidate.networks | {"risks": risks})
