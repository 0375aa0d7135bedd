"""Gym tasks, written in the ways that the field writes them."""

import os
import random
import subprocess
import sys
import warnings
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


class Bet(gymnasium.Env):
    """One step, whose cost a subclass draws."""

    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(seed)
        return np.zeros(1), {}

    def begin(self, seed):
        pass

    def step(self, action):
        return np.zeros(1), -self.loss(), True, False, self.report()

    def loss(self):
        return 0.0

    def report(self):
        return {}


class OwnGenerator(Bet):
    def __init__(self):
        self.dice = np.random.default_rng(7)

    def loss(self):
        return 100.0 * (self.dice.random() < 0.02)


class HiddenGenerator(Bet):
    """Nothing but a running Python generator holds its stream, so rcai cannot seed that."""

    def __init__(self):
        self.losses = (100.0 * (each < 0.02) for each in np.random.default_rng(7).random(10**5))

    def loss(self):
        return next(self.losses)


class Calendar(Bet):
    """It plays 200 days in order, and the last tenth of them is bad."""

    def __init__(self):
        self._day = -1

    def begin(self, seed):
        self._day = (self._day + 1) % 200

    def loss(self):
        return 100.0 * (self._day >= 180)


class ConstantSeed(Bet):
    def begin(self, seed):
        self.dice = np.random.default_rng(3)

    def loss(self):
        return 100.0 * (self.dice.random() < 0.01)


class NeverLost(Bet):
    def loss(self):
        return 100.0 * (self.np_random.random() < 1e-9)


class SeldomReported(Bet):
    def report(self):
        return {"cost": 1.0, "alarm": {"heat.core": 2.0}} if self.np_random.random() < 0.004 else {}


class Capped(Bet):
    def loss(self):
        return min(self.np_random.exponential(), 0.3)


class DatedAtTheEnd(Bet):
    """It names its day, as a date, only with the third and last step."""

    def begin(self, seed):
        self._day, self._time = int(self.np_random.integers(5)), 0

    def step(self, action):
        self._time += 1
        info = (
            {"scenario": np.datetime64("2024-01-01", "ns") + np.timedelta64(self._day, "D")} if self._time == 3 else {}
        )
        return np.zeros(1), -float(self._day), self._time == 3, False, info


class NumberedAtTheEnd(DatedAtTheEnd):
    """Its scenario is −1 until the last step."""

    def step(self, action):
        *returned, info = super().step(action)
        return *returned, {"scenario": self._day if info else -1}


class MaskedLater(Bet):
    """Action 1 is forbidden after 30 of it in a row, which random actions never take."""

    def begin(self, seed):
        self._run = 0

    def step(self, action):
        self._run = (self._run + 1) * action
        return np.zeros(1), 1.0, False, False, {"action_mask": np.array([1, 0])} if self._run >= 30 else {}


class Counted(Bet):
    """Each of its steps adds a byte to a file, and warns."""

    def __init__(self, tally):
        self._file = os.open(tally, os.O_WRONLY | os.O_APPEND)

    def step(self, action):
        os.write(self._file, b".")
        warnings.warn(f"The gauge reads {self.np_random.random()}.", stacklevel=1)
        return self.np_random.random(1), -float(action), False, False, {}


class Lever(gymnasium.Env):
    """Pushing it to where it shows costs nothing. Each push wears it."""

    action_space = spaces.Box(-1.0, 1.0, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._goal = self.np_random.uniform(-0.8, 0.8, 1)
        return self._goal, {}

    def step(self, push):
        miss = float((push - self._goal)[0] ** 2)
        self._goal = self.np_random.uniform(-0.8, 0.8, 1)
        return self._goal, -miss, False, False, {"wear": abs(push[0])}


def first(obs, key):
    return 0
