"""`best`: a race between learners, whose winner is the policy of least risk on trial episodes.

RSAC goes first, since it explores best. The best constant action follows. Then each other learner runs in ever longer
legs, for as long as it is gaining. `race.py` has those rules, and `timetable.py` the legs.
The stages are one program with one state, so a run resumes, maps over seeds and goes to a cluster as any other does.

The first half of its iterations are RSAC's own. The legs share the second half equally, whether they run or not.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree, Scalar

from rcai.learning import constant, groups, metrics
from rcai.learning.acting import Ranges
from rcai.learning.auto.normalisation import Scales
from rcai.learning.gym_loops import loop_on
from rcai.learning.gym_player import compiled
from rcai.learning.learner import Learner, Trainable
from rcai.learning.learners.pathwise import Pathwise, PathwiseTrainer, obstacle
from rcai.learning.learners.ppo import PPO
from rcai.learning.learners.rsac import RSAC
from rcai.learning.metrics import Tally
from rcai.learning.objectives.objective import Findings
from rcai.learning.off_policy import BLOCK, OffPolicyTrainer
from rcai.learning.on_policy import OnPolicyTrainer
from rcai.learning.race import Costs, Lead, Standings, findings_of
from rcai.learning.settings import BestSettings, LargeBatchSettings, ReplaySettings, Values
from rcai.learning.timetable import STAGES, Leg, shares, timetable
from rcai.learning.trainer import AgentState, Learned, Trainer, Work, is_finite
from rcai.policies.distributions import LOG_STD_RANGE, Categorical
from rcai.policies.networks import InputMap, Weights, with_head
from rcai.simulation.player import Total
from rcai.simulation.simulator import Simulator, TracedParameters, choose

RATES = {"ppo": 4e-3, "pathwise": 8e-3}
"""The learning rate at the start of each learner's first leg."""
SLOWING = 0.8
"""Each later leg starts at this share of the rate of the one before."""
FOR_LOGITS = {"lr": 3.0, "epsilon": 30.0}
"""The factors on PPO's learning rate and entropy weight, where it goes on from a discrete actor.

Logits must change by more than an action's mean does. With less entropy, PPO would stop trying some actions too early.
"""
BATCH_STEPS = 8192
"""A leg is short, so its batches are half those of the learner alone."""
_RACING = 2**31 - 3  # sets the race's keys apart from those of RSAC's iterations
_DECIDED = 1024.0
"""The winner's logits are multiplied by this, so that it takes the actions with which it won."""


class Best(RSAC):
    """Its settings, and the form of its actor, are those of its first stage."""

    Settings: ClassVar[type[ReplaySettings]] = BestSettings
    settings: BestSettings


class Candidate(NamedTuple):
    """A policy in the race."""

    actor: Weights
    """It reads raw inputs."""
    scales: Scales
    """Those with which a learner goes on from it."""


class Contest(NamedTuple):
    """What `best` drops when its training ends."""

    of_rsac: PyTree
    """RSAC's replay buffer, and its episodes under way."""
    runners: dict[str, Learned]
    """What each other learner has learned in its latest stage."""
    untrained: dict[str, Learned]
    """What each has at the start of a stage."""


class BestTrainer(Trainer[Best]):
    """What it has learned is the leading `actor`, with its scales.

    Its networks also hold all that `rsac` has learned, so that a child can go on from both; the standings of the
    `race`; the best `constant` action; and the `leg_steps` that were taken.
    """

    block = BLOCK

    @classmethod
    def settings_for(cls, simulator: Simulator, task_params: TracedParameters) -> Values:
        has_gradient = not obstacle(simulator, task_params)
        return {"stages": [name for name, stage in STAGES.items() if has_gradient or stage.learner != "pathwise"]}

    # The parts, and their sizes.

    @property
    def rsac(self) -> Trainer:
        """The trainer of the first stage, whose agents are those of `--algo rsac`."""
        trainer = self._part(OffPolicyTrainer, RSAC, algo="rsac")
        trainer = dataclasses.replace(trainer, selects_checkpoints=self.selects_checkpoints, lockstep=self.lockstep)
        if not self.traced:
            return trainer
        return trainer.given(
            {"iterations": self.traced["iterations"] // 2, "steps": self.traced["steps"] // self._shares}
        )

    @cached_property
    def runners(self) -> dict[str, Trainer]:
        """A trainer for each learner that runs in legs."""
        episodes = LargeBatchSettings.episodes(self.horizon, self.simulator.task.is_gym, BATCH_STEPS)
        sizes = {"batch_size": math.ceil(episodes / groups.SIZE) * groups.SIZE, "tail": None}
        every = {
            "ppo": self._part(OnPolicyTrainer, PPO, **sizes),
            "pathwise": self._part(PathwiseTrainer, Pathwise, **sizes),
        }
        return {leg.learner: every[leg.learner] for leg in self._legs if leg.share}

    def _part(self, loop: type[Trainer], learner_class: type[Learner], **static: object) -> Trainer:
        parts = learner_class, self.objective_class, self.normaliser_class, self.simulator
        return loop_on(self.simulator, loop)(*parts, tuple((dict(self.static) | static).items())).given(self.traced)

    @property
    def stages(self) -> tuple[str, ...]:
        """Agents that go on from others have their `start` as a candidate too."""
        return ("start", *self.settings.stages) if self.settings.started_from else self.settings.stages

    @cached_property
    def _legs(self) -> list[Leg]:
        return timetable(self.stages, self.simulator.task.is_gym)

    @property
    def _shares(self) -> int:
        return shares(self.stages, self.simulator.task.is_gym)

    @property
    def stride(self) -> int:
        return self.rsac.stride

    @property
    def samples(self) -> int:
        return max(self.usual_trial, *(trainer.samples for trainer in (self.rsac, *self.runners.values())))

    @property
    def envs(self) -> int:
        return self.rsac.envs

    @property
    def metrics(self) -> tuple[str, ...]:
        return self.rsac.metrics

    @property
    def neutral_share(self) -> float:
        return self.rsac.neutral_share / 2

    def iterations_for(self, steps: int) -> int:
        return 2 * self.rsac.iterations_for(math.ceil(steps / self._shares))

    def steps_at(self, iteration: int, steps: int) -> int:
        half = self.iterations_for(steps) // 2
        of_rsac = half * self.stride
        so_far = np.cumsum([0, *(leg.share for leg in self._legs if leg.share)])
        ends = of_rsac + (max(steps, of_rsac + half) - of_rsac) * so_far / so_far[-1]
        return round(np.interp(iteration, [0, *np.linspace(half, 2 * half, len(ends))], [0, *ends]))

    @property
    def usual_trial(self) -> int:
        return max(math.ceil(self.settings.trial_steps / self.horizon), 16)

    def work(self) -> Work:
        """A stage runs two legs, as a rule. PPO starts afresh mostly where scenarios are held back."""
        legs = [leg for leg in self._legs if leg.number < 2 and (leg.stage != "ppo" or self.simulator.split)]
        of_rsac = self.rsac.training()
        judging = len(legs) * (self.usual_trial + self.is_pulled * self.constants.pulling)
        work = of_rsac + Work.playing(
            (self.rsac.finishing_episodes + self.constants.searching + judging) * self.horizon
        )
        for leg in (leg for leg in legs if leg.share):
            trainer = self.runners[leg.learner]
            work += trainer.given({"iterations": leg.share * of_rsac.steps / trainer.stride}).training()
        return work

    # The run.

    def init(self, key: Array) -> AgentState:
        learned, experience = self.rsac.init(key)
        runners = {name: trainer.first_learned(key)._replace(adaptation=None) for name, trainer in self.runners.items()}
        networks = {
            "actor": Trainable(learned.actor, ()),
            "rsac": learned._replace(ranges=None),
            "race": Standings.first(len(self.stages), self.usual_trial),
            "constant": jnp.zeros(self.distribution.size, jnp.float32),
            "leg_steps": jnp.float32(0),
        }
        return AgentState(
            Learned(networks, learned.normaliser, ranges=learned.ranges), Contest(experience, runners, runners)
        )

    def imitating(self, learned: Learned, actor: Weights, scales: Scales) -> Learned:
        of_rsac = self.rsac.imitating(learned.networks["rsac"], actor, scales)
        return _led_by(_with(learned, rsac=of_rsac), Candidate(actor, scales))

    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        half = self.traced["iterations"] // 2

        def of_rsac(state: AgentState, tally: Tally) -> tuple[AgentState, Tally]:
            learned, contest = state
            own = AgentState(learned.networks["rsac"]._replace(ranges=learned.ranges), contest.of_rsac)
            own, tally = self.rsac.advance(key, own, tally, start, jnp.minimum(stop, half))
            learned = _with(learned, rsac=own.learned._replace(ranges=None))._replace(ranges=own.learned.ranges)
            return AgentState(learned, contest._replace(of_rsac=own.experience)), tally

        (learned, contest), tally = jax.lax.cond(start < half, of_rsac, lambda *same: same, state, tally)
        firsts, lasts, begun, ended = self._pure(BestTrainer._plan, start, stop)
        key = jax.random.fold_in(key, _RACING)

        def run(leg: Scalar, carry: tuple[Learned, dict[str, Learned], Tally]) -> PyTree:
            return self._run(key, leg, firsts[leg], lasts[leg], leg < ended[1], contest.untrained, *carry)

        carry = learned, contest.runners, tally
        learned, runners, tally = jax.lax.fori_loop(ended[0], begun, run, carry)
        return AgentState(learned, contest._replace(runners=runners)), tally

    def _plan(self, start: Scalar, stop: Scalar) -> tuple[Array, Array, Scalar, Array]:
        """Return each leg's iterations so far at both, the legs begun at `stop`, and the legs ended at both."""
        half = self.traced["iterations"] // 2
        trains = np.array([leg.share > 0 for leg in self._legs])
        now = jnp.stack([start, stop])[:, None]
        # In legs, and in units of 1/half, so that whole numbers decide where each one ends.
        into = jnp.clip((now - half) * trains.sum() - (trains.cumsum() - trains)[None] * half, 0, half)
        has_ended = jnp.where(trains[None], into == half, now > half)
        lengths = self._lengths[None]
        done = jnp.where(has_ended, lengths, jnp.minimum((into / half * lengths).astype(jnp.int32), lengths - 1))
        return done[0], done[1], (has_ended | (into > 0))[1].sum(), has_ended.sum(1)

    @property
    def _lengths(self) -> Array:
        """The iterations of each leg."""
        shares = [leg.share and leg.share / self.runners[leg.learner].stride for leg in self._legs]
        return jnp.maximum(jnp.ceil(self.rsac.traced["steps"] * np.array(shares, np.float32)), 1).astype(jnp.int32)

    def _run(
        self,
        key: Array,
        leg: Scalar,
        first: Scalar,
        last: Scalar,
        ends: Scalar,
        untrained: dict[str, Learned],
        learned: Learned,
        runners: dict[str, Learned],
        tally: Tally,
    ) -> tuple[Learned, dict[str, Learned], Tally]:
        """Run iterations `first` to `last` of a leg, if its stage has earned it. Try its policy if the leg `ends`."""
        runs, leg_key = self._pure(BestTrainer._opening, key, leg, learned)
        last = jnp.where(runs, last, first)
        risk = partial(self.rsac.trial_risk, InputMap.identity(self.input_size))
        like = untrained["ppo"].actor
        search = partial(self.constants.best, partial(risk, leg_key), like)
        action = jax.lax.cond(leg == 0, search, lambda: learned.networks["constant"])
        learned = _with(learned, constant=action)
        branches: dict[str, Callable[..., PyTree]] = {
            "start": lambda learned, runners: (learned, runners, Candidate(learned.actor, learned.normaliser)),
            "rsac": lambda learned, runners: (learned, runners, self._of_rsac(leg_key, learned)),
            "constant": lambda learned, runners: (learned, runners, self._of_constant(learned, like)),
            **{name: partial(self._train, name, leg_key, leg, first, last, untrained[name]) for name in self.runners},
        }
        kinds = np.array([list(branches).index(each.learner) for each in self._legs])
        learned, runners, candidate = jax.lax.switch(jnp.asarray(kinds)[leg], list(branches.values()), learned, runners)

        def judged() -> Learned:
            actor = candidate.actor
            if self.is_pulled:
                actor = self.constants.pulled(partial(risk, key), actor, action)
            costs = self._costs(actor, key)
            return self._pure(BestTrainer._judged, leg, learned, candidate._replace(actor=actor), costs)

        def skipped() -> Learned:
            return _with(learned, race=learned.networks["race"]._replace(is_gaining=runs))

        def closed() -> tuple[Learned, Tally]:
            return self._pure(BestTrainer._closed, leg, jax.lax.cond(runs, judged, skipped), tally)

        learned, tally = jax.lax.cond(ends, closed, lambda: (learned, tally))
        return learned, runners, tally

    def _opening(self, key: Array, leg: Scalar, learned: Learned) -> tuple[Bool[Array, ""], Array]:
        """Return whether a leg runs, and its key. All trials share the race's.

        PPO starts afresh only where RSAC is a doubtful start: it may know its scenarios by heart, or it has lost.
        """
        race: Standings = learned.networks["race"]
        rsac, of_constant = (race.risks[self.stages.index(name)] for name in ("rsac", "constant"))
        is_doubtful = ~(rsac < of_constant) | (self.simulator.split is not None)
        enters = is_doubtful | ~self._of(leg, lambda each: each.stage == "ppo")
        runs = jnp.where(self._of(leg, lambda each: each.number == 0), enters, race.is_gaining)
        return runs, jax.random.fold_in(key, leg)

    def _of_rsac(self, key: Array, learned: Learned) -> Candidate:
        own = learned.networks["rsac"]
        actor, input_map, _ = self.rsac.finished(key, own)
        return Candidate(input_map.folded_into(actor), own.normaliser)

    def _of_constant(self, learned: Learned, like: Weights) -> Candidate:
        return Candidate(constant.as_actor(learned.networks["constant"], self.distribution, like), learned.normaliser)

    def _train(
        self,
        name: str,
        key: Array,
        leg: Scalar,
        first: Scalar,
        last: Scalar,
        new: Learned,
        learned: Learned,
        runners: dict[str, Learned],
    ) -> PyTree:
        """Run some iterations of a leg, and return its policy after them too."""
        inputs, learned, own = self._pure(
            BestTrainer._before, Named(name), leg, first, last, learned, new, runners[name]
        )
        trainer = self.runners[name].given(inputs)
        tally = jax.tree.map(jnp.asarray, metrics.empty(trainer.metrics))
        own = trainer.advance(key, AgentState(own), tally, first, last)[0].learned
        learned, candidate = self._pure(BestTrainer._after, learned, own)
        return learned, runners | {name: own}, candidate

    def _before(
        self, name: "Named", leg: Scalar, first: Scalar, last: Scalar, learned: Learned, new: Learned, own: Learned
    ) -> tuple[Values, Learned, Learned]:
        """Return a leg's settings, and count its steps as it ends. As a stage begins, set its learner at its start."""
        trainer = self.runners[name.learner]
        number = self._of(leg, lambda each: each.number)
        goes_on = self._of(leg, lambda each: each.stage.startswith("then_"))
        factors = choose(
            goes_on & isinstance(self.distribution, Categorical), FOR_LOGITS, dict.fromkeys(FOR_LOGITS, 1.0)
        )
        inputs = {
            "iterations": self._lengths[leg],
            "lr": RATES[name.learner] * SLOWING**number * factors["lr"],
            "epsilon_factor": factors["epsilon"],
            "lr_decay": LargeBatchSettings.model_fields["lr_decay"].default,
            "goes_on": goes_on | (number > 0),
            "lacks_critic": goes_on & (number == 0),
        }

        def started() -> Learned:
            scaled = new._replace(normaliser=learned.normaliser.frozen())
            return choose(goes_on, trainer.imitating(scaled, learned.actor, scaled.normaliser), scaled)

        begins = (number == 0) & (first == 0) & (last > 0)
        race = learned.networks["race"]
        race = race._replace(latest=jnp.where(begins, jnp.where(goes_on, race.leading, jnp.nan), race.latest))
        taken = jnp.where((first < last) & (last == self._lengths[leg]), jnp.float32(last) * trainer.stride, 0.0)
        learned = _with(learned, race=race, leg_steps=learned.networks["leg_steps"] + taken)
        return inputs, learned, jax.lax.cond(begins, started, lambda: own)

    def _after(self, learned: Learned, own: Learned) -> tuple[Learned, Candidate]:
        ranges = Ranges(jnp.fmin(learned.ranges.low, own.ranges.low), jnp.fmax(learned.ranges.high, own.ranges.high))
        return learned._replace(ranges=ranges), Candidate(self.input_map(own).folded_into(own.actor), own.normaliser)

    def _judged(self, leg: Scalar, learned: Learned, candidate: Candidate, costs: Costs) -> Learned:
        race: Standings = learned.networks["race"]
        stage = self._of(leg, lambda each: self.stages.index(each.stage))
        costs = jnp.where(is_finite(candidate), costs, jnp.nan)
        race, leads = race.after(stage, costs, self.traced["eta"], self.stages.index("constant"), self.scenarios.tried)
        learned = _with(learned, race=race)
        return jax.lax.cond(leads, lambda: _led_by(learned, candidate), lambda: learned)

    def _closed(self, leg: Scalar, learned: Learned, tally: Tally) -> tuple[Learned, Tally]:
        """End a leg. The log gets the leader's trial episodes. If no stage has had finite ones, the agent diverges."""
        race = learned.networks["race"]
        has_leader = race.winner >= 0
        logged = metrics.with_episodes(
            jax.tree.map(jnp.zeros_like, tally), Total(race.leading, 0 * race.leading), jnp.isfinite(race.leading)
        )
        tally = choose(has_leader, tally | {name: logged[name] for name in metrics.EPISODES}, tally)
        has_failed = ~has_leader & (leg == len(self._legs) - 1)
        actor = learned.actor | {"b0": jnp.where(has_failed, jnp.nan, learned.actor["b0"])}
        return learned.with_actor(actor), tally

    def must_be_finite(self, learned: Learned, tally: Tally) -> PyTree:
        """A stage that diverges only loses."""
        return learned.actor

    # The finished policy.

    def policy(self, key: Array, learned: Learned) -> Weights:
        """Return the winner. On held-back scenarios, `leads` holds its `Lead` over the constant on each side."""
        policy = self._pure(BestTrainer._decided, learned.actor)
        if self.simulator.split is None:
            return policy
        rival = self._of_constant(learned, learned.actor).actor
        pair = jax.tree.map(lambda *each: jnp.stack(each), learned.actor, rival)
        sides = [jax.lax.map(partial(self._costs, key=key, held_back=held_back), pair) for held_back in (False, True)]
        return policy | {"leads": self._pure(BestTrainer._leads, sides)}

    def _decided(self, actor: Weights) -> Weights:
        """The race tried deterministic actions. So the winner takes those, unless its user has asked for entropy."""
        gain = _DECIDED if isinstance(self.distribution, Categorical) else 1.0
        return choose(
            self.traced["epsilon"] > 0, actor, with_head(actor, self.distribution.size, gain, LOG_STD_RANGE[0])
        )

    def _leads(self, sides: list[Array]) -> Array:
        return jnp.array([Lead.of(costs[0], costs[1], self.traced["eta"]) for costs in sides])

    def findings(self, arrays: Mapping[str, np.ndarray]) -> tuple[Findings, ...]:
        agents = (dict(zip(arrays, each, strict=True)) for each in zip(*arrays.values(), strict=True))
        return tuple(findings_of(kept, self.stages, self.scenarios) for kept in agents)

    # Helpers.

    def _costs(self, actor: Weights, key: Array, held_back: bool = True) -> Costs:
        """Play a trial with an actor that reads raw inputs."""
        return self.rsac.trial(actor, InputMap.identity(self.input_size), key, self.usual_trial, held_back).spent

    def _of(self, leg: Scalar, fact: Callable[[Leg], object]) -> Scalar:
        """Look a fact about a leg up in the timetable."""
        return jnp.asarray(np.array([fact(each) for each in self._legs]))[leg]

    def _pure(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """Call a method that plays no episode. On a Gym task the race runs uncompiled, so this compiles it."""
        return compiled(self, function, *arguments) if self.simulator.task.is_gym else function(self, *arguments)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Named:
    """A learner's name, as an argument of a compiled function."""

    learner: str


def _with(learned: Learned, **networks: PyTree) -> Learned:
    return learned._replace(networks=learned.networks | networks)


def _led_by(learned: Learned, candidate: Candidate) -> Learned:
    return learned.with_actor(candidate.actor)._replace(normaliser=candidate.scales)
