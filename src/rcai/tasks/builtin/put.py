"""When to exercise an American put, after the task in Moghimi and Ku's QRSRM (github.com/MehrdadMoghimi/QRSRM).

The price drifts down, so a risk-neutral holder waits to the end. A risk-averse one takes a sure payoff early.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError
from rcai.exact.finite import Chance, FiniteProblem, Stage
from rcai.policies.actor import Actor
from rcai.policies.exact import in_table
from rcai.simulation.player import View
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Discrete
from rcai.simulation.task import Task
from rcai.tasks.builtin import drawing
from rcai.tasks.builtin.lattice import Lattice, OnLattice, normal_moves, one_hot
from rcai.tasks.builtin.spec import Behaviour, BuiltIn, Columns, Subject

HOLD, EXERCISE = 0, 1
FIRST_PRICE = 1.0
_POINTS_PER_DEVIATION = 24
_REACH = 7
"""The lattice covers this many standard deviations of the log price, on each side."""
_MAX_POINTS = 20_000
_BUDGETS = 500
"""A CVaR is solved at this many budgets between 0 and the strike."""


class State(NamedTuple):
    """The share's price, and the steps that are left."""

    price: Any
    steps_left: Any


@dataclass(frozen=True)
class Params:
    """The task's parameters. The price is a geometric Brownian motion, which is observed every `dt`."""

    drift: float = -0.3
    vol: float = 0.3
    strike: float = 1.0
    dt: float = 0.1
    max_steps_in_episode: int = 10


def log_move(params: Params) -> tuple[Any, Any]:
    """Return the mean and the standard deviation of the change in the log price over one step."""
    return (params.drift - params.vol**2 / 2) * params.dt, params.vol * params.dt**0.5


class Put(Environment):
    """The observation is (price, steps left). The cost is minus the payoff, and the last step always exercises."""

    default_params = Params()
    observation_names = ("price", "steps left")
    action_names = ("exercise",)

    def reset(self, key: Any, params: Params, training: bool) -> tuple[Any, State]:
        state = State(jnp.float32(FIRST_PRICE), jnp.float32(params.max_steps_in_episode))
        return jnp.stack(state), state

    def step(self, key: Any, state: State, action: Any, params: Params) -> Step:
        exercised = (action == EXERCISE) | (state.steps_left <= 1)
        cost = jnp.where(exercised, jnp.minimum(state.price - params.strike, 0.0), 0.0)
        mean, deviation = log_move(params)
        after = State(state.price * jnp.exp(mean + deviation * jax.random.normal(key)), state.steps_left - 1)
        return Step(jnp.stack(after), after, cost, exercised)

    def actions(self, params: Params) -> Discrete:
        return Discrete(2)


def lattice(task: Task, eta: float) -> Lattice:
    """Return the task as a finite problem, with log prices a 24th of a step's standard deviation apart.

    The payoff is bounded, so one lattice serves every η.
    """
    params, steps = task.params(), task.horizon
    mean, deviation = log_move(params)
    spacing = deviation / _POINTS_PER_DEVIATION
    reach = _REACH * deviation * math.sqrt(steps)
    below, above = (math.ceil((reach + max(0, side * mean * steps)) / spacing) for side in (-1, 1))
    if below + above > _MAX_POINTS:
        raise InputError("put's drift is so large compared with its vol that the lattice would be too big. Raise vol.")
    logs = spacing * np.arange(-below, above + 1)
    points, ended = np.arange(len(logs)), len(logs)

    moves, chances = normal_moves(mean / spacing, _POINTS_PER_DEVIATION, _REACH)
    reached = np.clip(points[:, None] + moves, 0, ended - 1)
    draw = Chance(np.vstack([reached, np.full(len(moves), ended)]), chances)
    payoffs = np.append(np.maximum(params.strike - FIRST_PRICE * np.exp(logs), 0), 0)
    leads = np.stack([np.arange(ended + 1), np.full(ended + 1, ended)], -1)
    choice = Stage(leads, np.stack([np.zeros(ended + 1), -payoffs], -1), (draw,))
    expiry = Stage(np.full_like(leads, ended), -payoffs[:, None], (draw,))

    def observe(points: np.ndarray, time: int) -> np.ndarray:
        return np.insert(FIRST_PRICE * np.exp(points), 1, steps - time, 1)

    problem = FiniteProblem(steps, lambda time: choice if time < steps - 1 else expiry, one_hot(below, ended + 1))
    return Lattice(problem, (logs,), np.array([HOLD, EXERCISE]), observe, params.strike / _BUDGETS)


def _table_policy(actor: Actor, arrays: Any, view: View, key: Any) -> Any:
    return in_table(arrays, jnp.log(jnp.maximum(view.obs[:1], 0.0) / FIRST_PRICE), view, key)


def _exercise_region(subject: Subject) -> Columns:
    """Return whether an agent exercises, at each step and price.

    No cost arises before the episode ends, so this describes the whole policy, even one that reads the cost so far.
    """
    steps, prices = subject.task.horizon, subject.task.parameters["strike"] * np.linspace(0.4, 1.2, 41)
    times = range(max(steps - 1, 1))
    taken = [subject.act(np.stack([prices, np.full(len(prices), steps - time)], -1), time) for time in times]
    return {
        "step": np.repeat(times, len(prices)),
        "price": np.tile(prices, len(times)),
        "exercise": (np.concatenate(taken) == EXERCISE).astype(float),
    }


TASK = BuiltIn(
    lambda: Task("put", Put(), positive=("vol", "strike", "dt")),
    episodic=True,
    model=OnLattice("put-table", lattice),
    policies={"put-table": _table_policy},
    behaviour=Behaviour(
        "policy",
        _exercise_region,
        lambda rows: drawing.figures.region(rows, "step", "price", "exercise", "share of seeds that exercise"),
    ),
)
