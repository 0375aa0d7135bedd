"""Reset a Gym task with a seed, step it, and read what it returns."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rcai.errors import InputError
from rcai.simulation.spaces import Box
from rcai.tasks.gym.actions import BoxActions, DiscreteActions
from rcai.tasks.gym.builder import Builder
from rcai.tasks.gym.parameters import Changes, check_held, plain_attributes
from rcai.tasks.gym.returns import Layout, changed_layout, copied, flattened, read_reset, read_step
from rcai.tasks.gym.seeding import Generators, seeded_reset
from rcai.tasks.spaces import actions_of

_FLOAT32 = np.dtype(np.float32)
_FEW = 40
"""Up to so many numbers, Python adds them more quickly than NumPy tests them."""

OnCall = Callable[[int, int], None]
"""It gets the episode's seed and the step, 0 for the reset, before the task's code runs."""


class TimeStep(NamedTuple):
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
    """The words for a step of an episode, in a message."""
    return f"{f'step {step}' if step else 'the reset'} of the episode with seed {seed}"


class Stepper:
    """A task that has been built at some parameters, and plays whole episodes one after another.

    Attributes:
        has_derived: Whether its constructor may have derived anything from the parameters that were changed.
    """

    def __init__(self, builder: Builder, changes: Changes, on_call: OnCall) -> None:
        self._builder = builder
        self._on_call = on_call
        self._changes = changes
        self.stack, self.has_derived = builder.build(changes)
        self._unchecked = builder.in_attributes(changes)  # the first reset must leave these as they are
        self._as_built = plain_attributes(self.stack.layers) if self.has_derived else {}
        with builder.blamed("action_space"):
            self.actions = actions_of(self.stack.acting_layer().action_space)
        self._acting: BoxActions | DiscreteActions = (
            BoxActions(self.stack, self.actions)
            if isinstance(self.actions, Box)
            else DiscreteActions(self.stack, self.actions)
        )
        self._played = self.stack.played[0]
        self._reset = seeded_reset(self.stack.played)
        self.generators = Generators(self.stack.layers)
        self._layout: Layout = []
        # Most observations are a vector of one type and shape, which needs no further checks.
        self._dtype: np.dtype | None = None
        self._shape: tuple[int, ...] = ()

    def set(self, changes: Changes) -> None:
        """Give other values to parameters at which it was built, without building it again."""
        if self.has_derived:
            self._renew_derived(self._changes + changes)
            changes = self._builder.in_attributes(self._changes) + changes  # that build undid the old values
        self._builder.put(self.stack, changes)
        self._unchecked = self._unchecked and self._builder.in_attributes(self._unchecked + changes)

    def _renew_derived(self, changes: Changes) -> None:
        """Take from a newly built task the numbers that its constructor derives, unless episodes have changed them."""
        twin, _ = self._builder.build(changes)
        renewed = plain_attributes(twin.layers)
        self._builder.close(twin)
        for (position, name), value in renewed.items():
            layer = self.stack.layers[position]
            before = self._as_built.get((position, name), math.nan)
            if not np.array_equal(value, before) and np.array_equal(getattr(layer, name, math.nan), before):
                setattr(layer, name, copy.copy(value))
        self._as_built = renewed

    def reset(self, seed: int, horizon: int) -> TimeStep:
        """Start an episode. A `horizon` above the task's own length lifts its time limit."""
        self.seed = seed
        self.time = 0
        self._horizon = horizon
        self._on_call(seed, 0)
        try:
            self._limit = self.stack.lengthen(horizon if horizon > (self._builder.default_length or 0) else 0)
            self.generators.seed(seed)
            returned, info = read_reset(self._reset(int(seed)))
            for change in self._unchecked:
                check_held(self.stack.layers, change)
            self._unchecked = ()
            obs, flat = self._observed(returned)
            self._now = TimeStep(obs, flat, 0.0, False, False, self._acting.mask(obs, info), info)
        except (Exception, SystemExit) as error:
            self._fail(error)
        return self._now

    def step(self, action: np.ndarray) -> TimeStep:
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
        self._now = tuple.__new__(TimeStep, now)  # this takes a third of the time of `TimeStep(*now)`
        return self._now

    def _observed(self, returned: Any) -> tuple[Any, np.ndarray]:
        """The `obs` and `flat` of a `TimeStep`."""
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
            raise InputError(f"{self._builder.name}: at {where}, {error}") from None
        with self._builder.blamed(where):
            raise error
