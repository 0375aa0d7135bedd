"""A cache of compiled programs never stands in for a task that differs."""

import pandas as pd

import rcai

ORDER = """
import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces


class Order(environment.Environment):
    '''Order whole units, of which 7 are best. `slope` is the gradient that the rounding is given.'''

    def __init__(self, slope=0.0):
        super().__init__()
        self.slope = slope

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=2)

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        whole = jax.custom_jvp(lambda x: jnp.round(x))
        whole.defjvp(lambda x, dx: (jnp.round(x[0]), self.slope * dx[0]))
        cost = (whole(action[0]) - 7) ** 2 + 0.01 * action[0]
        return jnp.zeros(1), environment.EnvState(state.time + 1), -cost, False, {}

    def action_space(self, params):
        return spaces.Box(0.0, 10.0, (1,))
"""


def test_two_tasks_that_differ_only_in_their_gradients_train_different_programs(tmp_path):
    """With no slope the agent feels only the unit price, and orders too little. With one, it finds the best order."""
    (tmp_path / "order.py").write_text(ORDER)
    folder = tmp_path / "results"
    options = {"env": f"{tmp_path}/order.py:Order", "algo": "pathwise", "hidden": [8], "seeds": 1}
    options |= {"steps": 7936, "batch_size": 64}
    rcai.train(folder, name="flat", eta=0, **options)
    rcai.train(folder, name="sloped", eta=0, env_args={"slope": 1.0}, **options)

    costs = pd.read_parquet(folder / "training.parquet").sort_values("step").groupby("variant").cost.last()
    assert costs["flat"] > 20  # both start at 15
    assert costs["sloped"] < 8
