"""Have a worker play an agent's episodes of a Gym task, and turn its rows of numbers into transitions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, Scalar

from rcai import devices
from rcai.learning.acting import with_mask
from rcai.learning.auto import adaptation
from rcai.learning.auto.exploration import HOLDS, RANDOM_SHARE
from rcai.learning.trainer import Learned, Trainer
from rcai.policies.networks import InputMap, Weights, layers_of, outputs_of
from rcai.simulation.player import COST, Total, Transition, View
from rcai.tasks.gym.episode import episode_seeds
from rcai.tasks.gym.experience import Columns, Detours, Experience, Explorer, Runaway
from rcai.tasks.gym.task import GymTask


def compiled(trainer: Trainer, function: Callable[..., PyTree], *arguments: PyTree, consumes: bool = False) -> PyTree:
    """Call function(trainer, *arguments), compiled. If it `consumes` the first, its result is written over that."""
    with jax.disable_jit(False):
        return _jitted(consumes)(function, trainer, trainer.traced, *arguments)


@cache
def _jitted(consumes: bool) -> Callable[..., PyTree]:
    options = devices.compiler_options(devices.core_lanes()[0])
    return jax.jit(_between_episodes, static_argnums=(0, 1), donate_argnums=(3,) * consumes, compiler_options=options)


def _between_episodes(function: Callable[..., PyTree], trainer: Trainer, traced: PyTree, *arguments: PyTree) -> PyTree:
    return function(trainer.given(traced), *arguments)


class Acting(NamedTuple):
    """What a worker needs of an agent's present state."""

    weights: Weights
    maps: InputMap
    """Each has a row for each environment. Episodes take them in turn."""
    reach: Scalar | None = None
    """The `reach` of early termination, if that is in use."""

    @classmethod
    def of(cls, trainer: Trainer, learned: Learned) -> Acting:
        return cls(learned.actor, trainer.acting_maps(learned), learned.adaptation and learned.adaptation.reach)


class Queue(NamedTuple):
    """Steps that have been played and not yet learned from. They are all that a checkpoint holds of the task."""

    rows: PyTree
    count: PyTree
    """The first so many `rows` hold steps."""
    episodes: PyTree
    """How many have been played."""
    extremes: PyTree
    """The lowest cost of any step so far, and the highest in the opening steps of an episode."""

    def without(self, steps: int) -> Queue:
        """Drop the first so many steps, which have been learned from."""
        return self._replace(rows=self.rows[steps:], count=np.int32(self.count - steps))

    def padded_to(self, capacity: int) -> Queue:
        return self._replace(rows=np.pad(self.rows[: self.count], ((0, capacity - self.count), (0, 0))))


class Steps(NamedTuple):
    """Rows of `Columns`, unpacked."""

    transitions: Transition
    spent: Total
    """The episode's cost after each step."""
    noise: Array
    cut: Array


class GymPlayer:
    """A player of one agent's episodes."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._task = cast(GymTask, trainer.simulator.task)
        sizes = trainer.simulator.task.info.obs_size, trainer.history_size, trainer.mask_size, trainer.distribution.size
        self.columns = Columns(*sizes, trainer.objective.signals)

    def empty_queue(self, steps_a_block: int) -> Queue:
        rows = jnp.zeros((steps_a_block + self._trainer.horizon, self.columns.width), jnp.float32)
        return Queue(rows, jnp.int32(0), jnp.int32(0), jnp.array([jnp.inf, -jnp.inf], jnp.float32))

    def refilled(
        self, queue: Queue, key: Array, acting: Acting, wanted: int, left: int, warming: int, is_exploring: bool
    ) -> Queue:
        """Add whole episodes to `queue`, which lacks steps, until it holds those `wanted`.

        Counted from the queue's first row, the run has `left` steps, and the first `warming` belong to the warm-up.
        """
        count = int(queue.count)
        first = int(queue.episodes)
        detours = Detours(HOLDS, RANDOM_SHARE, float(acting.reach or 1)) if is_exploring else None
        explorer = self._explorer(acting, number=first, random_steps=warming - count, detours=detours)
        seeds = episode_seeds([*_entropy(key), is_exploring], first, wanted - count)
        runaway = None if acting.reach is None else self._runaway(queue)
        played = self._collect(acting, explorer, seeds, wanted - count, left - count, runaway)

        rows = np.concatenate([queue.rows[:count], played.rows])
        extremes = [played.runaway.lowest, played.runaway.opening] if played.runaway else queue.extremes
        return Queue(rows, np.int32(len(rows)), np.int32(first + len(played.lengths)), np.array(extremes, np.float32))

    def _runaway(self, queue: Queue) -> Runaway:
        """The trial episodes give the first extremes, since one episode's opening alone would cut most that follow."""
        lowest, opening = np.asarray(queue.extremes).tolist()
        costs = self._task.findings.costs
        if lowest == math.inf:
            lowest = min(np.nanmin(each, initial=lowest) for each in costs)
            opening = max(np.nanmax(each[: adaptation.OPENING], initial=opening) for each in costs)
        return Runaway(adaptation.RUNAWAY, adaptation.OPENING, float(lowest), float(opening))

    def batch(self, key: Array, iteration: int, acting: Acting, luck: np.ndarray) -> np.ndarray:
        """Play an iteration's episodes, of which those with the same `luck` share a seed.

        Their rows [time, episode, column] are zero once an episode is over.
        """
        count = len(luck)
        seeds = np.array(episode_seeds(_entropy(key), iteration * count, count))[luck].tolist()
        played = self._collect(acting, self._explorer(acting, shares_seeds=luck[-1] + 1 < count), seeds)
        rows = np.zeros((self._trainer.horizon, count, self.columns.width), np.float32)
        for episode, steps in enumerate(np.split(played.rows, np.cumsum(played.lengths[:-1]))):
            rows[: len(steps), episode] = steps
        return rows

    def trial(self, actor: Weights, input_map: InputMap, key: Array, episodes: int) -> View:
        """Play trial episodes, as `Trials.play` does."""
        acting = Acting(actor, jax.tree.map(lambda part: np.asarray(part)[None], input_map))
        signals = self.columns.signals
        seeds = episode_seeds(_entropy(key), 0, episodes)
        played = self._play("episodes", acting, self._explorer(acting, sampled=False), seeds, signals)
        sums = {name: jnp.array([each.sums.get(name, 0.0) for each in played], jnp.float32) for name in signals}
        return View(None, spent=jnp.array([each.cost for each in played], jnp.float32), signals=sums)

    def unpacked(self, rows: Array) -> Steps:
        """Turn rows [..., column] into the transitions that a `Player` would have given."""
        columns = self.columns
        view_width = sum(columns.of_view.values())
        before, after, of_step = jnp.split(rows, [view_width, 2 * view_width], -1)

        def named(part: Array, widths: dict[str, int]) -> dict[str, Array]:
            return dict(zip(widths, jnp.split(part, np.cumsum(list(widths.values()))[:-1], -1), strict=True))

        def by_signal(values: Array) -> dict[str, Array]:
            return {name: values[..., i] for i, name in enumerate(columns.signals)}

        def view_of(part: dict[str, Array]) -> View:
            return View(
                obs=part["obs"],
                time=part["time"][..., 0].astype(jnp.int32),
                spent=part["spent"][..., 0],
                mask=part["mask"] > 0.5 if columns.mask else None,
                signals=by_signal(part["sums"]) or None,
                history=part["history"] if columns.history else None,
            )

        step = named(of_step, columns.of_step)
        successor = named(after, columns.of_view)
        transitions = Transition(
            view=view_of(named(before, columns.of_view)),
            action=step["action"],
            costs={COST: step["cost"][..., 0]} | by_signal(step["signals"]),
            terminated=step["terminated"][..., 0] > 0,
            next_view=view_of(successor),
            truncated=step["truncated"][..., 0] > 0,
            alive=step["alive"][..., 0] > 0,
        )
        spent = Total(successor["spent"][..., 0], successor["rest"][..., 0])
        return Steps(transitions, spent, step["noise"], step["cut"][..., 0] > 0)

    def _explorer(self, acting: Acting, sampled: bool = True, **exploring: Any) -> Explorer:
        trainer = self._trainer
        settings = trainer.settings
        return Explorer(
            actions=self._task.actions,
            layers=() if trainer.has_custom_actor else layers_of(acting.weights),
            activation=settings.activation,
            sampled=sampled,
            encoding=trainer.simulator.encoding,
            history=settings.history,
            running=(*(COST if need == "spent" else need for need in trainer.learner.needs), *trainer.objective.sums),
            masked=bool(trainer.mask_size),
            ignores_mask=not self._task.masked,
            shifts=np.asarray(acting.maps.shift),
            gains=np.asarray(acting.maps.gain),
            **exploring,
        )

    def _collect(self, acting: Acting, explorer: Explorer, *limits: Any) -> Experience:
        return self._play("collect", acting, explorer, self.columns, *limits)

    def _play(self, request: str, acting: Acting, explorer: Explorer, *more: Any) -> Any:
        def outputs(inputs: np.ndarray) -> np.ndarray:
            return np.asarray(compiled(self._trainer, _unmasked_outputs, acting.weights, inputs))

        conditions = self._task.conditions(self._trainer.simulator, self._trainer.task_params)
        return self._task.env.play(request, conditions, explorer, *more, reply=outputs)


def _unmasked_outputs(trainer: Trainer, weights: Weights, inputs: Array) -> Array:
    """Run a user's own actor, which a worker cannot run. The worker applies any mask."""
    allowed = jnp.ones(trainer.mask_size, bool) if trainer.mask_size else None
    return outputs_of(trainer.learner.actor, weights, with_mask(inputs, allowed))


def _entropy(key: Array) -> list[int]:
    return np.asarray(jax.random.key_data(key)).tolist()
