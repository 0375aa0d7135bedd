"""Small Gym tasks and wrappers, and the means to play one in rcai and in a plain loop."""

import functools
import random

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from host_tasks import Bet

from rcai.tasks.gym.builder import Builder
from rcai.tasks.gym.parameters import Change, path_of
from rcai.tasks.gym.stepper import Stepper
from rcai.usercode.running import Code


def builder_of(task, **env_args):
    """The builder of a class, a function, an instance or a `gym:` id."""
    code = Code(task if isinstance(task, str) else "tasks.py:task")
    code.namespace = {} if isinstance(task, str) else {"task": task}
    return Builder(code, env_args)


def outline_of(task):
    builder = builder_of(task)
    return builder.outline(builder.build()[0])


def changes_of(values):
    return tuple(Change(path_of(name), value) for name, value in values.items())


def stepper_of(task, changes=(), **env_args):
    return Stepper(builder_of(task, **env_args), changes, lambda seed, step: None)


def steps_of(stepper, seed=0, horizon=1000, act=lambda obs: 0):
    """All that an episode returns, from its reset on."""
    found = [stepper.reset(seed, horizon)]
    while not (found[-1].terminated or found[-1].truncated or stepper.time == horizon):
        found.append(stepper.step(np.ravel(act(found[-1].obs)).astype(float)))
    return found


def cost_of(stepper, *arguments, **keywords):
    return sum(now.cost for now in steps_of(stepper, *arguments, **keywords))


class Ticks(gymnasium.Env):
    """Every tick costs 1, and it never ends by itself."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Box(0, 1000, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.ticks = 0
        return np.float32([0]), {}

    def step(self, action):
        self.ticks += 1
        return np.float32([self.ticks]), -1.0, False, False, {}


class Wander(gymnasium.Env):
    """A noisy walk that ends far from home. All its chance follows from reset's seed, in one of several ways."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Box(-50, 50, (1,), np.float64)
    SEEDINGS = ("np_random", "Generator", "RandomState", "Random", "np.random", "random", "space")

    def __init__(self, seeding):
        self.seeding = seeding
        self.shocks = spaces.Box(0, 1, ())

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if self.seeding in ("np.random", "random"):
            module = np.random if self.seeding == "np.random" else random
            module.seed(seed)
            self.draw = module.random
        elif self.seeding == "space":
            self.shocks.seed(seed)
            self.draw = self.shocks.sample
        else:
            own = {"Generator": np.random.default_rng, "RandomState": np.random.RandomState, "Random": random.Random}
            self.draw = (own[self.seeding](seed) if self.seeding in own else self.np_random).random
        self.x = float(self.draw())
        return np.array([self.x]), {}

    def step(self, action):
        self.x += 0.3 * float(action[0]) + 2 * float(self.draw()) - 1
        return np.array([self.x]), -abs(self.x), abs(self.x) > 2.5, False, {"heat": self.x**2}


class Repeat(gymnasium.Wrapper):
    def __init__(self, env, times):
        super().__init__(env)
        self.times = times

    def step(self, action):
        total = 0.0
        for _ in range(self.times):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


class TimeLimit(wrappers.TimeLimit):
    """A user's own class of this name, which charges 100 for running out of time."""

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward - 100 * truncated, terminated, truncated, info


class WarmUp(gymnasium.Wrapper):
    """Its reset takes a step, as Atari's NoopReset does."""

    def reset(self, **keywords):
        self.env.reset(**keywords)
        return self.env.step(np.zeros(1, np.float32))[0], {}


WRAPPERS = {
    "limit": lambda env, n: wrappers.TimeLimit(env, 3 * n),
    "own limit": lambda env, n: TimeLimit(env, 3 * n),
    "repeat": Repeat,
    "skip": lambda env, n: wrappers.MaxAndSkipObservation(env, n + 1),
    "warm up": lambda env, n: WarmUp(env),
    "order": lambda env, n: wrappers.OrderEnforcing(env),
    "clip": lambda env, n: wrappers.ClipAction(env),
    "sticky": lambda env, n: wrappers.StickyAction(env, 0.2 * n),
    "scale": lambda env, n: wrappers.TransformReward(env, lambda reward: n * reward),
    "frames": lambda env, n: wrappers.FrameStackObservation(env, n),
}


def stacked(seeding, stack):
    """A `Wander` within these (wrapper, number), the innermost first."""
    return functools.reduce(lambda env, each: WRAPPERS[each[0]](env, each[1]), stack, Wander(seeding))


def homeward(obs, key=None):
    return np.float32([-0.5 if np.ravel(obs)[-1] > 0 else 0.25])


def plain_loop(env, seed, horizon, act=homeward):
    """A row for each step: the cost, the two end flags, the signal, and the observation."""
    obs, _ = env.reset(seed=seed)
    rows = []
    while len(rows) < horizon and not (rows and any(rows[-1][1:3])):
        obs, reward, terminated, truncated, info = env.step(act(obs))
        rows.append((-reward, terminated, truncated, info.get("heat"), np.ravel(obs).tolist()))
    return rows


def rows_of(found):
    return [
        (now.cost, now.terminated, now.truncated, now.info.get("heat"), now.obs.ravel().tolist()) for now in found[1:]
    ]


class Rented(Ticks):
    """A tick costs the tax, and twice the second fee."""

    def __init__(self):
        self.config = {"fees": [5.0, 1.0], "tax": 0.0}
        self.rent = 2 * self.config["fees"][1]

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, -self.rent - self.config["tax"], *rest


def rented(days=4):
    return wrappers.TimeLimit(Rented(), days)


RENTED = rented()


class Cached(Ticks):
    """A tick costs twice the price, which it computes at its first step and keeps."""

    def __init__(self):
        self.price = 1.0
        self._double = None

    def step(self, action):
        self._double = self._double or 2 * self.price
        obs, _, *rest = super().step(action)
        return obs, -self._double, *rest


class DaysInOrder(Bet):
    """Each episode is the next day. It costs a hundred times the day's number, and the price."""

    def __init__(self):
        self.price = 1.0
        self._day = 0

    def loss(self):
        self._day += 1
        return 100 * self._day + self.price


def dressed():
    env = wrappers.NormalizeReward(Repeat(wrappers.TimeLimit(Ticks(), 10), 2))
    return wrappers.TransformObservation(env, lambda obs: {"ticks": obs, "mission": "wait"}, None)


def first(obs, key):
    return 0
