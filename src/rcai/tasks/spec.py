"""What a built-in task's module declares. Only `BuiltIn.make` is required."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.policies.actor import Act

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from rcai.render.tasks import Recorded
    from rcai.tasks.lattice import OnLattice

Weights = dict[str, np.ndarray]
Columns = dict[str, Any]
BatchPolicy = Callable[[np.ndarray, int], Any]
"""(observations [n, ...], steps taken) → actions [n, ...], all in the task's units."""
Pose = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""The x and y of an agent's line at a step."""


class Stationary(NamedTuple):
    """The exact solution of the discounted, regularised problem."""

    kind: str
    """The kind of its policies."""
    solve: Callable[[Task, Sequence[float], float, float], Iterator[Weights]]
    """(task, each η, γ, ε) → each policy's arrays"""
    gamma: float
    epsilon: float = 0.1
    findings: Callable[[Task, Sequence[float], float, float], dict[str, Any]] | None = None
    """Fields of `Solved`, found before anything is written. It refuses what `solve` would."""


class Model(Protocol):
    """Exact answers about the undiscounted cost of an episode from the evaluation start."""

    @property
    def kind(self) -> str:
        """The kind of its policies."""

    def optimum(self, task: Task, eta: float) -> float: ...

    def score(self, task: Task, act: BatchPolicy, eta: float) -> float: ...

    def random_score(self, task: Task, eta: float) -> float: ...

    def check(self, task: Task, eta: float, epsilon: float, tail: float | None) -> None:
        """Refuse, quickly, what `policy` or, with a `tail`, `cvar_policy` cannot solve."""

    def policy(self, task: Task, eta: float, epsilon: float) -> tuple[float, Weights]:
        """The optimal value, and the arrays of a policy that needs the time."""

    def cvar_policy(self, task: Task, tail: float) -> tuple[float, Weights]:
        """The least CVaR, and the arrays of a policy that also needs the cost so far."""


class Subject(NamedTuple):
    """An agent whose behaviour is recorded."""

    task: Task
    settings: Mapping[str, Any]
    eta: float
    act: BatchPolicy
    """Its deterministic actions, with nothing spent so far."""
    episodes: Callable[[int], Any]
    """A `Trace` of the first so many episodes that `robustness` gives its training seed."""


class Behaviour(NamedTuple):
    """The rows that `robustness` records of each agent, and the figure that `plot` draws from them."""

    table: str
    """gains, paths or policy. It also names the figure."""
    rows: Callable[[Subject], Columns]
    draw: Callable[[Recorded], Figure]
    seeds: int | None = 50
    """Only so many training seeds get rows, the lowest ones."""
    if_diverged: Callable[[Subject], Columns] | None = None
    """The rows of an agent that has no policy, if it gets any."""
    beside_exact: bool = True
    """Whether the figure also gets the rows of exact policies."""


class Scene(NamedTuple):
    """How `animate` draws an episode."""

    stage: Callable[[Axes, np.ndarray, Mapping[str, float]], Pose]
    """Draw the backdrop, given the observations [steps, ...] and the task's parameters."""
    milliseconds: int
    """How long a step lasts."""


@dataclass(frozen=True, eq=False)
class BuiltIn:
    make: Callable[[], Task]
    presets: tuple[str, ...] = ()
    """By default it trains with the first of these that the learner has, and else with `auto`."""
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
    stationary: Stationary | None = None
    """What `solve` uses at a γ below 1, and by default."""
    model: Model | None = None
    """What `solve` uses at γ = 1, and for a tail."""
    limited: OnLattice | None = None
    """What `solve` uses under a limit. Its costs must be whole multiples of one unit."""
    behaviour: Behaviour | None = None
    scene: Scene | None = None

    @cached_property
    def task(self) -> Task:
        # Checking every state would add a tenth to the pendulum's evaluation, and here a NaN reaches the cost.
        return replace(self.make(), may_blow_up=False)

    def optimum(self, task: Task, eta: float) -> float:
        """The least ρ_η of the episode's cost. `task` is this one, perhaps at other parameters."""
        return self.exact_model().optimum(task, eta)

    def score(self, task: Task, act: BatchPolicy, eta: float) -> float:
        """ρ_η of the episode's cost under a deterministic policy, free of sampling error."""
        return self.exact_model().score(task, act, eta)

    def random_score(self, task: Task, eta: float) -> float:
        """ρ_η of the episode's cost under uniformly random actions."""
        return self.exact_model().random_score(task, eta)

    def cvar_optimum(self, task: Task, tail: float) -> float:
        """The least mean of the worst share `tail` of the episodes' costs."""
        self.exact_model().check(task, 0.0, 0.0, tail)
        return self.exact_model().cvar_policy(task, tail)[0]

    def exact_model(self) -> Model:
        if self.model is None:
            raise InputError(f"{self.task.name} has no exact solution for a whole episode's cost.")
        return self.model
