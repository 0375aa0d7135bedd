"""What a built-in task's module declares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.policies.actor import Act

Weights = dict[str, np.ndarray]
BatchPolicy = Callable[[np.ndarray, int], Any]
"""(observations [n, ...], steps taken) → actions [n, ...], all in the task's units."""


class Model(Protocol):
    """Exact answers about the undiscounted cost of an episode from the evaluation start."""

    def optimum(self, task: Task, eta: float) -> float: ...

    def score(self, task: Task, act: BatchPolicy, eta: float) -> float: ...

    def random_score(self, task: Task, eta: float) -> float: ...


@dataclass(frozen=True, eq=False)
class BuiltIn:
    make: Callable[[], Task]
    preset: str = "auto"
    """The preset that it trains with by default."""
    episodic: bool = False
    """Whether it trains with `--episodic` by default."""
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Per learner, the settings that it changes in the presets `fast` and `paper`. `auto` knows no task."""
    varied: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """What `robustness` varies when it is given nothing."""
    policies: Mapping[str, Act] = field(default_factory=dict)
    """The kinds of policy that only this task has."""
    telling_eta: float | None = None
    """An η whose optimal policy differs clearly from the risk-neutral one."""
    model: Model | None = None

    @cached_property
    def task(self) -> Task:
        return self.make()

    def optimum(self, task: Task, eta: float) -> float:
        """The least ρ_η of the episode's cost. `task` is this one, perhaps at other parameters."""
        return self._model().optimum(task, eta)

    def score(self, task: Task, act: BatchPolicy, eta: float) -> float:
        """ρ_η of the episode's cost under a deterministic policy, free of sampling error."""
        return self._model().score(task, act, eta)

    def random_score(self, task: Task, eta: float) -> float:
        """ρ_η of the episode's cost under uniformly random actions."""
        return self._model().random_score(task, eta)

    def _model(self) -> Model:
        if self.model is None:
            raise InputError(f"{self.task.name} has no exact model of an episode's cost.")
        return self.model
