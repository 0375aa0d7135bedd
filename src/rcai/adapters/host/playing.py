"""One copy of a Gym task: reset it with a seed, step it, and read what it returns."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rcai.adapters.host.acting import BoxActions, DiscreteActions
from rcai.adapters.host.making import Change, Maker, Outline, changed
from rcai.adapters.host.reading import Layout, changed_layout, copied, flattened, number_in, read_reset, read_step
from rcai.adapters.host.seeding import Generators, seeded_reset
from rcai.adapters.host.wrappers import hands_seed_on
from rcai.adapters.spaces import actions_of
from rcai.envs.spaces import Box
from rcai.errors import InputError

__all__ = ["Copy", "Moment", "OnCall", "number_in", "place"]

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
        self._made_for = self._needs(changes)
        self.env = maker.build(changed(defaults.arguments, changes))
        self._stack = maker.stack_of(self.env)
        self._layers = self._stack.layers
        self.set(changes)
        with maker.blamed("action_space"):
            self.actions = actions_of(self._stack.acting_layer().action_space)
        self._acting: BoxActions | DiscreteActions = (
            BoxActions(self._stack, self.actions)
            if isinstance(self.actions, Box)
            else DiscreteActions(self._stack, self.actions)
        )
        self._played = self._stack.played[0]
        self._reset = seeded_reset(self._stack.played, hands_seed_on)
        self._generators = Generators(self._stack.layers)
        self._layout: Layout = []
        self._usual_shape: tuple[int, ...] | None = None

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
        if type(returned) is np.ndarray and returned.shape == self._usual_shape and returned.dtype.kind in "fiub":
            return returned.copy(), returned.astype(np.float32).ravel()
        obs = copied(returned)
        flat, layout = flattened(obs)
        if layout != self._layout:
            if self._layout:
                raise changed_layout(self._layout, layout)
            self._layout = layout
            self._usual_shape = obs.shape if type(obs) is np.ndarray else None
        return obs, flat

    def _fail(self, error: BaseException) -> NoReturn:
        where = place(self.seed, self.time)
        if isinstance(error, InputError):
            raise InputError(f"{self._maker.name}: at {where}, {error}") from None
        with self._maker.blamed(where):
            raise error
