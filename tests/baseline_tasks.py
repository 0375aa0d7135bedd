"""Tasks that replay days, for Gym and in JAX, and controllers with memory for both."""

import datetime

import gymnasium
import numpy as np

DAYS = 20
STEPS = 4


def prices(year):
    return np.random.default_rng(year).normal(50, 30, (DAYS, STEPS + 1)).astype(np.float32)


class Market(gymnasium.Env):
    """It sells the share of each price that the action says. With `uneven`, day 0 comes three times as often."""

    action_space = gymnasium.spaces.Box(0.0, 1.0, (1,))

    def __init__(self, year=2016, dated=False, uneven=False):
        self._prices, self._first = prices(year), datetime.date(year, 1, 1) if dated else None
        self._days = [0, 0] * uneven + list(range(DAYS))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._day, self._time = int(self.np_random.choice(self._days)), 0
        name = str(self._first + datetime.timedelta(self._day)) if self._first else self._day
        return self._prices[self._day, :1], {"scenario": name}

    def step(self, share):
        earned = float(self._prices[self._day, self._time] * share[0])
        self._time += 1
        return self._prices[self._day, self._time, None], earned, self._time == STEPS, False, {}


def plain_cost(controller, day, year=2016):
    """The cost of one day in a plain loop."""
    return -sum(float(price * np.ravel(controller(price[None], None))[0]) for price in prices(year)[day, :STEPS])


def sell(obs, key):
    return np.ones(1)


class Forgetful:
    """It sells at a price above all earlier ones. It has no `reset`."""

    def __init__(self):
        self.seen = [40.0]

    def __call__(self, obs, key):
        self.seen.append(float(obs[0]))
        return [1.0 if self.seen[-1] >= max(self.seen) else 0.25]


class Record(Forgetful):
    def __init__(self, floor=40.0):
        self.floor = floor

    def reset(self):
        self.seen = [self.floor]


class Leaky(Forgetful):
    def reset(self):
        pass


class Needy(Record):
    def __init__(self, floor):
        self.floor = floor


class Silent:
    def act(self, obs, key):
        return 0.0


record = Record()
