"""Warnings about a task, for what cannot be told from outside it. Each names its cure."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rcai.envs.check import categories_of
from rcai.envs.horizon import own_ends
from rcai.envs.masks import IN_INFO, mask_source
from rcai.envs.probing import end_reads_limit, program_text, reads
from rcai.envs.protocol import Reading
from rcai.envs.simulator import PERTURBATIONS, Physics, Simulator, actions_at, prepare
from rcai.envs.survey import survey
from rcai.envs.task import HORIZON, Task


def task_notes(task: Task, settings: Mapping[str, Any]) -> list[str]:
    """What `train` warns of. `task` may be at its own parameters, or at those of `settings`."""
    chosen = task.named(settings.get("env_params") or {})
    drawn = {name: bounds[-1] for name, bounds in (settings.get("randomize") or {}).items()}
    notes = [*task.remarks, *_of_changes(task, chosen | task.named(drawn))]
    if settings.get("env_hash") is not None or task.on_host:  # rcai and gymnax know how their own tasks end
        notes += _endings(task.with_parameters(chosen), bool(settings.get("episodic")))
        notes += _stray_observations(task.with_parameters(chosen))
    return list(dict.fromkeys(notes))


def setting_notes(task: Task, setting: Mapping[str, Any]) -> list[str]:
    """What an evaluation at `setting` warns of. Settings of one grid repeat a note word for word."""
    named = task.named(setting, also=PERTURBATIONS)
    values = {name: value for name, value in named.items() if name not in PERTURBATIONS}
    notes = _of_changes(task, values)
    may_be_longer = task.horizon_is_measured and values and HORIZON not in values and not task.on_host
    if may_be_longer and own_ends(task, values).steps.max() > task.horizon:
        notes.append(
            f"{task.name} runs longer at other values of {', '.join(values)}, and is cut off after "
            f"{task.horizon} steps. Set {HORIZON} as well."
        )
    return notes


def _of_changes(task: Any, values: Mapping[str, float]) -> list[str]:
    if task.on_host:
        reading, notes = task.notes(values)
        return _unused(task, reading) + notes
    return _unused(task, task.reading) + _unread(task, values)


def _unused(task: Task, reading: Reading) -> list[str]:
    """What the task returns that rcai does not count, does not obey, or may mistake."""
    name = task.name
    order = f"rcai reads a step of {name} as (obs, state, {', '.join(reading.order)})"
    notes = []
    if reading.costs:
        found = " and ".join(map(_as_written, reading.costs))
        source = f'{order}, and that cost as info["cost"]' if "cost" in reading.order else f"{name} returns {found}"
        notes.append(
            f"{source}, which is not counted: agents ignore it, and the cost in every table is the negated reward "
            "alone. Subtract it from the reward, or hold it to a --limit, or store it with --signal."
        )
    if reading.masks and mask_source(task) is None:
        notes.append(
            f"{name} has an action mask, {_as_written(reading.masks[0])}, which is not enforced: agents may take any "
            'action. rcai obeys obs["action_mask"], info["action_mask"] or action_masks(), with a flag for each '
            "discrete action."
        )
    if mask_source(task) == IN_INFO:
        notes.append(
            f'{name} gives its mask as info["action_mask"], but its reset has no info, so an episode\'s first action '
            "may be any. Put the mask in the observation, or in a method action_masks."
        )
    if reading.numeric_flags:
        notes.append(
            f"{order}. There {' and '.join(reading.numeric_flags)} should be boolean: any number but 0 ends the "
            'episode. Return each end flag as a boolean, and a second cost as info["cost"].'
        )
    if reading.info_is_a_number:
        notes.append(
            f"{order}, but info is a number, which is not counted. If it is a cost, subtract it from the reward."
        )
    return notes


def _as_written(name: str) -> str:
    """info.cost as info["cost"]"""
    first, *keys = name.split(".")
    return name if first == "state" else first + "".join(f'["{key}"]' for key in keys)


def _unread(task: Task, values: Mapping[str, float]) -> list[str]:
    own = dataclasses.replace(task, overrides=()).parameters
    notes = []
    for name, value in values.items():
        if name == HORIZON or value == own[name] or _matters(task, name, own[name], value, with_info=False):
            continue
        if _matters(task, name, own[name], value, with_info=True):
            notes.append(f"In {task.name}, {name} changes only a step's info, which is not counted in the cost.")
        elif any(mask.endswith("()") for mask in task.reading.masks):
            notes.append(f"The steps of {task.name} do not depend on {name}, though its action mask may.")
        else:
            notes.append(
                f"{task.name} never reads {name}, so changing it has no effect. Change a parameter that its steps use."
            )
    return notes


def _matters(task: Task, name: str, default: float, value: float, with_info: bool) -> bool:
    if actions_at(task, {name: default}) != actions_at(task, {name: value}):
        return True
    if task.is_traced(name):
        return reads(task, name, with_info)
    return len({program_text(task.with_parameters({name: each}), with_info) for each in (default, value)}) > 1


def _endings(task: Task, episodic: bool) -> list[str]:
    if task.horizon == 1:
        return []
    seen = survey(*prepare(task, {}))
    at_limit = seen.steps == task.horizon
    notes = []
    if not (episodic or task.truncate_at_limit):
        fires = seen.terminated[at_limit].all() if at_limit.any() else end_reads_limit(task)
        if fires:
            notes.append(
                f"{task.name} returns `terminated` at its time limit, so rcai takes that as a real end. If it is "
                "one, --episodic lets agents see the time. If the task would go on, give --truncate-at-limit."
            )
    if task.truncate_at_limit and seen.steps.min() == seen.steps.max() < task.horizon:
        notes.append(
            f"{task.name} ends itself after {seen.steps[0]} steps, before its limit of {task.horizon}, so that end "
            f"stays terminal. If it is a time limit, give --horizon {seen.steps[0]}."
        )
    counts_otherwise = (seen.clock != seen.steps) & (seen.clock != 0) & ~seen.terminated
    if counts_otherwise.any() and getattr(task.env, "uses_step_env", False):
        notes.append(
            f"In {task.name}, state.time is not the number of steps taken. rcai counts the steps itself, and "
            f"stops after {task.horizon}. For another length give --horizon."
        )
    return notes


def _stray_observations(task: Task) -> list[str]:
    if not (categories := categories_of(task)):
        return []
    seen = survey(*prepare(task, {})).stray_obs
    return [
        f"{task.name} gave the observation {value:g}, though its observation_space holds the whole numbers from 0 to "
        f"{categories - 1}. Agents see the nearest of those in its place. Mend the space."
        for value in seen[np.isfinite(seen)][:1]
    ]


def first_non_finite(simulator: Simulator, physics: Physics) -> str | None:
    """A sentence on where the task itself gives NaN or infinity in random episodes; None if it never does."""
    seen = survey(simulator, physics)
    bad = np.flatnonzero(seen.bad_cost | seen.bad_obs)
    if not bad.size:
        return None
    first = bad[np.argmin(seen.steps[bad])]
    if seen.stuck[first]:
        what = "an action mask that allows nothing"
    elif seen.bad_flag[first]:
        what = "an end flag that is neither 0 nor 1"
    elif simulator.task.on_host:
        what = "a reward or an observation that is NaN or infinite"
    elif seen.blew_up[first]:
        what = "a state that is NaN or infinite"
    else:
        what = f"{'a reward' if seen.bad_cost[first] else 'an observation'} that is NaN or infinite"
    when = f"at step {seen.steps[first]}" if seen.steps[first] else "at the reset"
    return (
        f"{simulator.task.name} itself gives {what}, {when} of an episode with random actions. "
        "Mend the task, or change its parameters: no setting of the learner can."
    )
