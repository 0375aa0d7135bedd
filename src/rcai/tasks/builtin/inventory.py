"""An inventory problem: order stock for twelve weeks, in units and dollars. Demand that finds no stock is lost.

Now and then a bulk order comes. The more risk-averse the manager is, the more stock is held against it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError, exactly
from rcai.exact.finite import Chance, FiniteProblem, Stage
from rcai.policies.exact import in_table
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Box
from rcai.simulation.task import Task
from rcai.tasks.builtin import drawing
from rcai.tasks.builtin.lattice import Lattice, OnLattice, one_hot
from rcai.tasks.builtin.spec import Behaviour, BuiltIn, Columns, Subject

SHELF = 200
LARGEST_ORDER = 120
FIRST_STOCK = 20
USUAL_DEMANDS = range(10, 31)


class State(NamedTuple):
    """The stock on the shelf, and the weeks that are left."""

    stock: Any
    weeks_left: Any


@dataclass(frozen=True)
class Params:
    """The task's parameters. docs/built-in-tasks.md describes them.

    The four costs are in dollars for each unit that is ordered, held over a week, lacking, or left at the end.
    """

    unit_cost: float = 4.0
    holding: float = 1.0
    shortage: float = 12.0
    disposal: float = 2.0
    bulk_prob: float = 0.06
    bulk_size: float = 80.0
    max_steps_in_episode: int = 12


class Inventory(Environment):
    """The observation is (stock, weeks left). The action is the order, which is rounded and arrives at once."""

    default_params = Params()
    observation_names = ("stock", "weeks left")
    action_names = ("order",)

    def reset(self, key: Any, params: Params, training: bool) -> tuple[Any, State]:
        state = State(jnp.float32(FIRST_STOCK), jnp.float32(params.max_steps_in_episode))
        return jnp.stack(state), state

    def step(self, key: Any, state: State, action: Any, params: Params) -> Step:
        usual_key, bulk_key = jax.random.split(key)
        order = jnp.round(jnp.clip(action[0], 0, LARGEST_ORDER))
        shelved = jnp.minimum(state.stock + order, SHELF)
        demand = jax.random.randint(usual_key, (), USUAL_DEMANDS.start, USUAL_DEMANDS.stop)
        demand += params.bulk_size * jax.random.bernoulli(bulk_key, params.bulk_prob)
        after = State(jnp.maximum(shelved - demand, 0.0), state.weeks_left - 1)
        ended = after.weeks_left <= 0
        cost = (
            params.unit_cost * (shelved - state.stock)
            + params.shortage * jnp.maximum(demand - shelved, 0.0)
            + (params.holding + ended * params.disposal) * after.stock
        )
        return Step(jnp.stack(after), after, cost, ended)

    def actions(self, params: Params) -> Box:
        return Box.between(0.0, LARGEST_ORDER, (1,))


def lattice(task: Task, eta: float) -> Lattice:
    """Return the task as a finite problem. Stocks and orders are whole numbers, so nothing is approximated."""
    params = task.params()
    if params.bulk_size % 1:
        raise InputError(f"The exact solution needs a whole bulk_size, not {exactly(params.bulk_size)}.")
    stocks, orders, usual = np.arange(SHELF + 1), np.arange(LARGEST_ORDER + 1), np.array(USUAL_DEMANDS)
    demands = np.concatenate([usual, usual + params.bulk_size])
    chances = np.repeat([1 - params.bulk_prob, params.bulk_prob], len(usual)) / len(usual)
    left = np.maximum(stocks[:, None] - demands, 0)
    short = np.maximum(demands - stocks[:, None], 0)
    week = Chance(left.astype(int), chances, params.holding * left + params.shortage * short)
    shelved = np.minimum(stocks[:, None] + orders, SHELF)
    stage = Stage(shelved, params.unit_cost * (shelved - stocks[:, None]), (week,))
    problem = FiniteProblem(task.horizon, lambda time: stage, one_hot(FIRST_STOCK, SHELF + 1), params.disposal * stocks)

    def observe(points: np.ndarray, time: int) -> np.ndarray:
        return np.insert(points, 1, task.horizon - time, 1)

    return Lattice(problem, (stocks,), orders[:, None], observe, budget_spacing=1.0)


def _stock_by_week(subject: Subject) -> Columns:
    """Return an agent's mean stock after ordering, in each week."""
    episodes = subject.episodes(drawing.EPISODES_FOR_A_MEAN)
    orders = np.round(np.clip(episodes.actions[..., 0], 0, LARGEST_ORDER))
    shelved = np.minimum(episodes.obs[:, :-1, 0] + orders, SHELF)
    return {"step": np.arange(subject.task.horizon), "stock": shelved.mean(0, np.float64)}


_MODEL = OnLattice("inventory-table", lattice)
TASK = BuiltIn(
    lambda: Task("inventory", Inventory(), non_negative=("bulk_size",), chances=("bulk_prob",)),
    episodic=True,
    model=_MODEL,
    limited=_MODEL,
    policies={"inventory-table": lambda actor, arrays, view, key: in_table(arrays, view.obs[:1], view, key)},
    behaviour=Behaviour(
        "policy",
        _stock_by_week,
        lambda rows: drawing.figures.curves(
            rows, "step", "stock", "weeks gone", "mean stock after ordering", (0, SHELF)
        ),
    ),
)
