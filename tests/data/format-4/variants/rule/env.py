import gymnasium
import numpy as np


class Days(gymnasium.Env):
    action_space = gymnasium.spaces.Box(0.0, 1.0, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(1, 21))
        return np.array([self.day]), {"scenario": f"2024-01-{self.day:02}"}

    def step(self, action):
        return np.array([self.day]), float(action[0]) * (self.day - 8), True, False, {}


class Rule:
    def reset(self):
        pass

    def __call__(self, obs, key):
        return np.array([obs[0] > 10], float)
