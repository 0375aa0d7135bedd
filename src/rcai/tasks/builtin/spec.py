"""What the module of a built-in task declares, as its `TASK = BuiltIn(...)`. Only `BuiltIn.make` is required."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rcai.errors import InputError
from rcai.policies.actor import Act
from rcai.simulation.task import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from rcai.reporting.figures.tasks import Recorded
    from rcai.tasks.builtin.lattice import OnLattice

Weights = dict[str, np.ndarray]
"""The arrays of a policy, by name."""
Columns = dict[str, Any]
"""Some rows of a table, as a sequence for each column."""
BatchPolicy = Callable[[np.ndarray, int], Any]
"""A function from observations [n, ...] and the number of steps taken to actions [n, ...], in the task's units."""
Pose = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""A function from a step to the x and y of the line that shows the agent at that step."""


class Stationary(NamedTuple):
    """How to solve a task exactly for the discounted, entropy-regularised objective that RSAC trains on."""

    kind: str
    """The kind of policy that the solution is, which names the function that acts by its arrays."""
    solve: Callable[[Task, Sequence[float], float, float], Iterator[Weights]]
    """A function of the task, the values of η, γ and ε, which yields the arrays of the policy at each η."""
    gamma: float
    """The default discount."""
    epsilon: float = 0.1
    findings: Callable[[Task, Sequence[float], float, float], dict[str, Any]] | None = None
    """A function of the same arguments that returns fields of `Solved`. It is called before anything is written, so it
    must refuse whatever `solve` would."""


class Model(Protocol):
    """A task's exact model, which gives the risk of a whole episode's undiscounted cost with no sampling.

    Episodes start as they do in evaluation.
    """

    @property
    def kind(self) -> str:
        """The kind of policy that a solution is, which names the function that acts by its arrays."""

    def optimum(self, task: Task, eta: float) -> float:
        """Return the least ρ_η of an episode's cost."""

    def score(self, task: Task, act: BatchPolicy, eta: float) -> float:
        """Return ρ_η of an episode's cost under the deterministic policy `act`."""

    def check(self, task: Task, eta: float, epsilon: float, tail: float | None) -> None:
        """Quickly refuse what `policy` cannot solve, or with a `tail` what `cvar_policy` cannot."""

    def policy(self, task: Task, eta: float, epsilon: float) -> tuple[float, Weights]:
        """Return the optimal value and the arrays of the optimal policy, which depends on the time."""

    def cvar_policy(self, task: Task, tail: float) -> tuple[float, Weights]:
        """Return the least CVaR and the arrays of its policy, which depends on the time and on the cost so far."""


class Subject(NamedTuple):
    """An agent whose behaviour is being recorded for a figure."""

    task: Task
    settings: Mapping[str, Any]
    eta: float
    act: BatchPolicy
    """The agent's deterministic policy, given a cost so far of 0."""
    episodes: Callable[[int], Any]
    """A function of n that returns a `Trace` of the first n episodes on which `robustness` evaluates the agent."""


class Behaviour(NamedTuple):
    """A task's own figure: the rows that `robustness` records of each agent, and how `plot` draws them."""

    table: str
    """The table that the rows go to: "gains", "paths" or "policy". The figure has the same name."""
    rows: Callable[[Subject], Columns]
    draw: Callable[[Recorded], Figure]
    seeds: int | None = 50
    """The number of training seeds that get rows, starting from the lowest. None means all of them."""
    if_diverged: Callable[[Subject], Columns] | None = None
    """A function that gives the rows of an agent that diverged. Without it, such an agent gets no rows."""
    beside_exact: bool = True
    """Whether the figure also shows the rows of exact policies."""


class Scene(NamedTuple):
    """How `animate` draws an episode."""

    stage: Callable[[Axes, np.ndarray, Mapping[str, float]], Pose]
    """A function that draws the backdrop, given an episode's observations [steps, ...] and the task's parameters. It
    returns the agent's `Pose`."""
    milliseconds: int
    """How long each step is shown."""


@dataclass(frozen=True, eq=False)
class BuiltIn:
    """A built-in task, with its defaults, its exact solutions and its drawings."""

    make: Callable[[], Task]
    """A function that builds the task."""
    presets: tuple[str, ...] = ()
    """The presets to train with by default. The first that the learner has is used, and `auto` if it has none."""
    episodic: bool = False
    """Whether the task trains with `--episodic` by default."""
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each learner, the settings that this task changes in the presets `fast` and `paper`."""
    varied: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The parameters that `robustness` varies by default, with their values."""
    policies: Mapping[str, Act] = field(default_factory=dict)
    """The kinds of policy that only this task has, each with the function that acts by its arrays."""
    stationary: Stationary | None = None
    """The solver for a γ below 1. If the task has one, `solve` uses it by default."""
    model: Model | None = None
    """The solver for γ = 1, and for the CVaR."""
    limited: OnLattice | None = None
    """The solver under a limit. Its costs must be whole multiples of one unit."""
    behaviour: Behaviour | None = None
    scene: Scene | None = None

    @cached_property
    def task(self) -> Task:
        """The task, at its default parameters."""
        # Checking every state would add a tenth to the pendulum's evaluation, and here a NaN reaches the cost.
        return replace(self.make(), may_blow_up=False)

    def exact_model(self) -> Model:
        """Return `model`, or refuse if the task has none."""
        if self.model is None:
            raise InputError(f"{self.task.name} has no exact solution for a whole episode's cost.")
        return self.model
