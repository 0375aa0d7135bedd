"""One copy of a host task: reset it with a seed, step it, and read what it returns."""

import ctypes
import inspect
import math
import operator
import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rcai.adapters.host.making import Change, Maker, Outline, changed, layers, set_length
from rcai.adapters.spaces import actions_of
from rcai.envs.spaces import Box, Discrete
from rcai.errors import InputError

MASK = "action_mask"
_OLD_LIMIT = "TimeLimit.truncated"
_SCALARS = (float, int, np.floating, np.integer, np.bool_)
_MAPPINGS = (dict, Mapping)  # the first is the quicker test
_TWISTER_BYTES = 4 * 625
"""The state of NumPy's global generator is 624 words and a position."""

OnCall = Callable[[int, int], None]
"""Gets the episode's seed and the step, 0 for the reset, before the task's code runs."""


class Moment(NamedTuple):
    """What a reset or a step gave."""

    obs: Any
    """Arrays, in any dictionaries and tuples."""
    flat: np.ndarray
    cost: float
    terminated: bool
    truncated: bool
    mask: np.ndarray | None
    info: Mapping[str, Any]


def place(seed: int, step: int) -> str:
    return f"{f'step {step}' if step else 'the reset'} of the episode with seed {seed}"


class Generators:
    """One episode's own state of the global `np.random` and `random`, so that episodes may take turns."""

    def __init__(self, seed: int) -> None:
        np.random.seed(seed)
        random.seed(seed)
        self._keep_numpy()
        self._python = random.getstate()

    def _keep_numpy(self) -> None:
        state: Any = np.random.get_state()
        self._numpy: Any = state[0], state[1].tolist(), *state[2:]

    def during(self, function: Callable[..., Moment], *arguments: Any) -> Moment:
        np.random.set_state(self._numpy)
        random.setstate(self._python)
        # Copying NumPy's state out costs as much as a simple step, so first look whether it has moved.
        address = np.random.get_bit_generator().ctypes.state_address  # type: ignore[attr-defined]
        before = ctypes.string_at(address, _TWISTER_BYTES)
        result = function(*arguments)
        holds_a_normal = self._numpy[3]
        if holds_a_normal or ctypes.string_at(address, _TWISTER_BYTES) != before:
            self._keep_numpy()
        self._python = random.getstate()
        return result


class Copy:
    """It serves any number of episodes in turn, at those parameters for which it `suits`."""

    def __init__(self, maker: Maker, defaults: Outline, changes: tuple[Change, ...], on_call: OnCall) -> None:
        self._maker = maker
        self._defaults = defaults
        self._on_call = on_call
        self._made_for = self._needs(changes)
        self.env = maker.build(changed(defaults.arguments, changes))
        self._layers = layers(self.env)
        self.set(changes)
        with maker.blamed("action_space"):
            self.actions = actions_of(self.env.action_space)
        self._dtype = getattr(self.env.action_space, "dtype", None) or (
            np.float32 if isinstance(self.actions, Box) else int
        )
        self._mask_method = next(
            (each.action_masks for each in self._layers if hasattr(type(each), "action_masks")), None
        )
        accepted = [inspect.signature(layer.reset).parameters for layer in self._layers]
        passes_on = [any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in each.values()) for each in accepted]
        self._takes_seed = all(passes_on)
        self._names_seed = self._takes_seed and "seed" in accepted[-1]

    def _needs(self, changes: tuple[Change, ...]) -> set[Any]:
        return {each if each.name in self._defaults.arguments else each.name for each in changes}

    def suits(self, changes: tuple[Change, ...]) -> bool:
        return self._needs(changes) == self._made_for

    def set(self, changes: tuple[Change, ...]) -> None:
        for name, value in changed(self._defaults.attributes, changes).items():
            setattr(self._layers[-1], name, value)

    def close(self) -> None:
        for name in self._made_for & self._defaults.attributes.keys():  # a task that came built is used again
            setattr(self._layers[-1], name, self._defaults.attributes[name])
        self._maker.close(self.env)

    def reset(self, seed: int, horizon: int, changes: tuple[Change, ...]) -> Moment:
        self.seed = seed
        self.time = 0
        self._horizon = horizon
        self._generators = Generators(seed)
        self.set(changes)
        set_length(self.env, horizon)
        return self._call(self._reset, seed)

    def step(self, action: np.ndarray) -> Moment:
        """The episode ends with a cost of NaN if the action, the reward or the observation is not finite."""
        self.time += 1
        if not math.isfinite(sum(action.tolist())):  # of an agent that has diverged, which must not stop the others
            return self._now._replace(cost=math.nan, truncated=True)
        return self._call(self._step, action)

    def _call(self, function: Callable[[Any], Moment], argument: Any) -> Moment:
        self._on_call(self.seed, self.time)
        try:
            self._now = self._generators.during(function, argument)
        except InputError as error:
            raise InputError(f"{self._maker.name}: at {place(self.seed, self.time)}, {error}") from None
        except (Exception, SystemExit):
            with self._maker.blamed(place(self.seed, self.time)):
                raise
        return self._now

    def _reset(self, seed: int) -> Moment:
        self._seed_the_rest(seed)
        returned = self.env.reset(seed=seed) if self._takes_seed else self.env.reset()
        has_info = isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping)
        obs, info = returned if has_info else (returned, {})
        obs = _arrays(obs)
        return Moment(obs, _flat(obs), 0.0, False, False, self._mask(obs, info), info)

    def _seed_the_rest(self, seed: int) -> None:
        """Many tasks draw their start from a space. An old one takes its seed by a method, or not at all."""
        inner = self._layers[-1]
        for offset, name in enumerate(("observation_space", "action_space"), 1):
            if callable(method := getattr(getattr(inner, name, None), "seed", None)):
                method(seed + offset)
        if self._names_seed:
            return
        if callable(getattr(inner, "seed", None)):
            inner.seed(seed)
        elif isinstance(getattr(type(inner), "np_random", None), property):
            inner.np_random = np.random.default_rng(seed)

    def _step(self, action: np.ndarray) -> Moment:
        obs, reward, terminated, truncated, info = _by_meaning(self.env.step(self._typed(action)))
        obs = self._now.obs if obs is None and terminated else _arrays(obs)
        flat = _flat(obs)
        if flat.size != self._now.flat.size:
            raise InputError(f"the observation has {flat.size} numbers, and had {self._now.flat.size} before.")
        if not (math.isfinite(reward) and (self.time >= self._horizon or np.isfinite(flat).all())):
            return Moment(obs, flat, math.nan, terminated, True, None, info)
        return Moment(obs, flat, -reward, terminated, truncated, None if terminated else self._mask(obs, info), info)

    def _typed(self, action: np.ndarray) -> Any:
        """As the space's own `sample` would give it. A task may assert that it lies inside, to the last bit."""
        box = self.actions
        if isinstance(box, Box):
            values = action.tolist()
            if any(map(operator.lt, values, box.low)) or any(map(operator.gt, values, box.high)):
                inside = np.clip(values, box.low, box.high)
                action = np.where(abs(inside - values) <= 1e-6 * np.abs([box.low, box.high]).max(0), inside, values)
        return action.astype(self._dtype).reshape(box.shape)[()]

    def _mask(self, obs: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        actions: Any = self.actions
        if not isinstance(self.actions, Discrete):
            return None
        if isinstance(obs, dict) and MASK in obs:
            given = obs[MASK]
        elif (given := self._mask_method() if self._mask_method else info.get(MASK)) is None:
            return None
        flags = _arrays(given)
        allowed = actions.allowed((flags if isinstance(flags, np.ndarray) else _flat(flags)) > 0.5)
        if allowed is None:
            raise InputError(f"the action mask has {_flat(flags).size} flags, for {self.actions.size} actions.")
        return allowed


def _by_meaning(values: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    """(obs, reward, terminated, truncated, info), from a step of four, five or six values."""
    if not isinstance(values, tuple | list) or len(values) not in (4, 5, 6):
        raise InputError(
            "step must return (obs, reward, terminated, truncated, info), (obs, reward, done, info), "
            "or (obs, reward, cost, terminated, truncated, info)."
        )
    obs, reward, *flags, info = values
    if not isinstance(info := {} if info is None else info, _MAPPINGS):
        raise InputError(f"step's last value must be the dictionary info, not a {type(info).__name__}.")
    if len(flags) == 3:
        info = {**info, "cost": _one_number("cost", flags.pop(0))}
    elif len(flags) == 2 and isinstance(flags[0], float | np.floating) and isinstance(flags[1], bool | np.bool_):
        raise InputError('terminated is a float, so it may be a cost. Return a boolean, and a cost as info["cost"].')
    ends = [_one_number("an end flag", flag) for flag in flags]
    if not set(ends) <= {0, 1}:
        raise InputError(f"an end flag must be true or false, not {max(ends, key=lambda end: end not in (0, 1)):g}.")
    if len(ends) == 1:
        at_limit = bool(ends[0] and info.get(_OLD_LIMIT))
        ends = [ends[0] and not at_limit, at_limit]
    return obs, _one_number("reward", reward), bool(ends[0]), bool(ends[1]), info


def number_in(value: Any) -> float | None:
    """None for anything but a single number."""
    if isinstance(value, _SCALARS):
        return float(value)
    is_single = hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1
    return float(item) if is_single and isinstance(item := value.item(), int | float) else None


def _one_number(name: str, value: Any) -> float:
    if isinstance(value, _SCALARS):
        return float(value)
    number = number_in(value[0] if isinstance(value, list | tuple) and len(value) == 1 else value)
    if number is None:
        raise InputError(
            f"step must return one number as {name}, not {value!r:.60}. rcai runs one agent with one reward."
        )
    return number


def _arrays(obs: Any) -> Any:
    """A copy, since a task may go on to change what it has returned."""
    if type(obs) is np.ndarray and obs.dtype.kind == "f":
        return obs.copy()
    if isinstance(obs, Mapping):
        return {key: _arrays(obs[key]) for key in sorted(obs)}
    if isinstance(obs, tuple) or (isinstance(obs, list) and not all(map(np.isscalar, obs))):
        return tuple(map(_arrays, obs))
    if (array := np.array(obs)).dtype.kind not in "biuf":
        raise InputError(f"an observation must hold numbers, not {obs!r:.60}.")
    return array


def _flat(obs: Any) -> np.ndarray:
    if isinstance(obs, np.ndarray):
        return obs.astype(np.float32).ravel()
    return np.concatenate([_flat(part) for part in (obs.values() if isinstance(obs, dict) else obs)])
