"""Small tasks on which a learner can end far from the optimum. They served to tune rcai's defaults.

Every `optimum(eta)` is a controller for `rcai.evaluate`. Every `risk(eta, policy)` is the exact ρ_η of a policy, or of
the best one.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from scipy import linalg, stats
from scipy.special import logsumexp


def entropic(values, chances, eta):
    """Over the last axis."""
    return logsumexp(eta * values, -1, chances) / eta if eta else (chances * values).sum(-1)


@struct.dataclass
class Position(environment.EnvState):
    at: jax.Array


class Task(environment.Environment):
    """The whole state is observed. A subclass gives `start`, and `move`, which may also return that the task ends."""

    steps: int
    actions: spaces.Space

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=self.steps)

    def reset_env(self, key, params):
        at = self.start(key)
        return at, Position(time=0, at=at)

    def step_env(self, key, state, action, params):
        at, cost, *ends = self.move(key, state.time, state.at, action)
        return at, Position(time=state.time + 1, at=at), -cost, ends[0] if ends else False, {}

    def action_space(self, params):
        return self.actions


class Linear(Task):
    """x' = Ax + Bu + noise N(0, I), at a cost of x'Qx + u'Ru. It starts uniformly within ± `reach`."""

    def start(self, key):
        return self.reach * jax.random.uniform(key, self.reach.shape, minval=-1)

    def move(self, key, time, x, u):
        shock = self.noise @ jax.random.normal(key, self.noise.shape[1:])
        return self.A @ x + self.B @ u + shock, x @ self.Q @ x + u @ self.R @ u

    @classmethod
    def optimum(cls, eta):
        """Jacobson's recursion. It ignores the bounds on the action, which the best policy rarely meets."""
        value = np.zeros_like(cls.Q)
        gains = []
        for _ in range(cls.steps):
            feared = np.linalg.solve(np.eye(len(value)) - 2 * eta * value @ cls.noise @ cls.noise.T, value)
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
    noise = np.diag([0.1, 0.7])
    reach = np.array([4.0, 1.0])


def _swing_equations(inertias, seconds):
    """The step of angles and speeds, and their response to the power that is put in at each bus."""
    buses = len(inertias)
    one, zero = np.eye(buses), np.zeros((buses, buses))
    ring = 2 * one - np.roll(one, 1, 0) - np.roll(one, -1, 0)
    swing = np.block([-300 * ring - 60 * one, -3 * one, one]) / inertias[:, None]
    step = linalg.expm(seconds * np.block([[zero, one, zero], [swing], [zero, zero, zero]]))
    return step[: 2 * buses, : 2 * buses], step[: 2 * buses, 2 * buses :], ring


class PowerGrid(Linear):
    """Damp twelve generators on a ring, with a battery at every second bus. Each bus's load errs by 30 MW.

    Its 24 states are the angles and the speeds. A step takes 0.1 s.
    """

    steps = 50
    actions = spaces.Box(-150.0, 150.0, (6,))
    A, response, ring = _swing_equations(np.linspace(20, 42, 12), 0.1)
    B = response[:, ::2]
    Q = linalg.block_diag(100 * ring + 20 * np.eye(12), 10 * np.eye(12))
    R = 0.002 * np.eye(6)
    noise = 30 * response
    reach = np.zeros(24)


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


class OnAGrid(Task):
    """A task whose state is one number, so that dynamic programming on `grid` solves it.

    A subclass gives `q(value, action, eta)`, for actions [states, choices] and the next step's `value` on the grid.
    """

    first: float
    grid: np.ndarray
    choices: np.ndarray

    def start(self, key):
        return jnp.array([self.first])

    @classmethod
    def risk(cls, eta, policy=None):
        value = np.zeros(len(cls.grid))
        for time in reversed(range(cls.steps)):
            actions = cls.choices[None] if policy is None else np.asarray(policy(cls.grid[:, None], time=time), float)
            value = cls.q(value, actions.reshape(len(actions), -1), eta).min(1)
        return np.interp(cls.first, cls.grid, value)


class Dam(OnAGrid):
    """Release water for power each week of a year, after Moran (1954). It observes the lake's level.

    A full lake gives more power, but the dam may then fail, which ends the year. The chance is 1 in 1,000 a week at a
    level of 75.
    """

    steps = 52
    actions = spaces.Box(0.0, 25.0, (1,))
    first, grid, choices = 50.0, np.linspace(0, 100, 201), np.linspace(0, 25, 51)
    inflow_chances = stats.nbinom.pmf(np.arange(40), 4, 1 / 3) / stats.nbinom.cdf(39, 4, 1 / 3)
    damage = 2000.0

    @staticmethod
    def released(level, asked, xp):
        """The water that is kept, the week's cost, and the chance of a failure."""
        used = xp.minimum(asked, level)
        earned = used * (5 + 0.05 * (level - used / 2)) * (1 - used / 200)
        return level - used, -earned, 0.001 * xp.exp((level - used - 75) / 10)

    def move(self, key, time, x, action):
        for_inflow, for_failure = jax.random.uniform(key, (2,))
        kept, cost, chance = self.released(x, action, jnp)
        inflow = (for_inflow > np.cumsum(self.inflow_chances[:-1])).sum()
        fails = for_failure < chance[0]
        return jnp.minimum(kept + inflow, 100), cost[0] + self.damage * fails, fails

    @classmethod
    def q(cls, value, action, eta):
        kept, cost, chance = cls.released(cls.grid[:, None], action, np)
        refilled = entropic(np.interp(np.add.outer(cls.grid, range(40)), cls.grid, value), cls.inflow_chances, eta)
        outcomes = np.stack(np.broadcast_arrays(np.interp(kept, cls.grid, refilled), cls.damage), -1)
        return cost + entropic(outcomes, np.stack([1 - chance, chance], -1), eta)


class Overhaul(OnAGrid):
    """Run a machine on, or overhaul it, after Rust (1987). It observes the wear, which makes repairs likelier."""

    steps = 100
    actions = spaces.Discrete(2)
    first, grid, choices = 0.0, np.arange(41.0), np.arange(2)
    wear_chances = np.array([0.4, 0.5, 0.1])

    def move(self, key, time, x, action):
        for_wear, for_repair = jax.random.uniform(key, (2,))
        wear = x * (1 - action)
        cost = 40.0 * action + 0.1 * wear[0] + 60.0 * (for_repair < 0.003 * wear[0])
        return jnp.minimum(wear + (for_wear > np.cumsum(self.wear_chances[:-1])).sum(), 40), cost

    @classmethod
    def q(cls, value, action, eta):
        wear = cls.grid[:, None] * (1 - action)
        repair = entropic(np.array([0.0, 60.0]), np.stack([1 - 0.003 * wear, 0.003 * wear], -1), eta)
        ahead = entropic(np.interp(wear[..., None] + np.arange(3), cls.grid, value), cls.wear_chances, eta)
        return 40 * action + 0.1 * wear + repair + ahead


class Restock(OnAGrid):
    """Order stock at a fixed cost for each order, after Scarf (1960). It observes the stock, or the backlog.

    The best policy jumps, from ordering nothing to ordering a lot.
    """

    steps = 50
    actions = spaces.Box(0.0, 60.0, (1,))
    first, grid, choices = 10.0, np.arange(-40.0, 81.0), np.arange(61.0)
    demand_chances = stats.poisson.pmf(np.arange(25), 8) / stats.poisson.cdf(24, 8)

    @staticmethod
    def week(stock, asked, demand, xp):
        """The next stock, and the week's cost."""
        order = xp.round(asked)
        left = xp.clip(stock + order - demand, -40, 80)
        return left, 40.0 * (order > 0) + xp.maximum(left, -6 * left)

    def move(self, key, time, x, action):
        demand = (jax.random.uniform(key) > np.cumsum(self.demand_chances[:-1])).sum()
        left, cost = self.week(x, action, demand, jnp)
        return left, cost[0]

    @classmethod
    def q(cls, value, action, eta):
        left, cost = cls.week(cls.grid[:, None, None], action[..., None], np.arange(25), np)
        return entropic(cost + np.interp(left, cls.grid, value), cls.demand_chances, eta)


class Backlog(OnAGrid):
    """Order up to 17 units each day, which arrive the next. Up to 12 units of unmet demand wait, at a cost of 7 each.

    It observes the stock. Random orders pile that up, and neighbouring orders differ little in their cost.
    """

    steps = 220
    actions = spaces.Discrete(18)
    first, grid, choices = 12.0, np.arange(-12.0, 81.0), np.arange(18)
    demand_chances = stats.nbinom.pmf(np.arange(31), 12, 2 / 3) / stats.nbinom.cdf(30, 12, 2 / 3)

    @staticmethod
    def day(stock, demand, xp):
        """What is left, and the day's cost."""
        left = xp.maximum(stock - demand, -12)
        return left, xp.maximum(left, -7 * left)

    def move(self, key, time, x, action):
        left, cost = self.day(x, (jax.random.uniform(key) > np.cumsum(self.demand_chances[:-1])).sum(), jnp)
        return left + action, cost[0]

    @classmethod
    def q(cls, value, action, eta):
        left, cost = cls.day(cls.grid[:, None, None], np.arange(31), np)
        return entropic(cost + np.interp(left + action[..., None], cls.grid, value), cls.demand_chances, eta)
