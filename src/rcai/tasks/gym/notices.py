"""Notices about a Gym task: what rcai leaves out of it, and which parameters do less than they seem to."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from rcai.notices import Notice
from rcai.simulation.task import HORIZON
from rcai.simulation.tracing import IGNORES_SEED
from rcai.tasks.gym.episode import Conditions
from rcai.tasks.gym.returns import parts_of

if TYPE_CHECKING:
    from rcai.tasks.gym.task import GymTask


def ignores_seed(task: str, with_controller: bool = False) -> Notice:
    """The notice for a task whose episodes depend on more than their seeds."""
    culprit = "The task or the controller" if with_controller else "It"
    return Notice(
        IGNORES_SEED,
        f"The episodes of {task} do not follow from the seed that reset is given. {culprit} keeps something from one "
        "episode to the next, sets a seed of its own, or draws from a generator that rcai cannot find. So each policy "
        "plays them in turn on a new copy, as a plain loop would. They are not a random sample, so they support no "
        "certificate, and a verdict only over named scenarios.",
        "Draw all randomness, such as which day to play, from self.np_random after super().reset(seed=seed).",
    )


def notes_on(task: GymTask, changed: Mapping[str, float]) -> list[Notice]:
    """What a user should know of `task`, and of the parameters that are `changed` in it."""
    notices = [*_on_episodes(task), *_on_wrappers(task, int(changed.get(HORIZON, task.horizon)))]
    for name, value in changed.items():
        notices += _on_parameter(task, name, value) if name != HORIZON else ()
    return notices


def _on_episodes(task: GymTask) -> Iterator[Notice]:
    found = task.findings
    start = found.first_steps[0][0]
    if not found.follows_seeds:
        yield ignores_seed(task.name)
    if found.masked and start.mask is None:
        yield Notice(
            "no-first-mask",
            f"{task.name} gives no action mask at its reset, so an episode's first action may be any.",
            "Put the mask in the observation, in the reset's info, or in a method action_masks.",
        )
    if texts := [place for place, part in parts_of(start.obs) if isinstance(part, str)]:
        yield Notice(
            "text-observation",
            f"{task.name} gives text as {' and '.join(texts)}. A controller gets it, but networks read only numbers.",
            "If an agent needs it, have a wrapper turn it into numbers.",
        )


def _on_wrappers(task: GymTask, horizon: int) -> Iterator[Notice]:
    outline = task.outline
    if outline.removed:
        yield Notice(
            "normaliser-removed",
            f"rcai plays {task.name} without {' and '.join(outline.removed)}, whose running statistics would make "
            "results depend on earlier episodes. It scales by itself, and costs and observations are in the task's "
            "own units.",
            "Give a saved policy observations that are not normalised.",
        )
    if outline.inner_limit is not None and horizon > max(outline.inner_limit, outline.length or 0):
        yield Notice(
            "inner-limit",
            f"{task.name} has a time limit of {outline.inner_limit:,} steps that rcai does not move, since its own "
            f"code may count steps in another way. So its episodes may end before the horizon of {horizon:,}.",
            "Raise that limit where the task is built.",
        )


def _on_parameter(task: GymTask, name: str, value: float) -> Iterator[Notice]:
    others = dataclasses.replace(task, overrides=tuple(each for each in task.overrides if each[0] != name))
    if value == others.value_of(name):
        return
    changed = others.with_parameters({name: value})
    compared = (Conditions(each.params(), changed.horizon) for each in (others, changed))
    if task.findings.repeats and not task.env.ask("differs", *compared):
        yield Notice(
            "unread-parameter",
            f"In {task.name}, {name} changed no cost or observation in episodes of random actions, so it may have "
            "no effect.",
            "Change a parameter that its steps use.",
        )
