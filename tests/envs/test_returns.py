"""Nothing that a step returns is dropped, or taken for something else, without a word."""

import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnax.environments import spaces

from rcai.adapters.gymnax_tasks import _adapted
from rcai.envs.simulator import prepare
from rcai.usercode.running import Code

KEY = jax.random.key(0)


class Params(NamedTuple):
    toll: float = 0.5
    max_steps_in_episode: int = 6


class Counter:
    """Counts its steps. `returns(count, params)` gives all that a step returns after the state."""

    default_params = Params()

    def __init__(self, returns):
        self.returns = returns

    def reset(self, key, params):
        return jnp.zeros(1), jnp.int32(0)

    def step(self, key, count, action, params):
        return jnp.zeros(1), count + 1, *self.returns(count + 1, params)

    def action_space(self, params):
        return spaces.Discrete(2)


def counter(returns):
    return _adapted("Counter", Counter(returns), None, Code("Counter"))


def outcomes(task):
    simulator, physics = prepare(task, {})
    start = simulator.reset(KEY, physics)
    return jax.lax.scan(lambda episode, _: simulator.step(KEY, episode, 0, physics), start, length=task.horizon)[1]


def test_a_float_before_the_flag_is_a_second_cost_and_ends_nothing():
    seen = outcomes(counter(lambda n, p: (-1.0, p.toll * (n > 1), n == 5, {})))
    assert seen.terminated.tolist() == [False] * 4 + [True, False]
    assert seen.signals["info.cost"].tolist() == [0] + [0.5] * 5


def test_each_single_number_in_info_is_a_signal():
    def returns(n, params):
        info = {"n": n, "late": n > 5, "heat": {"core": jnp.full(1, 2.0)}, "map": jnp.ones(3), "by": "me", "key": KEY}
        return -1.0, False, info

    signals = outcomes(counter(returns)).signals
    assert {name: (value.dtype, value.shape, value.sum()) for name, value in signals.items()} == {
        "info.n": (jnp.float32, (6,), 21),
        "info.late": (jnp.float32, (6,), 1),
        "info.heat.core": (jnp.float32, (6,), 12),
    }


def lowered_cost(task):
    simulator, physics = prepare(task, {})

    def cost(key, physics):
        return simulator.step(key, simulator.reset(key, physics), 0, physics)[1].cost

    return jax.jit(cost).lower(KEY, physics).as_text()


def test_a_signal_that_is_not_used_is_not_computed():
    assert "cosine" in lowered_cost(counter(lambda n, p: (jnp.cos(p.toll), False, {})))
    assert "cosine" not in lowered_cost(counter(lambda n, p: (p.toll, False, {"wave": jnp.cos(p.toll)})))


def test_a_tasks_matrix_products_are_at_full_precision_whatever_the_default():
    square = jax.jit(lambda x: (x @ x).sum())
    task = counter(lambda n, p: (square(jnp.full((2, 2), p.toll)), False, {}))
    with jax.default_matmul_precision("bfloat16"):
        (product,) = re.findall("dot_general.*", lowered_cost(task))
    assert "[HIGHEST, HIGHEST]" in product
