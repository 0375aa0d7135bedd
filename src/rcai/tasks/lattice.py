"""Exact answers for a task whose states and actions lie on a lattice, or come close to one."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from rcai.envs.spaces import Box
from rcai.envs.task import Task
from rcai.errors import InputError, exactly
from rcai.exact import budgets, finite
from rcai.exact.priced import Priced
from rcai.limits import COST, Limit
from rcai.tasks.spec import BatchPolicy, Weights

MAX_HORIZON = 250
_MAX_WORK = 5e9
_MAX_LOGITS = 5_000_000
_STORED_BUDGETS = 400
_RANDOM_ACTIONS = 60_000
_LIMITED_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Lattice:
    """The problem's states are the lattice's points in C order, and then any in which the episode has ended."""

    problem: finite.FiniteProblem
    axes: tuple[np.ndarray, ...]
    """Evenly spaced coordinates along each dimension."""
    actions: Float[np.ndarray, "A ..."]
    observe: Callable[[np.ndarray, int], np.ndarray]
    """(coordinates [n, dimensions], steps taken) → observations [n, ...]"""
    budget_spacing: float | None = None
    """The resolution of a CVaR solution. None where the lattice is too large for one."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    def nearest_actions(self, taken: Float[np.ndarray, "n ..."]) -> Int[np.ndarray, " n"]:
        from scipy.spatial import KDTree

        return KDTree(self.actions.reshape(len(self.actions), -1)).query(taken.reshape(len(taken), -1))[1]

    def choices(self, act: BatchPolicy, time: int) -> Int[np.ndarray, " S"]:
        """In each state, the lattice's action nearest to the policy's."""
        points = product(*self.axes)
        taken = np.asarray(act(self.observe(points, time).astype(np.float32), time), np.float64)
        return np.pad(self.nearest_actions(taken), (0, len(self.problem.start) - len(points)))

    def arrays(self, name: str, table: np.ndarray) -> Weights:
        """What `in_table` needs, given a table [time, S, ...]."""
        first, last = np.array([axis[[0, -1]] for axis in self.axes], float).T
        on_lattice = table[:, : math.prod(self.shape)].reshape(len(table), *self.shape, *table.shape[2:])
        return {name: on_lattice, "actions": self.actions.astype(float), "first": first, "last": last}


@dataclass(frozen=True)
class OnLattice:
    """A task's `Model`, given its lattice."""

    kind: str
    build: Callable[[Task, float], Lattice]
    """(task, η) → a lattice that reaches as far into the tails as that η looks."""

    def _lattice(self, task: Task, eta: float) -> Lattice:
        check_horizon(task)
        lattice = self.build(task, eta)
        stage = lattice.problem.stage(0)
        if task.horizon * (stage.leads.size + sum(draw.successors.size for draw in stage.draws)) > _MAX_WORK:
            raise InputError(f"{task.name} is too large to solve at eta {eta:g}. Lower max_steps_in_episode.")
        return lattice

    def optimum(self, task: Task, eta: float) -> float:
        return finite.optimal_risk(self._lattice(task, eta).problem, eta)

    def score(self, task: Task, act: BatchPolicy, eta: float) -> float:
        lattice = self._lattice(task, eta)
        return finite.policy_risk(lattice.problem, lambda time: lattice.choices(act, time), eta)

    def random_score(self, task: Task, eta: float) -> float:
        lattice = self._lattice(task, eta)
        counts: np.ndarray = np.ones(len(lattice.actions))
        if isinstance(box := task.actions, Box):
            count = round(_RANDOM_ACTIONS ** (1 / box.size))
            shares = product(*[(np.arange(count) + 0.5) / count] * box.size)
            spread = box.low + shares * np.subtract(box.high, box.low)
            counts = np.bincount(lattice.nearest_actions(spread), minlength=len(counts))
        return finite.policy_risk(lattice.problem, lambda time: counts[None] / counts.sum(), eta)

    def check(self, task: Task, eta: float, epsilon: float, tail: float | None) -> None:
        lattice = self._lattice(task, eta)
        if epsilon and task.horizon * lattice.problem.stage(0).leads.size > _MAX_LOGITS:
            raise InputError(f"A soft policy of {task.name} is too large to store. Leave epsilon at 0.")
        if tail is not None:
            _budgets(task, lattice, tail)

    def policy(self, task: Task, eta: float, epsilon: float) -> tuple[float, Weights]:
        lattice, table = self._lattice(task, eta), []
        for _, q, values in finite.backups(lattice.problem, eta, epsilon):
            if epsilon:
                table.append((values[:, None] - q) / epsilon)
            else:
                table.append(q.argmin(-1).astype(np.min_scalar_type(len(lattice.actions))))
        optimum = float(finite.risk(values, eta, lattice.problem.start))
        return optimum, lattice.arrays("logits" if epsilon else "choices", np.stack(table[::-1]))

    def cvar_policy(self, task: Task, tail: float) -> tuple[float, Weights]:
        """The stored table keeps a few hundred of the budgets, the first budget among them."""
        lattice = self._lattice(task, 0.0)
        solved = budgets.least_overdrafts(lattice.problem, _budgets(task, lattice, tail))
        optimum, best = budgets.best_budget(solved.budgets, lattice.problem.start @ solved.expected, tail)
        every = math.ceil(len(solved.budgets) / _STORED_BUDGETS)
        kept = slice(best % every, None, every)
        arrays = lattice.arrays("choices", solved.choices[..., kept])
        return float(optimum), arrays | {"budgets": solved.budgets[kept], "first_budget": solved.budgets[best]}

    def priced(self, task: Task, limit: Limit) -> Priced:
        """It refuses, quickly, what `limited_policy` cannot solve."""
        if limit.signal != COST:
            raise InputError(f"{task.name} has no signal {limit.signal}. Limit its cost.")
        return Priced({COST: self._lattice(task, 0.0).problem}, [limit], "Lower the costs or the horizon.")

    def limited_policy(self, task: Task, limit: Limit) -> tuple[float, Weights]:
        """The optimum may mix two deterministic policies. The one that keeps the limit is stored."""
        from rcai.exact.limited import least_mean

        priced = self.priced(task, limit)
        mixture = least_mean(priced, _LIMITED_TOLERANCE)
        safer = min(mixture.parts, key=lambda part: part.values[1])
        # A table has at least two budgets, and they rise as the sum so far falls.
        choices = np.concatenate([safer.choices[..., ::-1], safer.choices[..., :1]], -1)
        remaining = priced.unit * (np.arange(choices.shape[-1]) - priced.sums[-1])
        budget = {"budgets": remaining, "first_budget": np.array(-priced.unit * mixture.first)}
        arrays = self._lattice(task, 0.0).arrays("choices", choices)
        return float(mixture.values[0]), arrays | budget | {"reached": safer.values}


def _budgets(task: Task, lattice: Lattice, tail: float) -> np.ndarray:
    budgets.check_tail(tail)
    if lattice.budget_spacing is None:
        raise InputError(f"{task.name} has too many states for an exact CVaR. Solve it for an eta instead.")
    low, high = budgets.budget_range(lattice.problem, tail)
    budgets.check_size(lattice.problem, (high - low) / lattice.budget_spacing, "Lower the costs or the horizon.")
    return budgets.evenly_spaced(low, high, lattice.budget_spacing)


def product(*axes: np.ndarray) -> Float[np.ndarray, "points dimensions"]:
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def one_hot(index: int, size: int) -> np.ndarray:
    return (np.arange(size) == index).astype(np.float64)


def normal_moves(mean: float, deviation: float, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Whole moves within `reach` deviations of `mean`, and their probabilities under a normal law.

    Weights in proportion to the density are the trapezoid rule, which is very accurate for smooth costs.
    """
    moves = np.arange(math.floor(mean - reach * deviation), math.ceil(mean + reach * deviation) + 1)
    density = np.exp(-(((moves - mean) / deviation) ** 2) / 2)
    return moves, density / density.sum()


def check_horizon(task: Task) -> None:
    if task.horizon > MAX_HORIZON:
        raise InputError(f"Episodes are solved up to {MAX_HORIZON} steps. Lower max_steps_in_episode.")


def check_chance(task: Task, name: str) -> None:
    if (value := task.parameters[name]) > 1:
        raise InputError(f"{name} is a probability, so at most 1, not {exactly(value)}.")
