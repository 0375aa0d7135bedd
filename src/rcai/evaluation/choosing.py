"""The task that a caller names, where no learner is involved."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rcai.errors import unknown
from rcai.inputs import explained
from rcai.simulation.task import Task
from rcai.simulation.task_settings import TaskSettings
from rcai.store.sources import Source
from rcai.tasks import load_task, locate


class Chosen(NamedTuple):
    settings: dict[str, Any]
    """As a variant records them."""
    source: Source | None
    task: Task
    """At its own default parameters."""


def chosen_task(env: str, options: Mapping[str, Any]) -> Chosen:
    """`options` are those of `train` that describe the task. None stands for a default."""
    known = [name for name, declaration in TaskSettings.declarations().items() if declaration.help]
    for name in sorted(options.keys() - set(known)):
        raise unknown("setting of a task", name, known)
    with explained():
        given = TaskSettings(env=env, **{name: value for name, value in options.items() if value is not None})
    identity, source = locate(env, given.env_args, given.env_params)
    settings = given.model_copy(update=identity).record()
    return Chosen(settings, source, load_task(settings, source))
