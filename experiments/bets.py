"""Fair bets of one step. Every policy's mean cost is 0, and the CVaR of a fixed stake is known."""

import math
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

SHAPES = ("normal", "skewed", "rare loss", "loss at the tail's edge")
RARE, TAIL = 1 / 500, 0.05


@struct.dataclass
class BetParams(environment.EnvParams):
    shape: float = 0.0
    """An index into SHAPES."""
    forced: float = 0.0
    """If 1, the stake is 1 whatever the action."""
    max_steps_in_episode: int = 1


class Bet(environment.Environment):
    """The action is a stake from 0 to 1 on an outcome of mean 0."""

    @property
    def default_params(self):
        return BetParams()

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        normal, uniform = jax.random.normal(key), jax.random.uniform(key)
        outcomes = [normal, jnp.exp(normal) - math.exp(0.5), (uniform < RARE) / RARE - 1, (uniform < TAIL) / TAIL - 1]
        stake = jnp.where(params.forced == 1, 1.0, action[0])
        cost = stake * jnp.stack(outcomes)[jnp.int32(params.shape)]
        return jnp.zeros(1), state.replace(time=1), -cost, True, {}

    def action_space(self, params):
        return spaces.Box(0.0, 1.0, (1,))

    def observation_space(self, params):
        return spaces.Box(-1.0, 1.0, (1,))


def stake_all(obs, key):
    """A controller."""
    return jnp.ones(1)


def true_cvar(shape):
    """The mean of the worst 5% of outcomes."""
    from statistics import NormalDist

    normal = NormalDist()
    edge = normal.inv_cdf(1 - TAIL)
    return {
        "normal": normal.pdf(edge) / TAIL,
        "skewed": math.exp(0.5) * (normal.cdf(1 - edge) / TAIL - 1),
        "rare loss": 1 / TAIL - 1,
        "loss at the tail's edge": 1 / TAIL - 1,
    }[shape]


def truths(shape, threshold):
    """Each metric of a stake of 1. The threshold lies between the two outcomes of a loss. A skewed bet has no EVaR."""
    from statistics import NormalDist

    from scipy.optimize import minimize_scalar

    normal, shift = NormalDist(), math.exp(0.5)
    edge = normal.inv_cdf(1 - TAIL)
    rare = minimize_scalar(lambda eta: math.log((1 - RARE + RARE * math.exp(eta / RARE)) / TAIL) / eta, bounds=(0, 1))
    further = {
        "normal": {"var": edge, "chance": normal.cdf(-threshold), "evar": math.sqrt(-2 * math.log(TAIL))},
        "skewed": {"var": math.exp(edge) - shift, "chance": normal.cdf(-math.log(threshold + shift))},
        "rare loss": {"var": -1.0, "chance": RARE, "evar": rare.fun - 1},
        "loss at the tail's edge": {"var": -1.0, "chance": TAIL, "evar": 1 / TAIL - 1},
    }
    return {"mean": 0.0, "cvar": true_cvar(shape)} | further[shape]


def train(folder, etas, seeds):
    """Small agents, trained on the normal bet. Those with η > 0 learn to stake less."""
    import rcai

    settings = {"preset": "fast", "steps": 600, "hidden": [8], "batch_size": 32, "lr": 0.02, "buffer_size": 600}
    rcai.train(folder, env=f"{__file__}:Bet", eta=etas, seeds=seeds, name="bet", **settings)


def evaluate_afresh(folder, eval_seed, episodes, judging=None, **vary):
    """The report of one evaluation alone, since a report corrects for all the comparisons in its folder."""
    import rcai

    shutil.rmtree(Path(folder) / "robustness.parquet", ignore_errors=True)
    rcai.robustness(folder, vary=vary, episodes=episodes, eval_seed=eval_seed)
    return rcai.report(folder, figures=False, **judging or {})
