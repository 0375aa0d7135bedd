"""A site needs 1 MW all day, and can store 3 MWh. An episode is one day of a file of hourly prices."""

import gymnasium
import numpy as np
import pandas as pd

CAPACITY, FIRST_CHARGE = 3, 2
INCOME, WEAR, WORTH_AT_NIGHT = 46, 7, 45


class Battery(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)
    observation_names = ("charge (MWh)", "price ($/MWh)")
    action_names = ("power (MW)",)

    def __init__(self, prices="prices-2024.csv"):
        table = pd.read_csv(prices)
        self.dates = table.date.unique()
        self.prices = table.price.to_numpy().reshape(-1, 24)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._day = int(self.np_random.integers(len(self.prices)))
        self._hour, self._charge = 0, FIRST_CHARGE
        return self._observe(), {}

    def step(self, power):
        stored = min(max(int(power), -self._charge), CAPACITY - self._charge)
        profit = INCOME - (1 + stored) * self.prices[self._day, self._hour] - WEAR * abs(stored)
        self._charge += stored
        self._hour += 1
        is_over = self._hour == 24
        if is_over:
            profit += WORTH_AT_NIGHT * (self._charge - FIRST_CHARGE)
        return self._observe(), profit, is_over, False, {"scenario": self.dates[self._day]}

    def _observe(self):
        return np.array([self._charge, self.prices[self._day, self._hour % 24]], np.float32)


def rule(obs, key):
    """Charge while power is cheap, and discharge while it is dear."""
    _, price = obs
    return 1 if price < 30 else -1 if price > 70 else 0
