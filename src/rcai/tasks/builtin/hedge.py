"""Hedge a sold call option on 100 shares for 30 trading days, in dollars. Every trade pays a fee.

A day's cost is the fall in wealth, with the call valued by Black–Scholes. The shares earn nothing on average, so a
risk-neutral trader holds none. A risk-averse trader keeps its holding within a band around the call's delta.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from rcai.deferred import jax, jnp
from rcai.errors import InputError, exactly
from rcai.exact.finite import Chance, FiniteProblem, Stage
from rcai.policies.actor import Actor
from rcai.policies.exact import in_table
from rcai.simulation.player import View
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Box
from rcai.simulation.task import Task
from rcai.tasks.builtin import drawing
from rcai.tasks.builtin.lattice import Lattice, OnLattice, normal_moves, one_hot
from rcai.tasks.builtin.spec import Behaviour, BuiltIn, Columns, Subject

SHARES = 100
STRIKE = 100.0
"""The call's strike, which is also the first price."""
MARKED_VOL = 0.2
"""The yearly volatility at which the call is valued, whatever the true one is."""
DAYS_A_YEAR = 252
_POINTS_PER_DEVIATION = 3
_DRAWN_PRICES = np.arange(91.0, 110.0, 2.0)
_LARGEST_TILT = {"averse": 16.0, "seeking": 3.0}
"""The largest `_tilt` for which the task is solved, at a positive and at a negative η."""


class State(NamedTuple):
    """The share's price, the days that are left, and the number of shares held."""

    price: Any
    days_left: Any
    held: Any


@dataclass(frozen=True)
class Params:
    """The task's parameters. `vol` is the price's true yearly volatility, and `fee` a share of each trade's value."""

    vol: float = 0.2
    fee: float = 0.001
    max_steps_in_episode: int = 30


def black_scholes(price: Any, days_left: Any, xp: Any = np, cdf: Any = ndtr) -> tuple[Any, Any]:
    """Return the Black–Scholes value and delta of a call on one share, without interest.

    It computes in NumPy, unless it is given JAX's array library as `xp` and JAX's normal distribution as `cdf`.
    """
    spread = MARKED_VOL * xp.sqrt(xp.maximum(days_left, 1e-6) / DAYS_A_YEAR)
    moneyness = xp.log(price / STRIKE) / spread + spread / 2
    delta = cdf(moneyness)
    return price * delta - STRIKE * cdf(moneyness - spread), delta


class Hedge(Environment):
    """The observation is (price, days left, shares held). The action is the number of shares to hold."""

    default_params = Params()
    observation_names = ("price", "days left", "shares held")
    action_names = ("shares to hold",)

    def reset(self, key: Any, params: Params, training: bool) -> tuple[Any, State]:
        state = State(jnp.float32(STRIKE), jnp.float32(params.max_steps_in_episode), jnp.float32(0))
        return jnp.stack(state), state

    def step(self, key: Any, state: State, action: Any, params: Params) -> Step:
        def owed(at: State) -> Any:
            return SHARES * black_scholes(at.price, at.days_left, jnp, jax.scipy.special.ndtr)[0]

        daily = params.vol / math.sqrt(DAYS_A_YEAR)
        price = state.price * jnp.exp(daily * jax.random.normal(key) - daily**2 / 2)
        after = State(price, state.days_left - 1, jnp.clip(action[0], 0, SHARES))
        fee = params.fee * state.price * jnp.abs(after.held - state.held)
        cost = fee + owed(after) - owed(state) - after.held * (price - state.price)
        return Step(jnp.stack(after), after, cost, after.days_left <= 0)

    def actions(self, params: Params) -> Box:
        return Box.between(0.0, SHARES, (1,))


def lattice(task: Task, eta: float) -> Lattice:
    """Return the task as a finite problem, with whole shares and log prices a third of a day's deviation apart."""
    params, days = task.params(), task.horizon
    daily = params.vol / math.sqrt(DAYS_A_YEAR)
    spacing = daily / _POINTS_PER_DEVIATION
    tilt = _tilt(eta, daily)
    # A risk seeker's value rests on runs of days that all move one way, so its lattice must reach further.
    half = math.ceil(_POINTS_PER_DEVIATION * (6 * math.sqrt(days) + (tilt * days if eta < 0 else 0)))
    logs, held = spacing * np.arange(-half, half + 1), np.arange(SHARES + 1)
    prices, points = STRIKE * np.exp(logs), np.arange(len(logs))
    moves, chances = normal_moves(-(daily**2) / 2 / spacing, _POINTS_PER_DEVIATION, 6 + tilt)
    reached = np.clip(points[:, None] + moves, 0, len(logs) - 1)

    # Axes: price, shares held, and then the outcome or the action.
    successors = (reached[:, None, :] * len(held) + held[:, None]).reshape(-1, len(moves))
    gains = held[:, None] * (prices[reached] - prices[:, None])[:, None, :]
    fees = (params.fee * prices[:, None, None] * np.abs(held - held[:, None])).reshape(-1, len(held))
    leads = np.repeat(points[:, None] * len(held) + held, len(held), 0)
    stage = Stage(leads, fees, (Chance(successors, chances, -gains.reshape(successors.shape)),))

    # The daily changes in the call's value sum to its payoff minus its first value, which is charged at the end.
    payoff = np.maximum(prices - STRIKE, 0.0)
    payoff[half] = STRIKE * spacing / 12  # Euler and Maclaurin's correction to the trapezoid rule at a kink
    owed = np.repeat(SHARES * (payoff - black_scholes(STRIKE, days)[0]), len(held))

    def observe(points: np.ndarray, time: int) -> np.ndarray:
        return np.stack([STRIKE * np.exp(points[:, 0]), np.full(len(points), days - time), points[:, 1]], -1)

    problem = FiniteProblem(days, lambda time: stage, one_hot(half * len(held), len(owed)), owed)
    return Lattice(problem, (logs, held), held[:, None], observe)


def _tilt(eta: float, daily: float) -> float:
    """Return how far ρ_η shifts the weight of a day's price moves, in standard deviations, with no hedge at all.

    The lattice must reach that much further into the tails. An η for which that is too far is refused.
    """
    stake = SHARES * STRIKE * daily
    low, high = -_LARGEST_TILT["seeking"] / stake, _LARGEST_TILT["averse"] / stake
    if not low <= eta <= high:
        raise InputError(
            f"hedge is solved for eta from {low:.2g} to {high:.2g}, not {exactly(eta)}. "
            "Past that, the risk rests on moves of the price that never occur."
        )
    return abs(eta) * stake


def _table_policy(actor: Actor, arrays: Any, view: View, key: Any) -> Any:
    price, _, held = view.obs
    return in_table(arrays, jnp.stack([jnp.log(price / STRIKE), held]), view, key, smooth=True)


def _shares_by_price(subject: Subject) -> Columns:
    """Return an agent's mean holding in the middle third of the days, for each band of prices that it meets."""
    episodes, days = subject.episodes(drawing.EPISODES_FOR_A_MEAN), subject.task.horizon
    middle = slice(days // 3, days - days // 3)
    prices, shares = episodes.obs[:, middle, 0], np.clip(episodes.actions[:, middle, 0], 0, SHARES)
    bands = [shares[np.abs(prices - price) <= 1] for price in _DRAWN_PRICES]
    return {"price": _DRAWN_PRICES, "shares": [float(band.mean()) if band.size else np.nan for band in bands]}


TASK = BuiltIn(
    lambda: Task("hedge", Hedge(), positive=("vol",), non_negative=("fee",)),
    episodic=True,
    model=OnLattice("hedge-table", lattice),
    policies={"hedge-table": _table_policy},
    behaviour=Behaviour(
        "policy",
        _shares_by_price,
        lambda rows: drawing.figures.curves(
            rows, "price", "shares", "price", "mean shares held, middle days", (0, SHARES)
        ),
    ),
)
