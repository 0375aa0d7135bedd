"""Train from a replay buffer: each iteration steps every environment once, stores that, and updates once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree, Scalar, UInt32

from rcai.learning import metrics
from rcai.learning.actor_critic import CriticLearner
from rcai.learning.auto import rare_states
from rcai.learning.auto.adaptation import cut_short
from rcai.learning.auto.exploration import ActionNoise, action_noise
from rcai.learning.environments import Environments
from rcai.learning.metrics import Tally
from rcai.learning.objectives.objective import Objective
from rcai.learning.replay import Buffer, Replay, Rows
from rcai.learning.trainer import UPDATING, AgentState, Learned, Trainer
from rcai.policies.networks import InputMap, outputs_of
from rcai.simulation.player import Draw, Play, Total, Transition
from rcai.simulation.simulator import choose

BLOCK = 50
"""Random numbers are drawn for this many iterations at once. Changing it changes every agent."""
_OPENINGS = 5
"""A buffer that could hold a whole run forgets its first fifth, in which the agent met states that it now avoids."""


class Experience(NamedTuple):
    """The replay buffer, and the episodes that are under way."""

    buffer: Buffer
    episodes: PyTree = None


class Draws(NamedTuple):
    """The random inputs of one iteration."""

    step_key: Array
    reset_key: Array
    action_noise: ActionNoise
    replay_bits: UInt32[Array, " batch"]
    update_noise: Array
    """[2, batch, action]: for u' at x', and for u at x."""


Act = Callable[[Scalar, Draws, AgentState, Tally], tuple[AgentState, Tally]]
"""A function that takes an iteration's steps, and stores them."""


class OffPolicyTrainer(Trainer[CriticLearner]):
    """The loop of RSAC and of every other `CriticLearner`."""

    block = BLOCK

    @property
    def envs(self) -> int:
        return self.settings.envs

    @property
    def stride(self) -> int:
        return self.envs

    @property
    def samples(self) -> int:
        return self.settings.batch_size

    @property
    def exploring(self) -> int:
        """The last so many environments explore after the warm-up too. Their episodes count in no figure."""
        return self.envs // 4 if self.settings.auto else 0

    @property
    def environments(self) -> Environments:
        return Environments(self.player, self.envs, self.lockstep)

    @property
    def replay(self) -> Replay:
        sizes = self.input_size, self.distribution.size, self.mask_size
        return Replay(self.settings.buffer_size, *sizes, self.objective.signals)

    @property
    def metrics(self) -> tuple[str, ...]:
        return *super().metrics, *(["start_value"] if self._predicts_risk else [])

    @property
    def _warmup(self) -> Scalar:
        """The iterations before the first update."""
        return (self.traced["warmup"] + self.envs - 1) // self.envs

    def init(self, key: Array) -> AgentState:
        reset_key = jax.random.split(key, 5)[4]  # the learner takes the other four
        experience = Experience(self.replay.empty(), self.environments.start(reset_key, self.task_params))
        return AgentState(self.first_learned(key), experience)

    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        if self.lockstep:
            return self._advance_in_lockstep(key, state, tally, start, stop)
        return self._advance_by_blocks(key, state, tally, start, stop, self._act)

    def _advance_by_blocks(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar, act: Act
    ) -> tuple[AgentState, Tally]:
        def run_block(block: Scalar, carry: tuple[AgentState, Tally]) -> tuple[AgentState, Tally]:
            all_draws = self._draw_block(key, block)

            def iterate(t: Scalar, carry: tuple[AgentState, Tally]) -> tuple[AgentState, Tally]:
                draws = jax.tree.map(lambda each: each[t % BLOCK], all_draws)
                state, tally = act(t, draws, *carry)
                batch = self._sample(t, draws, state)
                learned, tally = jax.lax.cond(
                    t < self._warmup,
                    lambda: (state.learned, tally),
                    lambda: self._learn(t, draws, batch, state.learned, tally),
                )
                return AgentState(learned, state.experience), tally

            first = jnp.maximum(start, block * BLOCK)
            last = jnp.minimum(stop, (block + 1) * BLOCK)
            state, tally = carry
            state = state._replace(learned=self.review(first, state.learned))
            return jax.lax.fori_loop(first, last, iterate, (state, tally))

        state, tally = jax.lax.fori_loop(start // BLOCK, (stop + BLOCK - 1) // BLOCK, run_block, (state, tally))
        return state, self._with_start_value(state, tally, stop)

    def _advance_in_lockstep(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        """Run one block without a branch: compute every iteration, and keep those that were asked for."""
        packed, unpack = ravel_pytree(tally)  # as one vector, it takes one kernel and not one for each number

        def iterate(
            carry: tuple[AgentState, Array], inputs: tuple[Scalar, Draws]
        ) -> tuple[tuple[AgentState, Array], None]:
            t, draws = inputs
            asked = (start <= t) & (t < stop)
            state, tally = self._act(t, draws, carry[0], unpack(carry[1]), only_if=asked)
            updated = self._learn(t, draws, self._sample(t, draws, state), state.learned, tally)
            learned, tally = choose(asked & (t >= self._warmup), updated, (state.learned, tally))
            return (AgentState(learned, state.experience), ravel_pytree(tally)[0]), None

        state = state._replace(learned=self.review(start, state.learned))
        block = start // BLOCK
        iterations = block * BLOCK + jnp.arange(BLOCK, dtype=jnp.int32)
        (state, packed), _ = jax.lax.scan(iterate, (state, packed), (iterations, self._draw_block(key, block)))
        return state, self._with_start_value(state, unpack(packed), stop)

    def _draw_block(self, key: Array, block: Scalar) -> Draws:
        """Return the `Draws` of a block's iterations, on a first axis."""
        envs = self.envs
        batch = self.samples
        exploring = self.exploring
        keys = jax.random.split(jax.random.fold_in(key, block), 2 + 2 * BLOCK)
        noise = self.distribution.noise(keys[0], (BLOCK, envs + 2 * batch + exploring))
        policy_noise, update_noise, explorer_noise = jnp.split(noise, [envs, envs + 2 * batch], axis=1)
        bits = jax.random.bits(keys[1], (BLOCK, batch + exploring), jnp.uint32)
        replay_bits, explorer_bits = jnp.split(bits, [batch], axis=1)

        is_untrained = not self.settings.started_from
        warming = is_untrained & (block * BLOCK + np.arange(BLOCK, dtype=np.int32) < self._warmup)
        return Draws(
            step_key=keys[2 : 2 + BLOCK],
            reset_key=keys[2 + BLOCK :],
            action_noise=action_noise(self.distribution, policy_noise, warming, explorer_noise, explorer_bits),
            replay_bits=replay_bits,
            update_noise=update_noise.reshape(BLOCK, 2, batch, -1),
        )

    def _act(
        self, t: Scalar, draws: Draws, state: AgentState, tally: Tally, only_if: Scalar | None = None
    ) -> tuple[AgentState, Tally]:
        """Step every environment once, and store that. If `only_if` is false, nothing changes."""
        learned, experience = state
        plays, spares = experience.episodes

        def one_step(input_map: InputMap, play: Play, draw: Draw) -> tuple[Play, Transition]:
            play = play._replace(over=jnp.array(False))  # always so, and XLA makes use of it
            return self.player.step((learned.actor, input_map), self.task_params, play, draw)

        noise = draws.action_noise
        if learned.adaptation:
            noise = noise._replace(reach=jnp.full(self.envs, learned.adaptation.reach))
        draw = Draw(self.environments.keys(draws.step_key), noise)
        plays, steps = jax.vmap(one_step)(self.acting_maps(learned), plays, draw)
        steps = self.for_networks(steps)._replace(alive=None)
        cut = self.runs_away(learned, steps, t)
        observed, buffer, counted = self._store(t, state, tally, steps, plays.spent, plays.over, cut, only_if)
        if cut is not None:
            plays = plays._replace(over=plays.over | cut)

        after = observed, self.environments.restart(draws.reset_key, self.task_params, plays, spares), counted
        if only_if is not None:
            after = choose(only_if, after, (learned, experience.episodes, tally))
        learned, episodes, tally = after
        return AgentState(learned, Experience(buffer, episodes)), tally

    def _store(
        self,
        t: Scalar,
        state: AgentState,
        tally: Tally,
        steps: Transition,
        spent: Total,
        over: Array,
        cut: Array | None,
        only_if: Scalar | None = None,
    ) -> tuple[Learned, Buffer, Tally]:
        """Add an iteration's steps to the statistics, the buffer and the tally. `over` and `cut` mark last steps."""
        buffer = self.replay.add(state.experience.buffer, t * self.envs, cut_short(steps, cut, self.horizon), only_if)
        on_policy = self.envs - self.exploring
        counts = np.arange(self.envs) < on_policy
        learned = self.observe(state.learned, steps, over & counts, cut)
        if cut is not None:  # the log counts such an episode as if its last cost went on
            spent = spent.plus(jnp.where(cut, steps.cost * (self.horizon - steps.next_view.time), 0.0))
            over = over | cut
        tally = metrics.with_episodes(tally, spent, over & counts)
        return learned, buffer, metrics.with_values(tally, self.at_bound(steps.action[:on_policy]))

    def _sample(self, t: Scalar, draws: Draws, state: AgentState) -> Transition:
        """Draw a batch from the buffer. Its first `rare_rows` favour rare states."""
        learned, experience = state
        added, opening = (t + 1) * self.envs, self.traced["iterations"] // _OPENINGS * self.envs
        forgotten = jnp.clip(added - opening, 0, opening) if self.settings.preconditioned else 0
        rows_of = partial(self.replay.rows, added, forgotten=forgotten)
        rows = rows_of(draws.replay_bits)
        uniform = rows[: self.learner.rare_rows]
        normalising = self.normaliser.input_map(learned.normaliser)
        observations = InputMap(*(part[: self.simulator.obs_size] for part in normalising))

        def prioritised() -> Rows:
            candidates = rows_of(rare_states.candidate_bits(draws.replay_bits[: len(uniform)]))
            # States that only exploration or a runaway reaches are no part of the policy's tail.
            counts = candidates % self.envs < self.envs - self.exploring
            counts &= learned.adaptation.is_stable if learned.adaptation else True
            candidates = jnp.where(counts, candidates, uniform[:, None]).at[:, 0].set(uniform)
            return rare_states.rarest(experience.buffer, candidates, observations)

        if len(uniform):
            any_is_rare = rare_states.any_seen(learned.normaliser.inputs, observations)
            rows = rows.at[: len(uniform)].set(self.cond(any_is_rare, prioritised, lambda: uniform))
        return self.replay.sample(experience.buffer, rows)

    def _learn(
        self, t: Scalar, draws: Draws, batch: Transition, learned: Learned, tally: Tally
    ) -> tuple[Learned, Tally]:
        draw = Draw(jax.random.fold_in(draws.reset_key, UPDATING), draws.update_noise)
        goals = self.objective.replay_goals(learned.objective, self.units(learned), draw.key, self.samples)
        batch = self.with_inputs(learned, self.with_cost(learned, batch, goals, t), goals)
        learned, reported = self.update(t, learned, batch, draw)
        return learned, metrics.with_values(tally, reported)

    @property
    def _predicts_risk(self) -> bool:
        """Whether the critics' value at an episode's start is meant to be ρ_η of its cost."""
        settings = self.settings
        is_entropic = self.objective_class is Objective and settings.takes_eta
        return is_entropic and settings.episodic and not settings.algo_hash

    def _with_start_value(self, state: AgentState, tally: Tally, iterations: Scalar) -> Tally:
        """Report the critics' mean value at the latest episodes' starts, in the task's units.

        It replaces the value before it, so that the log is the same however a run is cut.
        """
        if not self._predicts_risk:
            return tally
        learned, experience = state
        added = iterations * self.envs
        latest = (added - 1 - jnp.arange(self.envs * self.horizon)) % jnp.minimum(added, self.replay.capacity)
        time = self.input_size - len(self.learner.needs)  # its column, after the observation and any history
        is_start = experience.buffer[latest, time] == 0
        starts = self.replay.sample(experience.buffer, latest[jnp.nonzero(is_start, size=self.envs)[0]])

        obs = self.with_inputs(learned, starts, None).obs
        action = self.distribution.mode(outputs_of(self.learner.actor, learned.actor, obs))
        values = self.learner.critique(learned.networks["critics"].weights, obs, action)[..., 0].mean(0)
        unit, offset = self.units(learned)
        value = values.mean(where=np.arange(self.envs) < is_start.sum()) * unit + offset * self.horizon
        return tally | {"start_value": {"total": value, "count": jnp.float32(1)}}
