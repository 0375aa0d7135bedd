"""Train from whole episodes: each iteration plays a batch of them with the present policy, and updates once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, Scalar

from rcai.learning import groups, metrics
from rcai.learning.auto.adaptation import cut_short
from rcai.learning.auto.exploration import ActionNoise
from rcai.learning.learner import Learner
from rcai.learning.metrics import Tally
from rcai.learning.trainer import UPDATING, AgentState, Learned, Trainer
from rcai.policies.networks import InputMap
from rcai.simulation.player import Draw, Play, Total, Transition


class Played(NamedTuple):
    """A batch of whole episodes."""

    spent: Total
    """Each episode's cost."""
    steps: Transition
    """[time, episode]"""
    for_update: PyTree
    """The update's `draw.noise`, which is the noise that made the actions."""


class OnPolicyTrainer(Trainer[Learner]):
    """The loop of RSPG, PPO and every other learner that has no replay buffer."""

    @property
    def envs(self) -> int:
        return self.settings.batch_size

    @property
    def stride(self) -> int:
        return self.envs * self.horizon

    @property
    def samples(self) -> int:
        return self.stride

    @property
    def luck(self) -> np.ndarray:
        """For each episode of a batch, the number of the draw of the task's chance that it meets."""
        return np.arange(self.envs) // (groups.SIZE if self.learner.plays_in_groups else 1)

    def init(self, key: Array) -> AgentState:
        return AgentState(self.first_learned(key))

    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        def iterate(iteration: Scalar, carry: tuple[Learned, Tally]) -> tuple[Learned, Tally]:
            learned = self.review(iteration, carry[0])
            return self.iterate(jax.random.fold_in(key, iteration), iteration, learned, carry[1])

        carry = state.learned, tally
        learned, tally = iterate(start, carry) if self.lockstep else jax.lax.fori_loop(start, stop, iterate, carry)
        return AgentState(learned), tally

    def iterate(self, key: Array, iteration: Scalar, learned: Learned, tally: Tally) -> tuple[Learned, Tally]:
        """Play a batch, and learn from it."""
        reset_key, noise_key, step_key = jax.random.split(key, 3)
        luck = self.luck
        step_keys = jax.random.split(step_key, (self.horizon, luck[-1] + 1))[:, luck]
        draws = Draw(step_keys, self.distribution.noise(noise_key, (self.horizon, self.envs)))
        played = self.play(learned, jax.random.split(reset_key, luck[-1] + 1)[luck], draws)
        return self._learn(key, iteration, learned, tally, played)

    def play(self, learned: Learned, reset_keys: Array, draws: Draw) -> Played:
        """Play an episode in each environment."""

        def episode(input_map: InputMap, reset_key: Array, draws: Draw) -> tuple[Play, Transition]:
            def draw_at(t: Scalar) -> Draw:
                return Draw(draws.key[t], ActionNoise(draws.noise[t]))

            play = self.player.start(reset_key, self.task_params)
            return self.player.collect((learned.actor, input_map), self.task_params, play, draw_at)

        maps = self.acting_maps(learned)
        plays, steps = jax.vmap(episode, in_axes=(0, 0, 1), out_axes=(0, 1))(maps, reset_keys, draws)
        return Played(plays.spent, steps, draws.noise)

    def _learn(
        self, key: Array, iteration: Scalar, learned: Learned, tally: Tally, played: Played
    ) -> tuple[Learned, Tally]:
        shape = self.horizon, self.envs
        steps = self.for_networks(jax.tree.map(jnp.concatenate, played.steps))
        tally = metrics.with_episodes(tally, played.spent, jnp.ones(self.envs, bool))
        tally = metrics.with_values(tally, self.at_bound(steps.action, steps.alive))
        if (cut := self.runs_away(learned, steps, iteration)) is not None:
            is_past = (jnp.cumsum(cut.reshape(shape), 0).ravel() - cut) > 0
            steps = steps._replace(alive=steps.alive & ~is_past)

        # The costs are scaled by the new statistics, and the inputs are mapped as the actor saw them when it acted.
        goals = self.acting_goals(learned, self.stride)
        observed = self.observe(learned, steps, steps.alive & steps.done, cut)
        batch = self.with_cost(observed, cut_short(steps, cut, self.horizon), goals, iteration)
        batch = self.with_inputs(learned, batch, goals)

        def by_episode(x: Array) -> Array:
            """Reshape to [time, episode, ...], with zeros once an episode is over."""
            alive = steps.alive.reshape(-1, *[1] * (x.ndim - 1))
            return jnp.where(alive, x, jnp.zeros_like(x)).reshape(*shape, *x.shape[1:])

        draw = Draw(jax.random.fold_in(key, UPDATING), played.for_update)
        learned, reported = self.update(iteration, observed, jax.tree.map(by_episode, batch), draw)
        return learned, metrics.with_values(tally, reported)
