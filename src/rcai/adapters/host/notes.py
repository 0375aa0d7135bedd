"""Warnings about a host task: which of rcai's promises lapse, and which parameters do less than they seem to."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rcai.adapters.reading import COSTS
from rcai.envs.check import signals_of
from rcai.envs.protocol import Reading
from rcai.envs.task import HORIZON

if TYPE_CHECKING:
    from rcai.adapters.host.task import HostTask


def reading_of(task: HostTask) -> Reading:
    return Reading(costs=tuple(filter(COSTS.search, signals_of(task))))


def notes_on(task: HostTask, changed: Mapping[str, float]) -> list[str]:
    found = task.findings
    notes = []
    if not found.repeats or task.env.replay_failed:
        copies = " Its copies play the same episodes, so intervals are too narrow." if found.ignores_seed else ""
        notes.append(
            f"{task.name} is not a function of its seed and actions: it draws from a generator that reset does not "
            "seed, or keeps something from one episode to the next. So runs do not repeat, comparisons are not "
            f"paired, and a resumed run starts its episodes afresh.{copies} Have reset(seed=...) set all that it uses."
        )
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
