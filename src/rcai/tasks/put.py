"""When to exercise an American put, after the task in Moghimi and Ku's QRSRM (github.com/MehrdadMoghimi/QRSRM).

The price drifts down, so a risk-neutral holder waits to the end. A risk-averse one takes a sure payoff early.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rcai.deferred import jax, jnp
from rcai.envs.acting import View
from rcai.envs.protocol import Step
from rcai.envs.spaces import Discrete
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.exact.finite import Chance, FiniteProblem, Stage
from rcai.policies.actor import Actor
from rcai.policies.exact import in_table
from rcai.tasks import drawing
from rcai.tasks.lattice import Lattice, OnLattice, normal_moves, one_hot
from rcai.tasks.spec import Behaviour, BuiltIn, Columns, Subject

HOLD, EXERCISE = 0, 1
FIRST_PRICE = 1.0
_POINTS_PER_DEVIATION = 24
_REACH = 7
_MAX_POINTS = 20_000
_BUDGETS = 500


class State(NamedTuple):
    price: Any
    steps_left: Any


@dataclass(frozen=True)
class Params:
    """The price is a geometric Brownian motion, seen every `dt`."""

    drift: float = -0.3
    vol: float = 0.3
    strike: float = 1.0
    dt: float = 0.1
    max_steps_in_episode: int = 10


def log_move(params: Params) -> tuple[Any, Any]:
    """The mean and the deviation of a step's change in the log-price."""
    return (params.drift - params.vol**2 / 2) * params.dt, params.vol * params.dt**0.5


class Put:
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
    """Log-prices a 24th of a step's deviation apart. The payoff is bounded, so one lattice serves every η."""
    params, steps = task.params(), task.horizon
    mean, deviation = log_move(params)
    spacing = deviation / _POINTS_PER_DEVIATION
    reach = _REACH * deviation * math.sqrt(steps)
    below, above = (math.ceil((reach + max(0, side * mean * steps)) / spacing) for side in (-1, 1))
    if below + above > _MAX_POINTS:
        raise InputError("put's drift is too strong beside its vol to be solved on a lattice. Raise vol.")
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
    """Nothing is spent before the end, so this is the whole of a deterministic policy, whatever it needs."""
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
    telling_eta=20.0,
    model=OnLattice("put-table", lattice),
    policies={"put-table": _table_policy},
    behaviour=Behaviour(
        "policy", _exercise_region, drawing.region("step", "price", "exercise", "share of seeds that exercise")
    ),
)
