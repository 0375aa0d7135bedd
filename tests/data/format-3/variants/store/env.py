from pathlib import Path

import gymnasium
import numpy as np


class Store(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(4)
    observation_space = gymnasium.spaces.Box(0, 30, (1,))

    def __init__(self, demand="low.txt"):
        self.demand = float(Path(demand).read_text())

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = 0
        return np.float32([self.stock]), {}

    def step(self, order):
        sold = min(self.stock + order, self.np_random.poisson(self.demand))
        self.stock += order - sold
        return np.float32([self.stock]), 3.0 * sold - 2 * order, False, False, {"cost": float(self.stock)}
