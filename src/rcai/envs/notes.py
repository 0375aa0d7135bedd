"""Warnings about a task, for what cannot be told from outside it. Each names its cure."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rcai.envs.horizon import own_ends
from rcai.envs.probing import end_reads_limit, program_text, reads
from rcai.envs.simulator import PERTURBATIONS, Physics, Simulator, actions_at, prepare
from rcai.envs.survey import survey
from rcai.envs.task import HORIZON, Task


def task_notes(task: Task, settings: Mapping[str, Any]) -> list[str]:
    """What `train` warns of. `task` may be at its own parameters, or at those of `settings`."""
    chosen = task.named(settings.get("env_params") or {})
    drawn = {name: bounds[-1] for name, bounds in (settings.get("randomize") or {}).items()}
    notes = [*task.remarks, *_unread(task, chosen | task.named(drawn))]
    if settings.get("env_hash") is not None:  # rcai and gymnax know how their own tasks end
        notes += _endings(task.with_parameters(chosen), bool(settings.get("episodic")))
    return list(dict.fromkeys(notes))


def setting_notes(task: Task, setting: Mapping[str, Any]) -> list[str]:
    """What an evaluation at `setting` warns of. Settings of one grid repeat a note word for word."""
    named = task.named(setting, also=PERTURBATIONS)
    values = {name: value for name, value in named.items() if name not in PERTURBATIONS}
    notes = _unread(task, values)
    may_be_longer = task.horizon_is_measured and values and HORIZON not in values
    if may_be_longer and own_ends(task, values).steps.max() > task.horizon:
        notes.append(
            f"{task.name} runs longer at other values of {', '.join(values)}, and is cut off after "
            f"{task.horizon} steps. Set {HORIZON} as well."
        )
    return notes


def _unread(task: Task, values: Mapping[str, float]) -> list[str]:
    own = Task(task.name, task.env, task.renamed).parameters
    return [
        f"{task.name} never reads {name}, so changing it has no effect. Change a parameter that its steps use."
        for name, value in values.items()
        if name != HORIZON and value != own[name] and not _matters(task, name, own[name], value)
    ]


def _matters(task: Task, name: str, default: float, value: float) -> bool:
    if actions_at(task, {name: default}) != actions_at(task, {name: value}):
        return True
    if task.is_traced(name):
        return reads(task, name)
    return len({program_text(task.with_parameters({name: each})) for each in (default, value)}) > 1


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


def first_non_finite(simulator: Simulator, physics: Physics) -> str | None:
    """A sentence on where the task itself gives NaN or infinity in random episodes; None if it never does."""
    seen = survey(simulator, physics)
    bad = np.flatnonzero(seen.bad_cost | seen.bad_obs)
    if not bad.size:
        return None
    first = bad[np.argmin(seen.steps[bad])]
    what = "a reward" if seen.bad_cost[first] else "an observation"
    when = f"at step {seen.steps[first]}" if seen.steps[first] else "at the reset"
    return (
        f"{simulator.task.name} itself gives {what} that is NaN or infinite, {when} of an episode with random "
        "actions. Mend the task: no setting of the learner can."
    )
