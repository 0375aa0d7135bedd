"""Three tasks after published problems, of which only `Quotes` had a part in tuning. Each knows its exact risk.

`risk(eta, policy)` is ρ_η of a policy, or of the best one. The sizes are ours.
"""

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from scipy import linalg, stats

from experiments.hard_tasks import Linear, Task, entropic


def _sampled_chain(masses, seconds):
    """A and B of unit masses on unit springs between two walls, with a force on all but the second."""
    springs = np.eye(masses, k=1) + np.eye(masses, k=-1) - 2 * np.eye(masses)
    flow = np.zeros((3 * masses, 3 * masses))
    flow[: 2 * masses, masses:] = np.eye(2 * masses)
    flow[masses : 2 * masses, :masses] = springs
    step = linalg.expm(seconds * flow)[: 2 * masses]
    return step[:, : 2 * masses], np.delete(step[:, 2 * masses :], 1, 1)


class Masses(Linear):
    """Damp four masses on springs with three forces, after Wang and Boyd (2010). It has eight states."""

    steps = 100
    actions = spaces.Box(-4.0, 4.0, (3,))
    A, B = _sampled_chain(4, 0.5)
    Q = np.eye(8)
    R = np.eye(3)
    noise = np.diag(np.repeat([0.0, 0.3], 4))
    reach = np.ones(8)


class Quotes(Task):
    """Quote a bid and an ask, after Avellaneda and Stoikov (2008). The further from the price, the rarer a fill.

    It observes its inventory, which gains and loses with the price.
    """

    steps = 200
    actions = spaces.Box(0.0, 3.0, (2,))
    most, volatility = 8, 0.14

    @classmethod
    def fill_chances(cls, held, distances, xp):
        """Of the bid and of the ask, on a last axis."""
        return 0.5 * xp.exp(-1.5 * distances) * xp.stack([held < cls.most, held > -cls.most], -1)

    def start(self, key):
        return jnp.zeros(1)

    def move(self, key, time, x, distances):
        fills, shock = jax.random.split(key)
        filled = jax.random.bernoulli(fills, self.fill_chances(x[0], distances, jnp)).astype(float)
        held = x + filled[0] - filled[1]
        return held, -filled @ distances + self.volatility * held[0] * jax.random.normal(shock)

    @classmethod
    def risk(cls, eta, policy=None):
        held = np.arange(-cls.most, cls.most + 1)
        every = np.stack(np.meshgrid(*[np.linspace(0, 3, 61)] * 2), -1).reshape(1, -1, 2)
        fills = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        after = np.clip(held[:, None] + fills[:, 0] - fills[:, 1], -cls.most, cls.most)
        value = np.zeros(len(held))
        for time in reversed(range(cls.steps)):
            quoted = every if policy is None else np.asarray(policy(held[:, None], time=time), float)[:, None]
            each = cls.fill_chances(held[:, None], quoted, np)[:, :, None]
            chances = np.where(fills, each, 1 - each).prod(-1)
            later = eta / 2 * (cls.volatility * after) ** 2 + value[after + cls.most]
            value = entropic(later[:, None] - quoted @ fills.T, chances, eta).min(1)
        return value[cls.most]


class Fishery(Task):
    """Set a whole quota each year, after Reed (1979). Below a critical stock the fish die out, and greed gets there."""

    steps = 40
    actions = spaces.Discrete(9)
    most, critical, first, quota = 100, 20, 60, 3

    @classmethod
    def expected(cls, left):
        return left * (1 + 0.25 * (left / cls.critical - 1) * (1 - left / cls.most))

    def start(self, key):
        return jnp.array([float(self.first)])

    def move(self, key, time, x, action):
        caught = jnp.minimum(self.quota * action, x[0])
        grown = jnp.round(self.expected(x - caught) * jnp.exp(0.15 * jax.random.normal(key)))
        return jnp.minimum(grown, self.most), -caught

    @classmethod
    def risk(cls, eta, policy=None):
        stocks = np.arange(cls.most + 1)
        caught = np.minimum(cls.quota * np.arange(9), stocks[:, None])
        edges = np.log((stocks[:-1] + 0.5) / np.maximum(cls.expected(stocks), 1e-9)[:, None]) / 0.15
        chances = np.diff(stats.norm.cdf(edges), prepend=0, append=1)
        value = np.zeros(len(stocks))
        for time in reversed(range(cls.steps)):
            q = entropic(value[None] + 0 * chances, chances, eta)[stocks[:, None] - caught] - caught
            value = q.min(1) if policy is None else q[stocks, np.asarray(policy(stocks[:, None], time=time))]
        return value[cls.first]
