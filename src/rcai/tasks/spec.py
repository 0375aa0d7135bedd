"""What a built-in task's module declares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rcai.envs.task import Task
from rcai.policies.actor import Act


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

    @cached_property
    def task(self) -> Task:
        return self.make()
