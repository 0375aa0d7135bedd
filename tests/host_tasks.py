"""Tasks for the host, written in the ways that the field writes them."""

import os
import random
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """It draws from all three generators, and ends by chance or by its own clock."""

    action_space = spaces.Box(-1.0, 1.0, (1,))
    action_names = ("push",)

    def __init__(self, noise=0.5, fails=None):
        self.spread = 2 * noise
        self.drift = 0.1
        self.reach = self.drift * 30
        self.unused = 3
        self.fails = fails

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.normal() + np.random.normal(), 0
        return self.seen(), {"scenario": seed}

    def seen(self):
        return {"x": np.array([self.x], np.float32), "t": self.t}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        if self.fails == "raise" and self.t == 3 and action[0] == -0.5:  # no trial with random actions meets it
            raise ZeroDivisionError("no power flow")
        if self.fails == "exit" and self.t == 3:
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)", "left by a walk"])
            os._exit(7)
        noise = np.random.normal() + random.random() + self.np_random.uniform()
        self.x += float(action[0]) + self.drift + self.spread * (noise - 1)
        return self.seen(), -abs(self.x), abs(self.x) > self.reach, self.t == 6, {"heat": {"core": self.t}}


class SafeWalk(Walk):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward, float(self.x > 0), *rest


class OldWalk:
    """As for the old Gym: four values, a method `seed`, and a reset that gives the observation alone."""

    action_space = Walk.action_space

    def __init__(self):
        self.walk = Walk()

    def seed(self, seed):
        self.next_seed = seed

    def reset(self):
        return self.walk.reset(self.next_seed)[0]

    def step(self, action):
        obs, reward, terminated, truncated, info = self.walk.step(action)
        info |= {"scenario": self.next_seed, "TimeLimit.truncated": truncated and not terminated}
        return obs, reward, terminated or truncated, info


class Drifting(Walk):
    """Each episode starts where the last one ended."""

    x = 0.0

    def reset(self, seed=None, options=None):
        last = self.x
        super().reset(seed)
        self.x += last / 10
        return self.seen(), {}


class Shared(Walk):
    """All its copies have one position."""

    x = property(lambda self: Shared.position, lambda self, value: setattr(Shared, "position", value))


class Priced(Walk):
    """It opens its file only at a reset."""

    def reset(self, seed=None, options=None):
        self.reach = float((Path(__file__).parent / "reach.txt").read_text())
        return super().reset(seed)


class Shelf(gymnasium.Env):
    """Two units to sell at 1 each, in three steps. It trusts its caller to obey the mask."""

    action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.stock, self.t = 2, 0
        return [0.0], {"action_mask": np.ones(3)}

    def step(self, sold):
        self.stock -= sold
        self.t += 1
        return [0.0], sold, self.t == 3, False, {"action_mask": np.arange(3) <= self.stock}


def limited():
    return gymnasium.wrappers.TimeLimit(Walk(), 4)


def steer(obs, key):
    return np.array([-0.5 if obs["x"][0] > 0 else 0.25 * (obs["t"] % 2)])
