"""The two loops on a Gym task. A worker plays whole episodes with the present actor, and a compiled update follows.

`advance` and `policy` run uncompiled here, since they play episodes between their operations. They hand all heavy
work to `compiled`. The updates are those of the plain loops.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Scalar

from rcai.learning.auto.exploration import ActionNoise
from rcai.learning.gym_player import Acting, GymPlayer, Queue, compiled
from rcai.learning.metrics import Tally
from rcai.learning.off_policy import BLOCK, Draws, Experience, OffPolicyTrainer
from rcai.learning.on_policy import OnPolicyTrainer, Played
from rcai.learning.trainer import AgentState, Learned, Trainer
from rcai.policies.networks import InputMap, Weights
from rcai.simulation.player import Total, View
from rcai.simulation.simulator import Simulator


class GymTrainer(Trainer):
    """What the two loops share. Their `rehearse` learns from blank steps, and plays none."""

    def trial(self, actor: Weights, input_map: InputMap, key: Array, episodes: int, held_back: bool = True) -> View:
        return GymPlayer(self.on_side(held_back)).trial(actor, input_map, key, episodes)

    @property
    def most_trial_episodes(self) -> int:
        """All trials together take no more steps than training does."""
        return int(self.traced["steps"]) // self.horizon


class GymOffPolicyTrainer(GymTrainer, OffPolicyTrainer):
    """Episodes wait in queues, and an iteration takes the next `envs` steps. Exploring ones have a queue apart."""

    @property
    def _shares(self) -> list[int]:
        """How many of an iteration's steps come from each queue."""
        return [self.envs - self.exploring, self.exploring] if self.exploring else [self.envs]

    def init(self, key: Array) -> AgentState:
        queues = tuple(GymPlayer(self).empty_queue(BLOCK * share) for share in self._shares)
        return AgentState(self.first_learned(key), Experience(self.replay.empty(), queues))

    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        """Before each block, play whole episodes until the queues hold its steps. Then store them and update."""
        player = GymPlayer(self)
        begin, end, iterations = int(start), int(stop), int(self.traced["iterations"])
        warmup = 0 if self.settings.started_from else int(self._warmup)
        carry = AgentState(state.learned, Experience(state.experience.buffer)), tally
        queues = [Queue(*map(np.asarray, queue)) for queue in state.experience.episodes]

        for first in range(begin // BLOCK * BLOCK, end, BLOCK) if begin < end else ():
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
                queues[number] = queue.without(wanted) if first + length <= end else queue
            span = np.int32(max(begin, first)), np.int32(min(end, first + BLOCK))
            carry = compiled(self, GymOffPolicyTrainer._learn_from_rows, carry, key, rows, *span, consumes=True)

        (learned, experience), tally = carry
        padded = (new.padded_to(len(old.rows)) for new, old in zip(queues, state.experience.episodes, strict=True))
        return AgentState(learned, Experience(experience.buffer, tuple(padded))), tally

    def rehearse(self, key: Array, state: AgentState, tally: Tally) -> tuple[AgentState, Tally]:
        state = AgentState(state.learned, Experience(state.experience.buffer))
        rows = jnp.zeros((BLOCK, self.envs, GymPlayer(self).columns.width), jnp.float32)
        return self._learn_from_rows((state, tally), key, rows, jnp.int32(0), jnp.int32(1))

    def _learn_from_rows(
        self, carry: tuple[AgentState, Tally], key: Array, rows: Array, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        """Run iterations within one block, whose steps are `rows` [BLOCK, envs, column]."""

        def store(t: Scalar, draws: Draws, state: AgentState, tally: Tally) -> tuple[AgentState, Tally]:
            steps, spent, _, cut = GymPlayer(self).unpacked(rows[t % BLOCK])
            steps = self.for_networks(steps)._replace(alive=None)
            learned, buffer, tally = self._store(t, state, tally, steps, spent, steps.done, cut)
            return AgentState(learned, Experience(buffer)), tally

        return self._advance_by_blocks(key, *carry, start, stop, store)


class GymOnPolicyTrainer(GymTrainer, OnPolicyTrainer):
    """The worker plays each iteration's episodes one after another."""

    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        player = GymPlayer(self)
        learned = state.learned
        for iteration in map(np.int32, range(int(start), int(stop))):
            learned, acting = compiled(self, GymOnPolicyTrainer._prepared, iteration, learned)
            rows = player.batch(key, int(iteration), acting, self.luck)
            learned, tally = compiled(self, GymOnPolicyTrainer._learn_from_rows, key, iteration, learned, tally, rows)
        return AgentState(learned), tally

    def rehearse(self, key: Array, state: AgentState, tally: Tally) -> tuple[AgentState, Tally]:
        rows = jnp.zeros((self.horizon, self.envs, GymPlayer(self).columns.width), jnp.float32)
        learned, tally = self._learn_from_rows(key, jnp.int32(0), state.learned, tally, rows)
        return AgentState(learned), tally

    def _prepared(self, iteration: Scalar, learned: Learned) -> tuple[Learned, Acting]:
        learned = self.review(iteration, learned)
        return learned, Acting.of(self, learned)

    def _learn_from_rows(
        self, key: Array, iteration: Scalar, learned: Learned, tally: Tally, rows: Array
    ) -> tuple[Learned, Tally]:
        """Run one iteration, whose episodes are `rows` [time, episode, column]."""
        steps, spent, noise, _ = GymPlayer(self).unpacked(rows)

        def log_pi(input_map: InputMap, view: View, noise: Array) -> Array:
            return self.acting.act((learned.actor, input_map), (), view, ActionNoise(noise)).log_pi

        maps = self.acting_maps(learned)
        steps = steps._replace(log_pi=jax.vmap(jax.vmap(log_pi), (None, 0, 0))(maps, steps.view, noise))
        played = Played(Total(*(part.sum(0, where=steps.done) for part in spent)), steps, noise)
        return self._learn(jax.random.fold_in(key, iteration), iteration, learned, tally, played)


def loop_on(simulator: Simulator, loop: type[Trainer]) -> type[Trainer]:
    """Return the form of this loop that suits the task."""
    on_gym: dict[type, type[Trainer]] = {OffPolicyTrainer: GymOffPolicyTrainer, OnPolicyTrainer: GymOnPolicyTrainer}
    return on_gym.get(loop, loop) if simulator.task.is_gym else loop
