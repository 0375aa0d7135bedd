"""Exact answers for a task whose states and actions lie on a lattice, or come close to one."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.exact import finite
from rcai.tasks.spec import BatchPolicy


@dataclass(frozen=True)
class Lattice:
    """The problem's states are the lattice's points in C order, and then any in which the episode has ended."""

    problem: finite.FiniteProblem
    axes: tuple[np.ndarray, ...]
    """Evenly spaced coordinates along each dimension."""
    actions: Float[np.ndarray, "A ..."]
    observe: Callable[[np.ndarray, int], np.ndarray]
    """(coordinates [n, dimensions], steps taken) → observations [n, ...]"""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    def choices(self, act: BatchPolicy, time: int) -> Int[np.ndarray, " S"]:
        """In each state, the lattice's action nearest to the policy's."""
        points = np.stack(np.meshgrid(*self.axes, indexing="ij"), -1).reshape(-1, len(self.axes))
        taken = np.asarray(act(self.observe(points, time).astype(np.float32), time), np.float64)
        nearest = KDTree(self.actions.reshape(len(self.actions), -1)).query(taken.reshape(len(points), -1))[1]
        return np.pad(nearest, (0, len(self.problem.start) - len(points)))


@dataclass(frozen=True)
class OnLattice:
    """A task's `Model`, given its lattice."""

    build: Callable[[Task, float], Lattice]
    """(task, η) → a lattice that reaches as far into the tails as that η looks."""

    def optimum(self, task: Task, eta: float) -> float:
        return finite.optimal_risk(self.build(task, eta).problem, eta)

    def score(self, task: Task, act: BatchPolicy, eta: float) -> float:
        lattice = self.build(task, eta)
        return finite.policy_risk(lattice.problem, lambda time: lattice.choices(act, time), eta)

    def random_score(self, task: Task, eta: float) -> float:
        lattice = self.build(task, eta)
        uniform = np.full((1, len(lattice.actions)), 1 / len(lattice.actions))
        return finite.policy_risk(lattice.problem, lambda time: uniform, eta)


def one_hot(index: int, size: int) -> np.ndarray:
    return (np.arange(size) == index).astype(np.float64)


def normal_moves(mean: float, deviation: float, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Whole moves within `reach` deviations of `mean`, and their probabilities under a normal law.

    Weights in proportion to the density are the trapezoid rule, which is very accurate for smooth costs.
    """
    moves = np.arange(math.floor(mean - reach * deviation), math.ceil(mean + reach * deviation) + 1)
    density = np.exp(-(((moves - mean) / deviation) ** 2) / 2)
    return moves, density / density.sum()


def check_chance(task: Task, name: str) -> None:
    if (value := task.parameters[name]) > 1:
        raise InputError(f"{name} is a probability, so at most 1, not {value:g}.")
