"""Aliases, until every caller reads `task.info`."""

from typing import Any

import numpy as np

from rcai.simulation.info import Survey, TaskInfo
from rcai.simulation.simulator import Simulator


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


def gym_info(self: Any) -> TaskInfo:
    found = self.findings
    observation = self.first_step().obs
    return TaskInfo(
        horizon=self.horizon,
        actions=self.actions,
        observation=observation,
        encoding=self.encoding_for(observation),
        signals=found.signals,
        names_scenario=found.names_scenario,
        has_mask=self.masked and found.masked and hasattr(self.actions, "table"),
        why_no_gradient="it is not written in JAX",
        step_seconds=found.step_seconds,
    )


def gym_survey(self: Any, randomize: Any, redraw_every: int) -> Survey:
    endings = self.findings.endings
    if randomize:
        conditions = self.conditions(Simulator(self, randomize=randomize, redraw_every=redraw_every), {})
        endings = self.sample(conditions, len(endings), 64, 0).endings
    columns, first, values = np.array(self.info.encoding.categories, int).reshape(-1, 3).T
    shown = np.array([now.flat[columns] for episode in self.findings.episodes for now in episode[:-1]])
    return Survey(
        steps=np.array([each.steps for each in endings]),
        terminated=np.array([each.terminated for each in endings]),
        bad_cost=~np.isfinite([each.cost for each in endings]),
        stray_obs=shown[(shown != shown.round()) | (shown < first) | (shown >= first + values)],
    )
