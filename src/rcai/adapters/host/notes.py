"""Warnings about a host task: which of rcai's promises lapse, and which parameters do less than they seem to."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rcai.adapters.reading import COSTS
from rcai.envs.check import signals_of
from rcai.envs.protocol import Reading
from rcai.envs.task import HORIZON
from rcai.notices import Notice

if TYPE_CHECKING:
    from rcai.adapters.host.task import HostTask


def reading_of(task: HostTask) -> Reading:
    return Reading(costs=tuple(filter(COSTS.search, signals_of(task))))


def ignores_seed(task: str, with_controller: bool = False) -> Notice:
    culprit = "The task or the controller" if with_controller else "It"
    return Notice(
        "ignores-seed",
        f"The episodes of {task} do not follow from the seed that reset is given. {culprit} keeps something from one "
        "episode to the next, sets a seed of its own, or draws from a generator that rcai cannot find. So each policy "
        "plays them in turn on a new copy, as a plain loop would. They are no random sample, and support no verdict "
        "and no certificate.",
        "Draw all chance, such as which day to play, from self.np_random after super().reset(seed=seed).",
    )


def one_episode(task: str) -> Notice:
    return Notice(
        "one-episode",
        f"All episodes of {task} were one and the same, and it was seen to draw no random number. "
        "So their count adds nothing to what one episode shows.",
        "If the task has any chance, draw it from self.np_random after super().reset(seed=seed).",
    )


def notes_on(task: HostTask, changed: Mapping[str, float]) -> list[str]:
    found = task.findings
    notes = []
    if not found.follows_seeds:
        notes.append(ignores_seed(task.name))
    if found.masked and found.episodes[0][0].mask is None:
        notes.append(
            f"{task.name} gives no action mask at its reset, so an episode's first action may be any. "
            "Put the mask in the observation, in the reset's info, or in a method action_masks."
        )
    return notes + [note for name, value in changed.items() if (note := _on_parameter(task, name, value))]


def _on_parameter(task: HostTask, name: str, value: float) -> str | None:
    if name == HORIZON:
        return None
    others = dataclasses.replace(task, overrides=tuple(each for each in task.overrides if each[0] != name))
    if value == others.parameters[name]:
        return None
    changes = others.params(), others.with_parameters({name: value}).params()
    if task.findings.repeats and not task.env.ask("differs", *changes, task.horizon):
        return (
            f"In {task.name}, {name} changed no cost or observation in episodes of random actions, so it may have "
            "no effect. Change a parameter that its steps use, and that its reset does not overwrite."
        )
    if not task.is_argument(name) and task.field_of(name) in task.outline.derived_from:
        return (
            f"{name} is set after {task.name} is built, so whatever its constructor derives from it stays as it was. "
            "Change that too, or make it an argument of the constructor."
        )
    return None
