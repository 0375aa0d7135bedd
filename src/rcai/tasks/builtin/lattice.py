"""Exact solutions of a built-in task whose states and actions lie on a lattice, or can be rounded to one."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from rcai.errors import InputError
from rcai.exact import budgets, checks, finite
from rcai.exact.grid import GridProblem, solve_grid
from rcai.exact.lagrangian import Lagrangian
from rcai.limits import COST, Limit
from rcai.simulation.task import Task
from rcai.tasks.builtin.spec import BatchPolicy, Weights

MAX_HORIZON = 250
_MAX_WORK = 5e9
"""The most actions and outcomes that a solution may weigh, over all steps."""
_MAX_LOGITS = 5_000_000
"""The most logits that a stored policy may have, at ε > 0."""
_STORED_BUDGETS = 400
"""A stored CVaR policy keeps about this many budgets."""
_LIMITED_TOLERANCE = 1e-5
_LEAST_EPSILON = 1e-9


@dataclass(frozen=True)
class Lattice:
    """A task as a finite problem on a lattice.

    The problem's states are the lattice's points in C order. After them come any states for an episode that has ended.
    """

    problem: finite.FiniteProblem
    axes: tuple[np.ndarray, ...]
    """The evenly spaced coordinates along each dimension of the state."""
    actions: Float[np.ndarray, "A ..."]
    """The task's action that each of the problem's actions stands for."""
    observe: Callable[[np.ndarray, int], np.ndarray]
    """A function from coordinates [n, dimensions] and the number of steps taken to the task's observations [n, ...]."""
    budget_spacing: float | None = None
    """The gap between the budgets of a CVaR solution. It is None if the lattice is too large to solve for a CVaR."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points along each dimension."""
        return tuple(len(axis) for axis in self.axes)

    def nearest_actions(self, taken: Float[np.ndarray, "n ..."]) -> Int[np.ndarray, " n"]:
        """Return the index of the lattice's action that is nearest to each of the actions `taken`."""
        from scipy.spatial import KDTree

        return KDTree(self.actions.reshape(len(self.actions), -1)).query(taken.reshape(len(taken), -1))[1]

    def choices(self, act: BatchPolicy, time: int) -> Int[np.ndarray, " S"]:
        """Return, for each state, the lattice's action that is nearest to what the policy `act` does at this step."""
        points = product(*self.axes)
        taken = np.asarray(act(self.observe(points, time).astype(np.float32), time), np.float64)
        return np.pad(self.nearest_actions(taken), (0, len(self.problem.start) - len(points)))

    def arrays(self, name: str, table: np.ndarray) -> Weights:
        """Return the arrays that `policies.exact.in_table` acts by, with a `table` [time, S, ...] under this `name`."""
        first, last = np.array([axis[[0, -1]] for axis in self.axes], float).T
        on_lattice = table[:, : math.prod(self.shape)].reshape(len(table), *self.shape, *table.shape[2:])
        return {name: on_lattice, "actions": self.actions.astype(float), "first": first, "last": last}


@dataclass(frozen=True)
class OnLattice:
    """The `Model` of a task that can build its `Lattice`. It solves by backward induction."""

    kind: str
    build: Callable[[Task, float], Lattice]
    """A function of the task and η that builds the lattice. It must reach far enough into the tails for that η."""

    def _lattice(self, task: Task, eta: float) -> Lattice:
        """Build the task's lattice for this η, or refuse one that is too large to solve."""
        check_horizon(task)
        lattice = self.build(task, eta)
        stage = lattice.problem.stage(0)
        if task.horizon * (stage.leads.size + sum(draw.successors.size for draw in stage.draws)) > _MAX_WORK:
            raise InputError(f"{task.name} is too large to solve at eta {eta:g}. Lower max_steps_in_episode.")
        return lattice

    def optimum(self, task: Task, eta: float) -> float:
        """Return the least ρ_η of an episode's cost."""
        return finite.optimal_risk(self._lattice(task, eta).problem, eta)

    def score(self, task: Task, act: BatchPolicy, eta: float) -> float:
        """Return ρ_η of an episode's cost under the policy `act`, with its actions rounded to the lattice's."""
        lattice = self._lattice(task, eta)
        return finite.policy_risk(lattice.problem, lambda time: lattice.choices(act, time), eta)

    def check(self, task: Task, eta: float, epsilon: float, tail: float | None) -> None:
        """Refuse a problem that is too large to solve, or whose policy is too large to store."""
        lattice = self._lattice(task, eta)
        if epsilon and task.horizon * lattice.problem.stage(0).leads.size > _MAX_LOGITS:
            raise InputError(
                f"At epsilon above 0, the policy of {task.name} is too large to store. Leave epsilon at 0."
            )
        if tail is not None:
            _budgets(task, lattice, tail)

    def policy(self, task: Task, eta: float, epsilon: float) -> tuple[float, Weights]:
        """Return the optimal value and the policy's arrays: a table of actions at ε = 0, and otherwise of logits."""
        lattice, table = self._lattice(task, eta), []
        for _, q, values in finite.backups(lattice.problem, eta, epsilon):
            if epsilon:
                table.append((values[:, None] - q) / epsilon)
            else:
                table.append(q.argmin(-1).astype(np.min_scalar_type(len(lattice.actions))))
        optimum = float(finite.risk(values, eta, lattice.problem.start))
        return optimum, lattice.arrays("logits" if epsilon else "choices", np.stack(table[::-1]))

    def cvar_policy(self, task: Task, tail: float) -> tuple[float, Weights]:
        """Return the least CVaR and the policy's arrays.

        To stay small, the policy keeps only a few hundred of the budgets, the first budget among them.
        """
        lattice = self._lattice(task, 0.0)
        solved = budgets.least_excess(lattice.problem, _budgets(task, lattice, tail))
        optimum, best = budgets.best_budget(solved.budgets, lattice.problem.start @ solved.expected, tail)
        every = math.ceil(len(solved.budgets) / _STORED_BUDGETS)
        kept = slice(best % every, None, every)
        arrays = lattice.arrays("choices", solved.choices[..., kept])
        return float(optimum), arrays | {"budgets": solved.budgets[kept], "first_budget": solved.budgets[best]}

    def lagrangian(self, task: Task, limit: Limit) -> Lagrangian:
        """Return the Lagrangian of the task under this `limit`. It quickly refuses a problem that is too large."""
        if limit.signal != COST:
            raise InputError(f"{task.name} has no signal {limit.signal}. Put the limit on its cost instead.")
        return Lagrangian({COST: self._lattice(task, 0.0).problem}, [limit], "Lower the costs or the horizon.")

    def limited_policy(self, task: Task, limit: Limit) -> tuple[float, Weights]:
        """Return the least mean cost under the `limit`, and the arrays of a deterministic policy that keeps it.

        The optimum may mix two deterministic policies. The safer one is returned, so its mean cost can be higher.
        """
        from rcai.exact.limited import least_mean

        lagrangian = self.lagrangian(task, limit)
        mixture = least_mean(lagrangian, _LIMITED_TOLERANCE)
        safer = min(mixture.components, key=lambda component: component.values[1])
        # `in_table` needs at least two budgets, in rising order. The budget rises as the sum so far falls.
        choices = np.concatenate([safer.choices[..., ::-1], safer.choices[..., :1]], -1)
        remaining = lagrangian.unit * (np.arange(choices.shape[-1]) - lagrangian.sums[-1])
        budget = {"budgets": remaining, "first_budget": np.array(-lagrangian.unit * mixture.first_sum)}
        arrays = self._lattice(task, 0.0).arrays("choices", choices)
        return float(mixture.values[0]), arrays | budget | {"reached": safer.values}


def _budgets(task: Task, lattice: Lattice, tail: float) -> np.ndarray:
    """Return the budgets at which to solve for the CVaR, or refuse a lattice that is too large for that."""
    checks.check_tail(tail)
    if lattice.budget_spacing is None:
        raise InputError(f"{task.name} has too many states for an exact CVaR. Solve it for an eta instead.")
    low, high = budgets.budget_range(lattice.problem, tail)
    budgets.check_size(lattice.problem, (high - low) / lattice.budget_spacing, "Lower the costs or the horizon.")
    return budgets.evenly_spaced(low, high, lattice.budget_spacing)


def grid_policy(problem: GridProblem, actions: np.ndarray, eta: float, gamma: float, epsilon: float) -> Weights:
    """Solve a discounted problem on a grid, and return the arrays that `policies.exact.on_grid` acts by.

    At ε = 0 the logits are made so large that sampling from them gives the best action.
    """
    q = solve_grid(problem, eta, gamma, epsilon).q_values
    first, last = np.array([axis[[0, -1]] for axis in problem.axes]).T
    logits = (q.min(-1, keepdims=True) - q) / max(epsilon, _LEAST_EPSILON)
    return {"logits": logits, "actions": actions, "first": first, "last": last}


def product(*axes: np.ndarray) -> Float[np.ndarray, "points dimensions"]:
    """Return the Cartesian product of the `axes`, with one point in each row, in C order."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def one_hot(index: int, size: int) -> np.ndarray:
    """Return the distribution over `size` states that is sure to give the state `index`."""
    return (np.arange(size) == index).astype(np.float64)


def normal_moves(mean: float, deviation: float, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Discretise a normal distribution: return the integers within `reach` deviations, and their probabilities.

    The probabilities are proportional to the density. That is the trapezoid rule, which is very accurate for smooth
    costs.
    """
    moves = np.arange(math.floor(mean - reach * deviation), math.ceil(mean + reach * deviation) + 1)
    density = np.exp(-(((moves - mean) / deviation) ** 2) / 2)
    return moves, density / density.sum()


def check_horizon(task: Task) -> None:
    """Refuse a task whose episodes are too long to solve."""
    if task.horizon > MAX_HORIZON:
        raise InputError(f"Episodes are solved up to {MAX_HORIZON} steps. Lower max_steps_in_episode.")
