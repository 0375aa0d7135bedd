"""Two families of tasks whose optima are published. No default of rcai's was tuned on them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from scipy import stats

from experiments.hard_tasks import Position, Task


@struct.dataclass
class Costs(environment.EnvParams):
    max_steps_in_episode: int = 250
    penalty: float = 4.0
    warm_up: float = 0.0
    """So many periods are free, so that a mean over the rest does not depend on the start."""


class LostSales(environment.Environment):
    """Zipkin (Operations Research 56(5), 2008). An order arrives `lead` periods later, before that period's demand.

    Demand is Poisson with a mean of 5. A unit that is left over costs 1, and a lost sale the `penalty`.
    It observes the stock and the orders that are under way.
    """

    demands_up_to = stats.poisson.cdf(np.arange(25), 5)

    def __init__(self, lead=1):
        self.lead = lead

    @property
    def default_params(self):
        return Costs()

    def reset_env(self, key, params):
        at = jnp.full(self.lead, 5.0)
        return at, Position(time=0, at=at)

    def step_env(self, key, state, action, params):
        surplus = state.at[0] - (jax.random.uniform(key) > self.demands_up_to).sum()
        cost = jnp.maximum(surplus, -params.penalty * surplus) * (state.time >= params.warm_up)
        at = jnp.append(state.at[1:], action).at[0].add(jnp.maximum(surplus, 0))
        return at, Position(time=state.time + 1, at=at), -cost, False, {}

    def action_space(self, params):
        return spaces.Discrete(16)


class Bermudan(Task):
    """Exercise a call on the best of some independent stocks, at one of ten dates from 0 to 3 years.

    The stocks start at the strike of 100. Interest is 5%, dividends are 10% and volatility is 20%. It observes the
    prices and the payoff, as the networks of Becker, Cheridito and Jentzen (arXiv 1804.05394) do.
    """

    steps = 10
    actions = spaces.Discrete(2)

    def __init__(self, stocks=2):
        self.stocks = stocks

    def start(self, key):
        return jnp.append(jnp.full(self.stocks, 100.0), 0.0)

    def move(self, key, time, x, action):
        exercises = (action == 1) | (time == self.steps - 1)
        shocks = jax.random.normal(key, (self.stocks,))
        prices = x[:-1] * jnp.exp((0.05 - 0.1 - 0.2**2 / 2) / 3 + 0.2 * shocks / 3**0.5)
        cost = -x[-1] * jnp.exp(-0.05 * time / 3) * exercises
        return jnp.append(prices, jnp.maximum(prices.max() - 100, 0)), cost, exercises
