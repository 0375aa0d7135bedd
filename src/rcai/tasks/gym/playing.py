"""One copy of a Gym task: reset it with a seed, step it, and read what it returns."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rcai.errors import InputError
from rcai.simulation.spaces import Box
from rcai.tasks.gym.acting import BoxActions, DiscreteActions
from rcai.tasks.gym.making import Change, Maker, Outline
from rcai.tasks.gym.parameters import Path, plain_attributes
from rcai.tasks.gym.reading import Layout, changed_layout, copied, flattened, number_in, read_reset, read_step
from rcai.tasks.gym.seeding import Generators, seeded_reset
from rcai.tasks.spaces import actions_of

__all__ = ["Copy", "Moment", "OnCall", "number_in", "place"]

_FLOAT32 = np.dtype(np.float32)
_FEW = 40
"""Up to so many numbers, Python adds them more quickly than NumPy tests them."""

OnCall = Callable[[int, int], None]
"""It gets the episode's seed and the step, 0 for the reset, before the task's code runs."""


class Moment(NamedTuple):
    """What a reset or a step gave."""

    obs: Any
    """NumPy values at the task's own precision, in any dictionaries and tuples. A dictionary may hold text too."""
    flat: np.ndarray
    """The numbers of `obs` as float32, with each dictionary's keys in sorted order."""
    cost: float
    terminated: bool
    truncated: bool
    mask: np.ndarray | None
    """Which actions are allowed next. It is None if all are."""
    info: Mapping[str, Any]


def place(seed: int, step: int) -> str:
    return f"{f'step {step}' if step else 'the reset'} of the episode with seed {seed}"


class Copy:
    """A task that plays whole episodes, one after another, at the parameters that it `suits`."""

    def __init__(self, maker: Maker, defaults: Outline, changes: tuple[Change, ...], on_call: OnCall) -> None:
        self._maker = maker
        self._defaults = defaults
        self._on_call = on_call
        self.env = maker.build(changes)
        self._built = maker.built(self.env)
        self._stack = self._built.stack
        self._changes = {change.path: change for change in changes}
        self._as_built = plain_attributes(self._stack.layers) if any(change.drawn for change in changes) else {}
        with maker.blamed("action_space"):
            self.actions = actions_of(self._stack.acting_layer().action_space)
        self._acting: BoxActions | DiscreteActions = (
            BoxActions(self._stack, self.actions)
            if isinstance(self.actions, Box)
            else DiscreteActions(self._stack, self.actions)
        )
        self._played = self._stack.played[0]
        self._reset = seeded_reset(self._stack.played)
        self._generators = Generators(self._stack.layers)
        self._layout: Layout = []
        # Most observations are a vector of one type and shape, which needs no further checks.
        self._dtype: np.dtype | None = None
        self._shape: tuple[int, ...] = ()

    def suits(self, changes: tuple[Change, ...]) -> bool:
        """Whether it can play at these changes. If not, another copy must be built."""
        return self._needs(changes) == self._needs(self._changes.values())

    def _needs(self, changes: Iterable[Change]) -> dict[Path, float | None]:
        adjustable = self._built.adjustable
        return {each.path: None if each.drawn and each.path in adjustable else each.value for each in changes}

    def set(self, changes: tuple[Change, ...]) -> None:
        """Change attributes in place, as in the middle of an episode. A value that is already set is left alone."""
        new = [change for change in changes if change != self._changes.get(change.path)]
        if new:
            self._changes |= {change.path: change for change in new}
            if any(change.path not in self._built.adjustable for change in new):
                self._renew_derived()
        self._maker.put(self._built, new)

    def _renew_derived(self) -> None:
        """Take from a newly built task the numbers that its constructor derives, unless episodes have changed them."""
        twin = self._maker.build(self._changes.values())
        renewed = plain_attributes(self._maker.built(twin).stack.layers)
        self._maker.close(twin)
        for (position, name), value in renewed.items():
            layer = self._stack.layers[position]
            before = self._as_built.get((position, name), math.nan)
            if not np.array_equal(value, before) and np.array_equal(getattr(layer, name, math.nan), before):
                setattr(layer, name, copy.copy(value))
        self._as_built = renewed

    def close(self) -> None:
        self._maker.close(self.env)

    def reset(self, seed: int, horizon: int, changes: tuple[Change, ...]) -> Moment:
        """Start an episode. A `horizon` above the task's own length lifts its time limit."""
        self.seed = seed
        self.time = 0
        self._horizon = horizon
        self._on_call(seed, 0)
        try:
            self.set(changes)
            self._limit = self._stack.lengthen(horizon if horizon > (self._defaults.length or 0) else 0)
            self._generators.seed(seed)
            returned, info = read_reset(self._reset(int(seed)))
            obs, flat = self._observed(returned)
            self._now = Moment(obs, flat, 0.0, False, False, self._acting.mask(obs, info), info)
        except (Exception, SystemExit) as error:
            self._fail(error)
        return self._now

    def step(self, action: np.ndarray) -> Moment:
        """Take a flat `action`. The cost is NaN, and the last, if it, the reward or the observation is not finite."""
        self.time = time = self.time + 1
        values = action.tolist()
        if not math.isfinite(sum(values)):  # the agent has diverged, and that must not stop the others
            return self._now._replace(cost=math.nan, truncated=True)
        self._on_call(self.seed, time)
        try:
            obs, reward, terminated, truncated, info = read_step(self._played.step(self._acting.typed(action, values)))
            obs, flat = self._now[:2] if obs is None and terminated else self._observed(obs)
            is_finite = math.isfinite(sum(flat.tolist())) if len(flat) <= _FEW else np.isfinite(flat).all()
            if math.isfinite(reward) and (is_finite or time >= self._horizon):
                mask = None if terminated else self._acting.mask(obs, info)
                now = (obs, flat, -reward, terminated, truncated or time >= self._limit, mask, info)
            else:
                now = (obs, flat, math.nan, terminated, True, None, info)
        except (Exception, SystemExit) as error:
            self._fail(error)
        self._now = tuple.__new__(Moment, now)  # this takes a third of the time of `Moment(*now)`
        return self._now

    def drawn_from(self) -> bytes:
        """A digest of the states of the generators that the last episode drew from. It is empty if there are none.

        Under the same actions it is equal for two seeds if the task seeds its generators with a constant. It knows
        nothing of a generator that the task makes and does not keep, or of a task that computes with the seed itself.
        """
        return self._generators.drawn_from()

    def _observed(self, returned: Any) -> tuple[Any, np.ndarray]:
        """The `obs` and `flat` of a `Moment`."""
        if type(returned) is np.ndarray and returned.dtype is self._dtype and returned.shape == self._shape:
            return returned.copy(), returned.copy() if returned.dtype is _FLOAT32 else returned.astype(_FLOAT32)
        obs = copied(returned)
        flat, layout = flattened(obs)
        if layout != self._layout:
            if self._layout:
                raise changed_layout(self._layout, layout)
            self._layout = layout
            if type(obs) is np.ndarray and obs.ndim == 1:
                self._dtype = obs.dtype
                self._shape = obs.shape
        return obs, flat

    def _fail(self, error: BaseException) -> NoReturn:
        where = place(self.seed, self.time)
        if isinstance(error, InputError):
            raise InputError(f"{self._maker.name}: at {where}, {error}") from None
        with self._maker.blamed(where):
            raise error
