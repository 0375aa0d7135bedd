"""The one loop, beside a plain one over the task's own steps."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcai.simulation.player import Decision, Player, Total
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.simulator import prepare
from rcai.simulation.spaces import Discrete
from rcai.simulation.task import Task


@dataclass(frozen=True)
class Params:
    stock: float = 2.0
    max_steps_in_episode: int = 4


class Stall(Environment):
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
    simulator, task_params = prepare(Task("stall", Stall()), {"stock": stock})
    play, taken = Player(simulator, EveryOtherStep()).episode(None, task_params, jax.random.key(0))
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


class Lottery(Environment):
    """Each step may be the last. It counts the steps that are computed."""

    default_params = Params(max_steps_in_episode=1010)
    computed = 0

    def reset(self, key, params, training):
        return jnp.zeros(1), jax.random.randint(key, (), 0, 99)

    def step(self, key, number, action, params):
        jax.debug.callback(self.count)
        ends = jax.random.uniform(key) < params.stock
        return Step(jnp.zeros(1), number + 1, jax.random.normal(key), ends, signals={"info.scenario": number})

    def count(self):
        self.computed += 1

    def actions(self, params):
        return Discrete(2)


@pytest.mark.parametrize(("chance", "most_steps"), [(0.05, 250), (0.0005, 1050)])
def test_long_episodes_have_the_same_ends_when_evaluation_stops_with_the_last_of_them(chance, most_steps):
    task = Lottery()
    simulator, task_params = prepare(Task("lottery", task), {"stock": chance})
    player, keys = Player(simulator, EveryOtherStep()), jax.random.split(jax.random.key(0), 8)
    ending = jax.jit(jax.vmap(lambda key: player.ending(None, task_params, key))).lower(keys).compile()
    task.computed = 0  # Tracing has played one step, to see when the task names its scenario.
    ends, scenarios = jax.block_until_ready(ending(keys))
    assert ends.episode.time.max() <= task.computed <= most_steps

    whole, steps = jax.vmap(lambda key: player.episode(None, task_params, key))(keys)
    assert len(set(whole.episode.time.tolist())) > 1
    jax.tree.map(np.testing.assert_array_equal, (ends, scenarios), (whole, steps.scenario[:, 0]))


@dataclass(frozen=True)
class Calendar(Environment):
    """It replays one of 7 days for 1 to 4 times `stride` steps, and names the day at the steps that `when` picks."""

    when: str
    otherwise: float
    stride: int

    @property
    def default_params(self):
        return Params(max_steps_in_episode=4 * self.stride)

    def reset(self, key, params, training):
        day, length = jax.random.randint(key, (2,), 0, np.array([7, 4]))
        return jnp.zeros(1), (day, 1 + length * self.stride, 0)

    def step(self, key, state, action, params):
        day, length, time = state
        is_last = time + 1 >= length
        is_named = {"first": time == 0, "last": is_last}[self.when]
        signals = {"info.scenario": jnp.where(is_named, day, self.otherwise)}
        return Step(jnp.zeros(1), (day, length, time + 1), 0.0, is_last, signals=signals)

    def actions(self, params):
        return Discrete(2)


@pytest.mark.parametrize(
    "calendar",
    [Calendar("last", 0, 1), Calendar("last", -1, 70), Calendar("last", math.nan, 1), Calendar("first", -1, 70)],
    ids=str,
)
def test_an_episode_has_the_day_that_it_replays_whichever_step_names_it(calendar):
    simulator, task_params = prepare(Task("calendar", calendar), {})
    player, keys = Player(simulator, EveryOtherStep()), jax.random.split(jax.random.key(0), 100)
    ends, scenarios = jax.jit(jax.vmap(lambda key: player.ending(None, task_params, key)))(keys)
    days = ends.episode.state[0]
    assert set(days.tolist()) == set(range(7))
    np.testing.assert_array_equal(scenarios, days)
