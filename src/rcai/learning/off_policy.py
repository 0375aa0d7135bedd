"""Train from a replay buffer: each iteration steps every environment once, stores that, and updates once."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Scalar, UInt32

from rcai.learning import metrics
from rcai.learning.environments import Environments, Spares
from rcai.learning.exploring import ActionNoise, Explorer
from rcai.learning.following import cut_short
from rcai.learning.gym_player import Acting, HostPlayer, Queue, compiled
from rcai.learning.learners.critics import CriticLearner
from rcai.learning.masking import with_masks
from rcai.learning.metrics import Tally
from rcai.learning.replay import RARE, Buffer, Replay, Rows
from rcai.learning.scaling import Learned
from rcai.learning.trainer import AgentState, Trainer
from rcai.policies.networks import InputMap, outputs_of
from rcai.simulation.player import Draw, Play, Total, Transition
from rcai.simulation.simulator import choose

BLOCK = 50
"""Random numbers are drawn for this many iterations at once. Changing it changes every agent."""
RIVALS = 32
"""Each of a learner's `rare_rows` is chosen among so many."""
_UPDATING = 2**31 - 1  # sets an update's key apart from those of the resets


class Experience(NamedTuple):
    buffer: Buffer
    plays: Play | None
    spares: Spares | None


class HostExperience(NamedTuple):
    """On a Gym task whole episodes are played one after another, and an iteration takes the next `envs` steps."""

    buffer: Buffer
    queues: tuple[Queue, ...]
    """Of the policy's own episodes, and of any exploring ones."""


class Draws(NamedTuple):
    """The random inputs of one iteration."""

    step_key: Array
    reset_key: Array
    action_noise: ActionNoise
    replay_bits: UInt32[Array, " batch"]
    update_noise: Array
    """[2, batch, action]: for u' at x', and for u at x."""


Act = Callable[[Scalar, Draws, AgentState, Tally], tuple[AgentState, Tally]]
"""It takes an iteration's steps, and stores them."""


class OffPolicyTrainer(Trainer[CriticLearner]):
    block = BLOCK

    @property
    def envs(self) -> int:
        return self.learner.settings.envs

    @property
    def stride(self) -> int:
        return self.envs

    @property
    def samples(self) -> int:
        return self.learner.settings.batch_size

    @cached_property
    def explorer(self) -> Explorer:
        return self.learner.parts.explorer(self.envs, self.distribution)

    @property
    def environments(self) -> Environments:
        return Environments(self.player, self.envs, self.lockstep)

    @property
    def replay(self) -> Replay:
        sizes = self.input_size, self.distribution.size, self.mask_size
        return Replay(self.learner.settings.buffer_size, *sizes, self.acting.signals)

    @property
    def _warmup(self) -> Scalar:
        """The iterations before the first update."""
        return (self.traced["warmup"] + self.envs - 1) // self.envs

    def init(self, key: Array) -> AgentState:
        if self.simulator.task.on_host:
            queues = tuple(HostPlayer(self).empty_queue(BLOCK * share) for share in self._shares)
            return AgentState(self.first_learned(key), HostExperience(self.replay.empty(), queues))
        reset_key = jax.random.split(key, 5)[4]  # the learner takes the other four
        experience = Experience(self.replay.empty(), *self.environments.start(reset_key, self.physics))
        return AgentState(self.first_learned(key), experience)

    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        if self.simulator.task.on_host:
            return self._advance_on_host(key, state, tally, int(start), int(stop))
        if self.lockstep:
            state, tally = self._advance_in_lockstep(key, state, tally, start, stop)
        else:
            state, tally = self._advance_by_blocks(key, state, tally, start, stop, self._act)
        return state, self._with_start_value(key, state, tally, stop)

    def rehearse(self, key: Array, state: AgentState, tally: Tally) -> tuple[AgentState, Tally]:
        if not self.simulator.task.on_host:
            return super().rehearse(key, state, tally)
        state = state._replace(experience=Experience(state.experience.buffer, None, None))
        rows = jnp.zeros((BLOCK, self.envs, HostPlayer(self).columns.width), jnp.float32)
        return self._learn_from_rows((state, tally), key, rows, jnp.int32(0), jnp.int32(1))

    def _with_start_value(self, key: Array, state: AgentState, tally: Tally, stop: Scalar) -> Tally:
        if self._foresees_episodes:  # the latest, and not a mean, so that it is the same however a run is cut
            tally = tally | {"start_value": {"total": self._start_value(key, state, stop), "count": jnp.float32(1)}}
        return tally

    @property
    def metrics(self) -> tuple[str, ...]:
        return *super().metrics, *(["start_value"] if self._foresees_episodes else [])

    @property
    def _foresees_episodes(self) -> bool:
        """Whether the critics' value at a start is meant to be ρ_η of the episode's cost."""
        settings = self.learner.settings
        return settings.episodic and settings.takes_eta and not settings.algo_hash

    def _start_value(self, key: Array, state: AgentState, iterations: Scalar) -> Scalar:
        """The critics' mean value of the policy's action at the latest episodes' starts, in the task's units."""
        learned, added = state.learned, iterations * self.envs
        latest = (added - 1 - jnp.arange(self.envs * self.horizon)) % jnp.minimum(added, self.replay.capacity)
        time = self.input_size - len(self.learner.needs)  # its column, after the observation and any history
        is_start = state.experience.buffer[latest, time] == 0
        rows = latest[jnp.nonzero(is_start, size=self.envs)[0]]
        starts = self.replay.sample(state.experience.buffer, rows)
        obs = with_masks(self.scaler.with_inputs(learned, starts, key)).obs
        action = self.distribution.mode(outputs_of(self.learner.actor, learned["actor"].weights, obs))
        values = self.learner.critique(learned["critics"].weights, obs, action)[..., 0].mean(0)
        unit, offset = self.scaler.units(learned)
        return values.mean(where=np.arange(self.envs) < is_start.sum()) * unit + offset * self.horizon

    @property
    def _shares(self) -> list[int]:
        """How many of an iteration's steps come from each queue."""
        exploring = self.explorer.exploring
        return [self.envs - exploring, exploring] if exploring else [self.envs]

    def _advance_on_host(
        self, key: Array, state: AgentState, tally: Tally, start: int, stop: int
    ) -> tuple[AgentState, Tally]:
        """Before each block, play whole episodes until the queues hold its steps. Then store them and update."""
        player = HostPlayer(self)
        iterations = int(self.traced["iterations"])
        warmup = 0 if self.learner.settings.started_from else int(self._warmup)
        carry = state._replace(experience=Experience(state.experience.buffer, None, None)), tally
        queues = [Queue(*map(np.asarray, queue)) for queue in state.experience.queues]

        for first in range(start // BLOCK * BLOCK, stop, BLOCK) if start < stop else ():
            length = min(BLOCK, iterations - first)
            rows = np.zeros((BLOCK, self.envs, player.columns.width), np.float32)
            acting = None
            for number, share in enumerate(self._shares):
                queue = queues[number]
                wanted = length * share
                if queue.count < wanted:
                    acting = acting or compiled(self, Acting.of, carry[0].learned)
                    left, warming = (iterations - first) * share, (warmup - first) * share
                    queue = player.refilled(queue, key, acting, wanted, left, warming, is_exploring=number > 0)
                place = slice(self.envs - share, None) if number else slice(share)
                rows[:length, place] = queue.rows[:wanted].reshape(length, share, -1)
                queues[number] = queue.without(wanted) if first + length <= stop else queue
            span = np.int32(max(start, first)), np.int32(min(stop, first + BLOCK))
            carry = compiled(self, OffPolicyTrainer._learn_from_rows, carry, key, rows, *span, consumes=True)

        (learned, experience), tally = carry
        padded = (new.padded_to(len(old.rows)) for new, old in zip(queues, state.experience.queues, strict=True))
        return AgentState(learned, HostExperience(experience.buffer, tuple(padded))), tally

    def _learn_from_rows(
        self, carry: tuple[AgentState, Tally], key: Array, rows: Array, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        """Iterations within one block, whose steps are `rows` [BLOCK, envs, column]."""

        def store(t: Scalar, draws: Draws, state: AgentState, tally: Tally) -> tuple[AgentState, Tally]:
            steps, spent, _, cut = HostPlayer(self).unpacked(rows[t % BLOCK])
            steps = self.for_networks(steps)._replace(alive=None)
            learned, buffer, tally = self._store(t, state, tally, steps, spent, steps.done, cut)
            return AgentState(learned, Experience(buffer, None, None)), tally

        state, tally = self._advance_by_blocks(key, *carry, start, stop, store)
        return state, self._with_start_value(key, state, tally, stop)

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
            state = state._replace(learned=self.review(key, first, state.learned))
            return jax.lax.fori_loop(first, last, iterate, (state, tally))

        return jax.lax.fori_loop(start // BLOCK, (stop + BLOCK - 1) // BLOCK, run_block, (state, tally))

    def _advance_in_lockstep(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        """One block without a branch: compute every iteration, and keep those that were asked for."""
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

        state = state._replace(learned=self.review(key, start, state.learned))
        block = start // BLOCK
        iterations = block * BLOCK + jnp.arange(BLOCK, dtype=jnp.int32)
        (state, packed), _ = jax.lax.scan(iterate, (state, packed), (iterations, self._draw_block(key, block)))
        return state, unpack(packed)

    def _draw_block(self, key: Array, block: Scalar) -> Draws:
        """The `Draws` of a block's iterations, on a first axis."""
        envs = self.envs
        batch = self.samples
        exploring = self.explorer.exploring
        keys = jax.random.split(jax.random.fold_in(key, block), 2 + 2 * BLOCK)
        noise = self.distribution.noise(keys[0], (BLOCK, envs + 2 * batch + exploring))
        policy_noise, update_noise, explorer_noise = jnp.split(noise, [envs, envs + 2 * batch], axis=1)
        bits = jax.random.bits(keys[1], (BLOCK, batch + exploring), jnp.uint32)
        replay_bits, explorer_bits = jnp.split(bits, [batch], axis=1)

        is_untrained = not self.learner.settings.started_from
        warming = is_untrained & (block * BLOCK + np.arange(BLOCK, dtype=np.int32) < self._warmup)
        return Draws(
            step_key=keys[2 : 2 + BLOCK],
            reset_key=keys[2 + BLOCK :],
            action_noise=self.explorer.noise(policy_noise, warming, explorer_noise, explorer_bits),
            replay_bits=replay_bits,
            update_noise=update_noise.reshape(BLOCK, 2, batch, -1),
        )

    def _act(
        self, t: Scalar, draws: Draws, state: AgentState, tally: Tally, only_if: Scalar | None = None
    ) -> tuple[AgentState, Tally]:
        """One step of every environment, stored. If `only_if` is false, nothing changes."""
        learned, experience = state

        def one_step(input_map: InputMap, play: Play, draw: Draw) -> tuple[Play, Transition]:
            params = learned["actor"].weights, input_map
            play = play._replace(over=jnp.array(False))  # always so, and XLA makes use of it
            return self.player.step(params, self.physics, play, draw)

        maps = self.scaler.acting_maps(learned, self.envs)
        noise = draws.action_noise
        if (reach := self.follower.reach(learned)) is not None:
            noise = noise._replace(reach=jnp.full(self.envs, reach))
        plays, steps = jax.vmap(one_step)(maps, experience.plays, Draw(self.environments.keys(draws.step_key), noise))
        steps = self.for_networks(steps)._replace(alive=None)
        cut = self.follower.runs_away(learned, steps, self.maturity(t))
        scaled, buffer, counted = self._store(t, state, tally, steps, plays.spent, plays.over, cut, only_if)
        if cut is not None:
            plays = plays._replace(over=plays.over | cut)
        plays, spares = self.environments.restart(draws.reset_key, self.physics, plays, experience.spares)

        after = scaled, plays, spares, counted
        if only_if is not None:
            after = choose(only_if, after, (learned, experience.plays, experience.spares, tally))
        learned, plays, spares, tally = after
        return AgentState(learned, Experience(buffer, plays, spares)), tally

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
        """Add an iteration's steps to the scales, the buffer and the tally. `over` and `cut` mark the last steps."""
        buffer = self.replay.add(state.experience.buffer, t * self.envs, cut_short(steps, cut, self.horizon), only_if)
        on_policy = self.envs - self.explorer.exploring
        counts = np.arange(self.envs) < on_policy
        learned = self.follower.including(state.learned, steps, over & counts, cut)
        if cut is not None:  # the log counts such an episode as if its last cost went on
            spent = spent.plus(jnp.where(cut, steps.cost * (self.horizon - steps.next_view.time), 0.0))
            over = over | cut
        tally = metrics.with_episodes(tally, spent, over & counts)
        return learned, buffer, metrics.with_values(tally, self.at_bound(steps.action[:on_policy]))

    def _sample(self, t: Scalar, draws: Draws, state: AgentState) -> Transition:
        learned, experience = state
        rows_of = partial(self.replay.rows, (t + 1) * self.envs, latest=self.follower.remembered(learned))
        rows = rows_of(draws.replay_bits)
        usual = rows[: self.learner.rare_rows]
        observations = InputMap(*(part[: self.simulator.obs_size] for part in self.scaler.input_map(learned)))

        def favouring_rare_states() -> Rows:
            # Odd multiples of a random number, less their lowest bits, are random enough, and cost nothing to draw.
            odd = np.arange(1, 2 * RIVALS, 2, dtype=np.uint32)
            rivals = rows_of(draws.replay_bits[: len(usual), None] * odd[None] >> 3)
            # States that only detours or runaways reach are no part of the policy's tail.
            is_own = (rivals % self.envs < self.envs - self.explorer.exploring) & self.follower.is_tame(learned)
            rivals = jnp.where(is_own, rivals, usual[:, None]).at[:, 0].set(usual)
            return self.replay.of_rare_states(experience.buffer, rivals, observations)

        if len(usual):  # while no state is rare, the search would return `usual`
            met = learned["scales"].inputs
            extremes = jnp.stack([met.low, met.high])[:, : self.simulator.obs_size]
            any_is_rare = jnp.abs(observations(extremes)).max() > RARE
            rows = rows.at[: len(usual)].set(self.cond(any_is_rare, favouring_rare_states, lambda: usual))
        return self.replay.sample(experience.buffer, rows)

    def _learn(
        self, t: Scalar, draws: Draws, batch: Transition, learned: Learned, tally: Tally
    ) -> tuple[Learned, Tally]:
        draw = Draw(jax.random.fold_in(draws.reset_key, _UPDATING), draws.update_noise)
        batch = self.scaler.with_costs(learned, batch, self.maturity(t), draw.key)
        batch = self.scaler.with_inputs(learned, batch, draw.key)
        learned, reported = self.update(t, learned, batch, draw)
        return learned, metrics.with_values(tally, reported)
