"""Train from whole episodes: each iteration plays a batch of them with the present policy, and updates once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, Scalar

from rcai.learning import metrics
from rcai.learning.exploring import ActionNoise
from rcai.learning.following import cut_short
from rcai.learning.gym_player import Acting, HostPlayer, compiled
from rcai.learning.learner import Learner
from rcai.learning.metrics import Tally
from rcai.learning.scaling import Learned
from rcai.learning.trainer import AgentState, Trainer
from rcai.policies.networks import InputMap
from rcai.simulation.player import Draw, Play, Total, Transition, View

_UPDATING = 2**31 - 1  # sets an update's key apart from those of the episodes


class Played(NamedTuple):
    spent: Total
    """Each episode's cost."""
    steps: Transition
    """[time, episode]"""
    for_update: PyTree
    """The update's `draw.noise`: the noise that made the actions."""


class OnPolicyTrainer(Trainer[Learner]):
    @property
    def envs(self) -> int:
        return self.learner.settings.batch_size

    @property
    def stride(self) -> int:
        return self.envs * self.horizon

    @property
    def samples(self) -> int:
        return self.stride

    def init(self, key: Array) -> AgentState:
        return AgentState(self.first_learned(key), {})

    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        if self.simulator.task.on_host:
            return self._advance_on_host(key, state.learned, tally, int(start), int(stop))

        def iterate(iteration: Scalar, carry: tuple[Learned, Tally]) -> tuple[Learned, Tally]:
            learned = self.review(key, iteration, carry[0])
            return self.iterate(jax.random.fold_in(key, iteration), iteration, learned, carry[1])

        carry = state.learned, tally
        learned, tally = iterate(start, carry) if self.lockstep else jax.lax.fori_loop(start, stop, iterate, carry)
        return AgentState(learned, {}), tally

    def rehearse(self, key: Array, state: AgentState, tally: Tally) -> tuple[AgentState, Tally]:
        if not self.simulator.task.on_host:
            return super().rehearse(key, state, tally)
        rows = jnp.zeros((self.horizon, self.envs, HostPlayer(self).columns.width), jnp.float32)
        learned, tally = self._learn_from_rows(key, jnp.int32(0), state.learned, tally, rows)
        return AgentState(learned, {}), tally

    def iterate(self, key: Array, iteration: Scalar, learned: Learned, tally: Tally) -> tuple[Learned, Tally]:
        shape = self.horizon, self.envs
        reset_key, noise_key, step_key = jax.random.split(key, 3)
        noise = self.distribution.noise(noise_key, shape)
        draws = Draw(jax.random.split(step_key, shape), noise)
        played = self.play(learned, jax.random.split(reset_key, self.envs), draws)
        return self._learn(key, iteration, learned, tally, played)

    def _advance_on_host(
        self, key: Array, learned: Learned, tally: Tally, start: int, stop: int
    ) -> tuple[AgentState, Tally]:
        player = HostPlayer(self)
        for iteration in map(np.int32, range(start, stop)):
            learned, acting = compiled(self, OnPolicyTrainer._prepared, key, iteration, learned)
            rows = player.batch(key, int(iteration), acting)
            learned, tally = compiled(self, OnPolicyTrainer._learn_from_rows, key, iteration, learned, tally, rows)
        return AgentState(learned, {}), tally

    def _prepared(self, key: Array, iteration: Scalar, learned: Learned) -> tuple[Learned, Acting]:
        learned = self.review(key, iteration, learned)
        return learned, Acting.of(self, learned)

    def _learn_from_rows(
        self, key: Array, iteration: Scalar, learned: Learned, tally: Tally, rows: Array
    ) -> tuple[Learned, Tally]:
        """One iteration, whose episodes a Gym task's worker has played as `rows` [time, episode, column]."""
        steps, spent, noise, _ = HostPlayer(self).unpacked(rows)

        def log_pi(input_map: InputMap, view: View, noise: Array) -> Array:
            return self.acting.act((learned["actor"].weights, input_map), (), view, ActionNoise(noise)).log_pi

        maps = self.scaler.acting_maps(learned, self.envs)
        steps = steps._replace(log_pi=jax.vmap(jax.vmap(log_pi), (None, 0, 0))(maps, steps.view, noise))
        at_the_end = Total(*(part.sum(0, where=steps.done) for part in spent))
        return self._learn(
            jax.random.fold_in(key, iteration), iteration, learned, tally, Played(at_the_end, steps, noise)
        )

    def _learn(
        self, key: Array, iteration: Scalar, learned: Learned, tally: Tally, played: Played
    ) -> tuple[Learned, Tally]:
        shape = self.horizon, self.envs
        spent, episodes, for_update = played
        steps = self.for_networks(jax.tree.map(jnp.concatenate, episodes))
        tally = metrics.with_episodes(tally, spent, jnp.ones(self.envs, bool))
        tally = metrics.with_values(tally, self.at_bound(steps.action, steps.alive))
        if (cut := self.follower.runs_away(learned, steps, self.maturity(iteration))) is not None:
            is_past = (jnp.cumsum(cut.reshape(shape), 0).ravel() - cut) > 0
            steps = steps._replace(alive=steps.alive & ~is_past)

        # The inputs are mapped as the actor saw them when it acted, and the costs by the new scales.
        draw = Draw(jax.random.fold_in(key, _UPDATING), for_update)
        batch = self.scaler.with_inputs(learned, cut_short(steps, cut, self.horizon), draw.key)
        learned = self.follower.including(learned, steps, steps.alive & steps.done, cut)
        batch = self.scaler.with_costs(learned, batch, self.maturity(iteration), draw.key)

        def by_episode(x: Array) -> Array:
            """[time, episode, ...], and zero once an episode is over."""
            alive = steps.alive.reshape(-1, *[1] * (x.ndim - 1))
            return jnp.where(alive, x, jnp.zeros_like(x)).reshape(*shape, *x.shape[1:])

        learned, reported = self.update(iteration, learned, jax.tree.map(by_episode, batch), draw)
        return learned, metrics.with_values(tally, reported)

    def play(self, learned: Learned, reset_keys: Array, draws: Draw) -> Played:
        def episode(input_map: InputMap, reset_key: Array, draws: Draw) -> tuple[Play, Transition]:
            def draw_at(t: Scalar) -> Draw:
                return Draw(draws.key[t], ActionNoise(draws.noise[t]))

            params = learned["actor"].weights, input_map
            play = self.player.start(reset_key, self.physics)
            return self.player.collect(params, self.physics, play, draw_at)

        maps = self.scaler.acting_maps(learned, self.envs)
        plays, steps = jax.vmap(episode, in_axes=(0, 0, 1), out_axes=(0, 1))(maps, reset_keys, draws)
        return Played(plays.spent, steps, draws.noise)
