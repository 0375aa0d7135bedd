"""Aliases, until every caller reads `task.info`."""

from typing import Any


def check_dynamics(task: Any, also: Any = ()) -> Any:
    return task.info.observation if task.is_gym else task.shapes(also).obs


def signals_of(task: Any) -> Any:
    return task.info.signals


def names_scenario(task: Any) -> Any:
    return task.info.names_scenario


def check_signals(task: Any, names: Any) -> None:
    task.check_signals(names)


def raw_obs_size(task: Any) -> Any:
    return task.info.obs_size


def encoding_of(task: Any) -> Any:
    return task.info.encoding
