"""How long a task's episodes are, where it does not say."""

import dataclasses
from collections.abc import Mapping
from functools import cache
from typing import Any

from rcai.errors import InputError
from rcai.notices import Notice
from rcai.simulation.simulator import prepare
from rcai.simulation.survey import Survey, survey
from rcai.simulation.task import HORIZON, Task

LONGEST_MEASURED = 10_000


def with_horizon(task: Task, horizon: int | None, env_params: Mapping[str, Any]) -> Task:
    """`task` with the length that its user gave, that it states, or that it is seen to have at `env_params`."""
    given = env_params.get(HORIZON)
    if horizon is not None:
        if given not in (None, horizon):
            raise InputError(f"--horizon is {horizon}, but {HORIZON} is {given}. They are one number: give it once.")
        return task.with_parameters({HORIZON: horizon})
    if getattr(task.env, "states_length", True):
        task.check(HORIZON, task.parameters[HORIZON])
        return task
    if length := getattr(task.env, "own_length", None):
        return task.with_parameters({HORIZON: length})
    if given is not None:  # the default differs from what is given, so that the variant records the latter
        return task.with_parameters({HORIZON: 2 if given == 1 else 1})
    return _measured(task, tuple(task.named(env_params).items()))


def own_ends(task: Task, setting: Mapping[str, float]) -> Survey:
    """Random episodes that only the task itself ends, or else `LONGEST_MEASURED` steps."""
    return survey(*prepare(task, {**setting, HORIZON: LONGEST_MEASURED}))


@cache
def _measured(task: Task, setting: tuple[tuple[str, float], ...]) -> Task:
    seen = own_ends(task, dict(setting))
    shortest, longest = int(seen.steps.min()), int(seen.steps.max())
    if shortest == longest < LONGEST_MEASURED and seen.done.all():
        return dataclasses.replace(task.with_parameters({HORIZON: longest}), horizon_is_measured=True)
    if limit := getattr(task.env, "inner_limit", None):  # a wrapper lies around it, and may take several steps in one
        return dataclasses.replace(task.with_parameters({HORIZON: limit}), horizon_is_measured=True)
    if shortest == LONGEST_MEASURED and HORIZON in task.parameters:
        fact = f"{task.name} has episodes of one step, which is gymnax's default."
        remark = Notice("one-step-episodes", fact, "For longer ones give --horizon.")
        return dataclasses.replace(task, remarks=(*task.remarks, remark))
    most = f"over {longest:,}" if longest == LONGEST_MEASURED else f"{longest:,}"
    lengths = most if shortest == longest else f"from {shortest:,} to {most}"
    raise InputError(
        f"{task.name} sets no {HORIZON}, and its random episodes ran {lengths} steps. "
        "Give the most that an episode may have, as --horizon N."
    )
