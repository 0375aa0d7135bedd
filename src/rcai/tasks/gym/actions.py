"""Hand an action to a Gym task in its own type, and read which actions it allows at each step."""

import inspect
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from rcai.errors import InputError
from rcai.simulation.spaces import Box, Discrete
from rcai.tasks.gym.wrappers import Stack
from rcai.tasks.spaces import actions_of

_FLAGS = (
    "action_mask",
    "action_masks",
    "get_action_mask",
    "get_action_masks",
    "valid_action_mask",
    "legal_action_mask",
    "legal_actions_mask",
    "actions_mask",
)
"""Under these names a task gives a flag for each action."""
_FLAGS_OR_ACTIONS = tuple(
    f"{verb}{adjective}_{noun}"
    for verb in ("", "get_")
    for adjective in ("legal", "valid", "avail", "available", "allowed", "feasible")
    for noun in ("actions", "moves")
)
"""Under these names some tasks give flags, and others list the actions that they allow."""
_OPPOSITE = ("invalid_action_mask", "illegal_action_mask", "invalid_actions", "illegal_actions", "forbidden_actions")
_ATTRIBUTES = (*_FLAGS, *_FLAGS_OR_ACTIONS, *_OPPOSITE)
_KEYS = frozenset({*_ATTRIBUTES, "mask"})
_WHOLE = (np.int64, int, np.integer)
_CURE = 'Give it as info["action_mask"], with True for each action that is allowed.'


class BoxActions:
    """The actions of a task whose space is a box. If the box shrinks in an episode, actions are clipped to it."""

    def __init__(self, stack: Stack, actions: Box) -> None:
        self._layer = stack.acting_layer()
        self._declared = actions
        self._current = actions
        space = self._layer.action_space
        self._dtype = getattr(space, "dtype", None)
        self._is_whole = hasattr(actions, "whole")
        self._bounds = _bounds(space)

    def typed(self, action: np.ndarray, values: list[float]) -> Any:
        """`action`, whose numbers are `values`, as the space's own `sample` would give it."""
        box = self._current
        if len(values) == 1:
            is_inside = box.low[0] <= values[0] <= box.high[0]
        else:
            is_inside = all(map(operator.le, box.low, values)) and all(map(operator.le, values, box.high))
        if not is_inside:
            # A task may assert that an action lies inside, and rounding to float32 can carry it over a bound.
            inside = np.clip(values, box.low, box.high)
            is_rounding = abs(inside - values) <= 1e-6 * np.abs([box.low, box.high]).max(0)
            action = np.where(is_rounding | (box != self._declared), inside, values)
        if self._is_whole:
            action = action.round()
        action = action.copy() if self._dtype is None or action.dtype is self._dtype else action.astype(self._dtype)
        return action if len(box.shape) == 1 else action.reshape(box.shape)[()]

    def mask(self, obs: Any, info: Mapping[str, Any]) -> None:
        """A box has no mask, but its bounds may have moved."""
        space = self._layer.action_space
        if (bounds := _bounds(space)) != self._bounds:
            now: Any = actions_of(space)
            declared = self._declared
            is_alike = isinstance(now, Box) and now.shape == declared.shape
            if not is_alike or np.less(now.low, declared.low).any() or np.greater(now.high, declared.high).any():
                raise _grown(space)
            self._current = now
            self._bounds = bounds


class DiscreteActions:
    """The actions of a task that chooses among a few. Nothing is assumed of when or where it gives a mask."""

    def __init__(self, stack: Stack, actions: Discrete) -> None:
        self._layer = stack.acting_layer()
        self._actions: Any = actions
        space = self._layer.action_space
        self._dtype = np.dtype(getattr(space, "dtype", None) or int)
        self._shape = actions.shape
        self._counts = _counts(space)
        self._layers = stack.layers
        self._attributes = [vars(layer) for layer in stack.layers if hasattr(layer, "__dict__")]
        self._table = actions.table.reshape(actions.size, -1)
        self._is_list: dict[str, bool] = {}
        self._sizes: list[int] = []
        self._holders: list[tuple[Any, str]] = []

    def typed(self, action: np.ndarray, values: list[float]) -> Any:
        """`action`, whose numbers are `values`, as the space's own `sample` would give it."""
        return action.astype(self._dtype).reshape(self._shape) if self._shape else self._dtype.type(values[0])

    def mask(self, obs: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        """A flag for each row of the actions' table, or None if the task now restricts nothing."""
        if (sizes := list(map(len, self._attributes))) != self._sizes:  # a layer has a new attribute
            self._sizes = sizes
            self._holders = [(each, name) for each in self._layers for name in _ATTRIBUTES if _gives(each, name)]
        mask = None
        if self._holders or not _KEYS.isdisjoint(info) or (type(obs) is dict and not _KEYS.isdisjoint(obs)):
            mask = self._given(obs, info)
        space = self._layer.action_space
        if _counts(space) != self._counts:
            remaining = self._remaining(space)
            return remaining if mask is None else mask & remaining
        return mask

    def _given(self, obs: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        """The first mask among the observation, the layers' `action_masks`, `info`, and their other attributes."""
        found = [(0, name, obs[name]) for name in sorted(_KEYS.intersection(obs))] if type(obs) is dict else []
        found += [(2, name, info[name]) for name in sorted(_KEYS.intersection(info))]
        found += [(1 if name == "action_masks" else 3, name, getattr(layer, name)) for layer, name in self._holders]
        if len(found) > 1:  # a name that can only mean flags comes first
            found.sort(key=lambda each: (each[1] not in _FLAGS, each[0]))
        for _, name, given in found:
            value = given() if callable(given) else given
            if value is not None and (mask := self._read(name, value)) is not None:
                return mask
        return None

    def _read(self, name: str, value: Any) -> np.ndarray | None:
        array = _as_array(value, name not in _FLAGS_OR_ACTIONS)
        if name in _FLAGS:
            mask = self._actions.allowed(array > 0.5) if array.dtype.kind in "biuf" else None
            if mask is None:
                raise InputError(f"{name} has {array.size} flags, for {self._actions.size} actions. {_CURE}")
            return mask
        is_binary = array.dtype.kind in "biuf" and bool(((array == 0) | (array == 1)).all())
        as_flags = self._actions.allowed(array > 0.5) if is_binary else None
        if name == "mask":  # one that does not fit the actions masks something else, such as padding
            return as_flags
        if name in _OPPOSITE:
            if as_flags is None and array.ndim == 0:  # a count of mistakes, or a switch
                return None
            raise InputError(f"{name} seems to be an action mask, but it may mark either kind of action. {_CURE}")
        return self._read_either(name, array, as_flags)

    def _read_either(self, name: str, array: np.ndarray, as_flags: np.ndarray | None) -> np.ndarray | None:
        """Read what may be flags, or a list of the actions that are allowed."""
        if array.ndim == 0:  # a count, or a switch
            return None
        table = self._table
        as_list = None
        if not array.size:
            as_list = np.zeros(len(table), bool)
        elif array.dtype.kind in "iuf" and array.size == len(array) * table.shape[1]:
            matches = (array.reshape(len(array), 1, -1) == table).all(-1)
            if matches.any(1).all() and matches.sum(0).max() == 1:
                as_list = matches.any(0)
        if as_flags is not None and array.dtype.kind == "f":
            as_list = None
        elif as_list is not None and array.tolist() == table.ravel().tolist():  # [0, 1] lists both of two actions
            as_flags = None
        if as_flags is None and as_list is None and len(array) == len(table):  # it says what each action means
            return None
        is_list = as_list is not None
        if is_list == (as_flags is None) and self._is_list.setdefault(name, is_list) == is_list:
            return as_list if is_list else as_flags
        raise InputError(f"{name} seems to be an action mask, but {array.tolist()!r:.60} has no one meaning. {_CURE}")

    def _remaining(self, space: Any) -> np.ndarray:
        """Which of the actions are still in a space that has changed."""
        now: Any = actions_of(space)
        if not isinstance(now, Discrete) or now.shape != self._shape:
            raise _grown(space)
        table = self._table
        within = now.table.reshape(now.size, -1)
        remaining = ((table >= within[0]) & (table <= within[-1])).all(1)
        if remaining.sum() < now.size:
            raise _grown(space)
        return remaining


def _gives(layer: Any, name: str) -> bool:
    """Whether a layer has this attribute, or this method without arguments."""
    if name not in getattr(layer, "__dict__", {}) and not hasattr(type(layer), name):
        return False
    if isinstance(getattr(type(layer), name, None), property) or not callable(method := getattr(layer, name)):
        return True
    if str(getattr(method, "__module__", "")).startswith("highway_env."):  # it only advises, and takes any action
        return False
    parameters = inspect.signature(method).parameters.values()
    return not any(each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)


def _as_array(value: Any, is_flags: bool) -> np.ndarray:
    """Flags may come as Gymnasium's `sample` takes them, with an array for each part of an action. These are joined."""
    if isinstance(value, Mapping):
        value = tuple(np.asarray(value[key]) for key in sorted(value))
    if is_flags and isinstance(value, tuple) and value and all(isinstance(part, np.ndarray) for part in value):
        return np.concatenate(value, axis=None)
    if isinstance(value, set | frozenset):
        value = list(value)
    try:
        return np.asarray(value)
    except ValueError:  # a list whose parts have several lengths
        return np.concatenate(value, axis=None)


def _bounds(space: Any) -> tuple[bytes, bytes]:
    try:
        return space.low.tobytes(), space.high.tobytes()
    except AttributeError:  # the bounds are no arrays, or the space is no longer a box
        return np.ravel(getattr(space, "low", ())).tobytes(), np.ravel(getattr(space, "high", ())).tobytes()


def _counts(space: Any) -> tuple[Any, Any]:
    counts = getattr(space, "n", None)
    start = getattr(space, "start", 0)
    if isinstance(counts, _WHOLE):
        return counts, start
    return np.asarray(getattr(space, "nvec", counts)).tolist(), np.asarray(start).tolist()


def _grown(space: Any) -> InputError:
    return InputError(
        f"action_space has become {space!r:.80}, which has actions that it lacked when the task was built. "
        "Agents could never take them. Have the constructor declare every action, and mask those that are not allowed."
    )
