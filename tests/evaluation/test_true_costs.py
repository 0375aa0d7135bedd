"""What evaluation must not round away, coerce, or run on the wrong task."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import table

import rcai
from rcai import InputError

TOLL = """
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

@struct.dataclass
class Params:
    entry: float = 0.0
    each: float = 0.1
    max_steps_in_episode: int = 1000

class Toll(environment.Environment):
    default_params = Params()

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        cost = jnp.where(state.time == 0, params.entry, params.each + 20 * action)
        return jnp.zeros(1), environment.EnvState(state.time + 1), -cost, False, {}

    def action_space(self, params):
        return spaces.Discrete(2)

def slow_lane(obs, key):
    return 0

def fast_lane(obs, key):
    return True

def third_lane(obs, key, *, time):
    return jnp.where(time == 1200, 2, 0)

def half(obs, key):
    return 0.9
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("code") / "toll.py").write_text(TOLL)
    return path


def test_small_costs_after_a_large_one_still_count(tmp_path, file):
    for name in ("slow_lane", "fast_lane"):
        rcai.add(f"{file}:{name}", tmp_path, env=f"{file}:Toll", name=name, env_params={"entry": 1e9, "each": 0.25})
    rcai.robustness(tmp_path, episodes=1)
    assert table(tmp_path, "robustness").cost.tolist() == [1e9 + 999 * 20.25, 1e9 + 999 * 0.25]


def test_a_long_episode_sums_to_the_rounding_of_its_steps(file):
    costs = rcai.evaluate(lambda obs, key: 0, f"{file}:Toll", {"entry": 0.1, "max_steps_in_episode": 100_000}, 1)
    assert costs.item() == pytest.approx(100_000 * float(np.float32(0.1)), rel=1e-11)


@pytest.mark.parametrize(("value", "shown"), [(2, "2"), (-1, "-1"), (0.9, "0.9"), (np.nan, "NaN")])
def test_a_value_that_is_no_discrete_action_is_an_error(file, value, shown):
    def stray(obs, key, *, time):
        return jnp.where(time == 3, value, 1)

    with pytest.raises(InputError, match=f"stray returned {shown} at step 3 .* from 0 to 1"):
        rcai.evaluate(stray, f"{file}:Toll", episodes=1)


def test_nan_is_no_continuous_action_either():
    with pytest.raises(InputError, match="returned NaN at step 0"):
        rcai.evaluate(lambda obs, key: jnp.nan, "lqg", episodes=1)


def test_a_kept_controller_is_named_when_it_is_added_or_when_it_first_strays(tmp_path, file):
    with pytest.raises(InputError, match=r"toll.py:half returned 0.9"):
        rcai.add(f"{file}:half", tmp_path, env=f"{file}:Toll")
    rcai.add(f"{file}:third_lane", tmp_path, env=f"{file}:Toll")
    with pytest.raises(InputError, match=r"toll.py:third_lane returned 2 at step 1200"):
        rcai.robustness(tmp_path, vary={"max_steps_in_episode": [1500]}, episodes=1)


def test_a_policy_of_another_task_names_env(tmp_path):
    rcai.solve(tmp_path, env="lqg", eta=0)
    with pytest.raises(InputError, match="Give env='lqg'"):
        rcai.evaluate(rcai.load_policy(tmp_path))
    with pytest.raises(InputError, match="is for lqg, and does not fit env='cliff'"):
        rcai.evaluate(rcai.load_policy(tmp_path), "cliff")


def test_a_loaded_policy_has_a_forward_derivative(trained):
    policy, obs = rcai.load_policy(trained, eta=0, seed=0), np.float32([0.6, 0.8, 0.3])
    # A ReLU's kink may lie on one side, so the derivative must be that of either.
    sides = np.array([(policy(obs + step * np.eye(3)) - policy(obs[None]))[:, 0] / step for step in (1e-3, -1e-3)])
    assert np.abs(sides).max() > 0.01
    assert (np.abs(sides - np.asarray(jax.jacfwd(policy)(obs))).min(0) < 2e-3).all()
