"""Three small tasks on which a learner can end far from the optimum, each with its best policy.

They served to tune the preset `auto`. Every `optimum(eta)` is a controller for `rcai.evaluate`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from scipy.special import logsumexp


@struct.dataclass
class Position(environment.EnvState):
    at: jax.Array


class Task(environment.Environment):
    """The whole state is observed. A subclass gives `start` and `move`."""

    steps: int
    actions: spaces.Space

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=self.steps)

    def reset_env(self, key, params):
        at = self.start(key)
        return at, Position(time=0, at=at)

    def step_env(self, key, state, action, params):
        at, cost = self.move(key, state.time, state.at, action)
        return at, Position(time=state.time + 1, at=at), -cost, False, {}

    def action_space(self, params):
        return self.actions


class Linear(Task):
    """x' = Ax + Bu + noise · N(0, 1), at a cost of x'Qx + u'Ru. It starts uniformly within ± `reach`."""

    def start(self, key):
        return self.reach * jax.random.uniform(key, self.reach.shape, minval=-1)

    def move(self, key, time, x, u):
        return self.A @ x + self.B @ u + self.noise * jax.random.normal(key, x.shape), x @ self.Q @ x + u @ self.R @ u

    @classmethod
    def optimum(cls, eta):
        """Jacobson's recursion. It ignores the bounds on the action, which the best policy rarely meets."""
        value = np.zeros_like(cls.Q)
        gains = []
        for _ in range(cls.steps):
            feared = np.linalg.solve(np.eye(len(value)) - 2 * eta * value * cls.noise[None] ** 2, value)
            gain = np.linalg.solve(cls.R + cls.B.T @ feared @ cls.B, cls.B.T @ feared @ cls.A)
            value = cls.Q + cls.A.T @ feared @ (cls.A - cls.B @ gain)
            gains.insert(0, gain)
        return lambda obs, key, *, time: jnp.clip(-jnp.array(gains)[time] @ obs, cls.actions.low, cls.actions.high)


class Drift(Linear):
    """Hold a mass of 50 kg against gusts. A random policy lets it drift, and costs 650 times the optimum."""

    steps = 50
    actions = spaces.Box(-400.0, 400.0, (1,))
    A = np.array([[1.0, 0.4], [0.0, 1.0]])
    B = np.array([[0.0016], [0.008]])
    Q = np.diag([2.0, 1.0])
    R = np.array([[0.005]])
    noise = np.array([0.1, 0.7])
    reach = np.array([4.0, 1.0])


class Battery(Task):
    """A site needs 1 MW all day and can store 3 MWh. One calm hour in 200 starts a spike of the price.

    It observes its charge, the price, and whether that is a spike.
    """

    steps = 24
    actions = spaces.Box(-1.0, 1.0, (1,))
    spike_chance = np.array([0.005, 0.5])
    """After a calm hour, and after a spike."""
    prices = (50 - 22 * np.sin(np.arange(25) * np.pi / 6))[:, None, None] + np.array(
        [np.linspace(-15, 15, 9), np.geomspace(150, 900, 9)]
    )
    """[hour, spike, level]. The levels are equally likely."""
    charges = np.linspace(0, 3, 121)

    def _drawn(self, key, hour, charge, spiked):
        whether, level = jax.random.split(key)
        spike = jax.random.bernoulli(whether, jnp.asarray(self.spike_chance)[spiked]).astype(int)
        return jnp.array([charge, jnp.asarray(self.prices)[hour, spike, jax.random.randint(level, (), 0, 9)], spike])

    def start(self, key):
        return self._drawn(key, 0, 2.0, 0)

    def move(self, key, time, x, action):
        charge, cost = self.trade(time, x[0], x[1], action[0], jnp)
        return self._drawn(key, time + 1, charge, x[2].astype(int)), cost

    @classmethod
    def trade(cls, hour, charge, price, asked, xp):
        """The site earns 62 an hour, the battery wears by 7 a MWh, and what is left at night is worth 45."""
        bought = xp.clip(asked, -charge, 3 - charge)
        left = (hour == cls.steps - 1) * (charge + bought - 2)
        return charge + bought, (1 + bought) * price + 7 * xp.abs(bought) - 62 - 45 * left

    @classmethod
    def risk(cls, eta, policy=None):
        """The exact ρ_η of a policy, or of the best one."""
        return cls._backwards(eta, policy)[0]

    @classmethod
    def optimum(cls, eta):
        plan = jnp.array(cls._backwards(eta, None)[1])

        def act(obs, key, *, time):
            spike = obs[2].astype(int)
            level = jnp.abs(jnp.asarray(cls.prices)[time, spike] - obs[1]).argmin()
            return plan[time, jnp.abs(cls.charges - obs[0]).argmin(), spike, level][None]

        return act

    @classmethod
    def _backwards(cls, eta, policy):
        chances = np.stack([1 - cls.spike_chance, cls.spike_chance], 1)[:, :, None] / 9
        ahead = np.zeros((len(cls.charges), 2))  # before the next hour's price is drawn: [charge, spiked]
        plan = []
        for hour in reversed(range(cls.steps)):
            grid = np.stack(np.broadcast_arrays(cls.charges[:, None, None], cls.prices[hour], [[0], [1]]), -1)
            asked = np.linspace(-1, 1, 81) if policy is None else np.asarray(policy(grid, time=hour))
            after, cost = cls.trade(hour, grid[..., :1], grid[..., 1:2], asked, np)
            q = cost + np.stack([np.interp(after[:, spike], cls.charges, ahead[:, spike]) for spike in (0, 1)], 1)
            plan.insert(0, np.take_along_axis(np.broadcast_to(asked, q.shape), q.argmin(-1)[..., None], -1)[..., 0])
            value = q.min(-1)[:, None]
            ahead = logsumexp(eta * value, (2, 3), chances) / eta if eta else (value * chances).sum((2, 3))
        return np.interp(2.0, cls.charges, ahead[:, 0]), plan


class Fund(Task):
    """Hold dollars in two assets for 26 weeks, after Merton. What a choice changes is a tenth of the noise.

    It observes its wealth, and a signal that tilts the assets' mean returns.
    """

    steps = 26
    actions = spaces.Box(-1e6, 1e6, (2,))
    covariance = np.array([[0.025**2, 0.4 * 0.025 * 0.015], [0.4 * 0.025 * 0.015, 0.015**2]])

    @staticmethod
    def means(signal):
        return np.array([0.002, 0.001]) + np.array([0.001, -0.001]) * signal

    def start(self, key):
        return jnp.array([5e5, 0.0])

    def move(self, key, time, x, held):
        shocks = jax.random.normal(key, (3,))
        gain = held @ (self.means(x[1]) + np.linalg.cholesky(self.covariance) @ shocks[:2])
        return jnp.array([x[0] + gain, jnp.tanh(shocks[2])]), -gain

    @classmethod
    def optimum(cls, eta):
        return lambda obs, key: np.linalg.inv(eta * cls.covariance) @ cls.means(obs[1])
