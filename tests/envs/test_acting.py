"""The one loop, beside a plain one over the task's own steps."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcai.envs.acting import Decision, Player, Total
from rcai.envs.protocol import Step
from rcai.envs.simulator import prepare
from rcai.envs.spaces import Discrete
from rcai.envs.task import Task


@dataclass(frozen=True)
class Params:
    stock: float = 2.0
    max_steps_in_episode: int = 4


class Stall:
    """Sell 0, 1 or 2 of the stock. It ends when none is left."""

    default_params = Params()

    def seen(self, stock):
        return {"stock": stock, "action_mask": jnp.arange(3) <= stock}

    def reset(self, key, params, training):
        return self.seen(jnp.float32(params.stock)), jnp.float32(params.stock)

    def step(self, key, stock, action, params):
        left = stock - action
        return Step(self.seen(left), left, -1.5 * action, terminated=left <= 0, signals={"info.left": left})

    def actions(self, params):
        return Discrete(3)


class EveryOtherStep:
    """It has no other way to tell the steps apart than its memory."""

    def start(self):
        return jnp.int32(0)

    def act(self, params, memory, view, noise):
        return Decision(memory, 1 - memory, log_pi=view.spent)


@pytest.mark.parametrize(("stock", "steps"), [(1, 2), (9, 4)], ids=["sold out", "time limit"])
def test_a_transition_holds_the_view_the_named_costs_and_how_the_episode_ended(stock, steps):
    simulator, physics = prepare(Task("stall", Stall()), {"stock": stock})
    play, taken = Player(simulator, EveryOtherStep()).episode(None, physics, jax.random.key(0))
    alive, sold = np.arange(4) < steps, np.array([0, 1, 0, 1])[:steps]
    left = stock - np.cumsum(sold)
    np.testing.assert_array_equal(taken.alive, alive)
    np.testing.assert_array_equal(taken.action[alive], sold)
    np.testing.assert_array_equal(taken.cost, np.pad(-1.5 * sold, (0, 4 - steps)))
    np.testing.assert_array_equal(taken.costs["info.left"][alive], left)
    np.testing.assert_array_equal(taken.next_view.mask[alive].sum(1), np.minimum(left + 1, 3))
    np.testing.assert_array_equal(taken.log_pi[alive], -1.5 * (np.cumsum(sold) - sold))
    assert (taken.terminated[steps - 1], taken.truncated[steps - 1]) == (stock == 1, stock != 1)
    assert play.over and play.episode.time == steps and play.spent.in_float64() == -1.5 * sold.sum()


@jax.jit
def total_of(terms):
    return jax.lax.scan(lambda total, term: (total.plus(term), None), Total(0.0, 0.0), terms)[0]


@given(st.integers(0, 1000), st.integers(0, 9))
def test_a_total_is_the_exact_sum_whatever_the_largest_term(seed, power):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=500).astype("f4")
    terms[rng.integers(500)] = 10.0**power
    assert total_of(terms).in_float64() == pytest.approx(math.fsum(terms.tolist()), abs=1e-13 * 10**power + 1e-9)


def test_an_infinite_cost_stays_infinite():
    assert total_of(np.float32([1, np.inf, 1])).in_float64() == np.inf
