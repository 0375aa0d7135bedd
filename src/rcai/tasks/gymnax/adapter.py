"""A gymnax environment as an `Environment`, whichever version of gymnax's API it was written for.

A wrapper, or an overridden `step`, ends up calling gymnax's own `step`. That restarts a finished episode, which hides
its last observation and costs a reset at every step. In gymnax 0.0.x it also returned five values where it now returns
six. So `rebased` slips `Current` or `Legacy` under a copy of the user's environment, to take that method's place.
"""

import dataclasses
import inspect
import types
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from gymnax.environments.classic_control.cartpole import CartPole
from gymnax.environments.environment import Environment as GymnaxEnvironment
from gymnax.environments.environment import EnvParams

from rcai.errors import InputError
from rcai.simulation.observations import Declared
from rcai.simulation.parameters import with_members
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Actions
from rcai.simulation.task import HORIZON
from rcai.tasks.gymnax.reading import NOT_RESTARTED, read_step
from rcai.tasks.spaces import actions_of, declared_categories, is_whole_box

_FORMS = {
    "step_env": "(obs, state, reward, terminated, info)",
    "step": "(obs, state, reward, terminated, truncated, info), or (obs, state, reward, done, info)",
}


class Gymnax(Environment):
    """The adapter of a gymnax environment.

    If that is plain, it calls `reset_env` and `step_env`, and so skips gymnax's restart. Of a wrapper, or a class that
    overrides `reset` or `step`, it calls those two.

    Args:
        env: The environment.
        params: Any params that came with it, which take the place of its defaults.
        is_legacy: Whether it expects the `step` of gymnax 0.0.x.
        as_arrays: Whether whole numbers reach it as JAX arrays, as under `jit`. Otherwise they may set shapes.
    """

    def __init__(self, env: Any, params: Any = None, is_legacy: bool = False, as_arrays: bool = False) -> None:
        base = Legacy if is_legacy else Current
        self.inner = rebased(env, base)
        self._for_training = rebased(env, base, training=True)
        self._params = params
        self._as_arrays = as_arrays
        self._is_cartpole = any(isinstance(layer, CartPole) for layer in layers(env))
        self.replaces_time_limit = has_plain_step(env)
        self._reset, self._step = ("reset_env", "step_env") if self.replaces_time_limit else ("reset", "step")
        self.has_training_reset = hasattr(env, "reset_for_training")
        self.own_length = length if isinstance(length := getattr(env, HORIZON, None), int) else None

    @cached_property
    def default_params(self) -> Any:
        return self.inner.default_params if self._params is None else self._params

    @property
    def states_length(self) -> bool:  # type: ignore[override]
        """The limit of one step that a params class inherits from gymnax's does not count."""
        params = self.default_params
        field = getattr(params, "__dataclass_fields__", {}).get(HORIZON)
        inherited = field is EnvParams.__dataclass_fields__[HORIZON] and getattr(params, HORIZON) == field.default
        return isinstance(getattr(params, HORIZON, None), int | float | np.generic | jax.Array) and not inherited

    def reset(self, key: jax.Array, params: Any, training: bool) -> tuple[Any, Any]:
        returned = getattr(self._for_training if training else self.inner, self._reset)(key, self._given(params))
        return _values(returned, (2,), f"{self._reset} must return two values: (obs, state).")

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        action = action if self._whole_type is None else action.astype(self._whole_type)
        returned = getattr(self.inner, self._step)(key, state, action, self._given(params))
        step = read_step(*_values(returned, (5, 6), f"{self._step} must return {_FORMS[self._step]}."))
        if not (self.replaces_time_limit and step.reading and "done" in step.reading.order):
            return step
        has_own_limit = type(self.inner).is_truncated is not GymnaxEnvironment.is_truncated
        truncated = has_own_limit and self.inner.is_truncated(step.state, self._given(params))
        done = returned[2 + step.reading.order.index("done")]
        return step._replace(obs=returned[0], terminated=done, truncated=truncated)

    def _given(self, params: Any) -> Any:
        """`params` as the task would meet them under gymnax."""
        if self._is_cartpole:
            params = _consistent_cartpole(params, self.default_params)
        if self._as_arrays:
            return jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, int | float | np.ndarray) else x, params)
        if any(isinstance(leaf, bool) for leaf in jax.tree.leaves(params)):  # Python's ~True is −2, and so true
            return jax.tree.map(lambda x: np.bool_(x) if isinstance(x, bool) else x, params)
        return params

    @cached_property
    def _whole_type(self) -> Any:
        with jax.ensure_compile_time_eval():
            space = self._space("action_space", self.default_params)
        return jax.dtypes.canonicalize_dtype(space.dtype) if is_whole_box(space) else None

    def _space(self, name: str, params: Any) -> Any:
        method = getattr(self.inner, name)
        if not callable(method):
            return method
        return method(params) if inspect.signature(method).parameters else method()

    def actions(self, params: Any) -> Actions:
        return actions_of(self._space("action_space", params))

    def call_mask_method(self, name: str, obs: Any, state: Any, params: Any) -> Any:
        """The method may take (state, params), or fewer, or `obs` and `params` by name."""
        if (method := getattr(self.inner, name, None)) is None:
            return None
        named = {"obs": obs, "params": self._given(params)}
        usual = zip(inspect.signature(method).parameters, (state, named["params"]), strict=False)
        return method(*(named.get(argument, value) for argument, value in usual))

    def clip(self, action: Any, params: Any) -> Any:
        space = self._space("action_space", params)
        bounds = (space.low, space.high) if self._whole_type is None else (jnp.ceil(space.low), jnp.floor(space.high))
        return jnp.clip(action, *bounds).astype(action.dtype)

    def names(self, params: Any) -> tuple[Any, Any]:
        return getattr(self.inner, "observation_names", None), getattr(self.inner, "action_names", None)

    def _observations(self, params: Any) -> Any:
        """The observation space. It is None for a task that declares none, which gymnax runs all the same."""
        try:
            return self._space("observation_space", params) if hasattr(self.inner, "observation_space") else None
        except NotImplementedError:
            return None

    def declared_shape(self, params: Any) -> Any:
        space = self._observations(params)
        return space.shape if isinstance(space, spaces.Box) else None

    def categories(self, params: Any) -> tuple[Declared, ...]:
        return declared_categories(self._observations(params))


def _values(result: Any, counts: tuple[int, ...], refusal: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) not in counts:
        raise InputError(refusal)
    return tuple(result)


def _consistent_cartpole(params: Any, defaults: Any) -> Any:
    """Derive the two parameters that gymnax leaves to its user. One that the user has changed stays as it is."""
    derived = {"total_mass": (jnp.add, "masscart", "masspole"), "polemass_length": (jnp.multiply, "masspole", "length")}
    if not dataclasses.is_dataclass(params) or not all(hasattr(params, name) for name in (*derived, "masscart")):
        return params

    def is_default(name: str) -> jax.Array:
        return jnp.float32(getattr(params, name)) == jnp.float32(getattr(defaults, name))

    fields = {}
    for name, (combine, first, second) in derived.items():
        is_stale = is_default(name) & ~(is_default(first) & is_default(second))
        fresh = combine(getattr(params, first), getattr(params, second))
        fields[name] = jnp.where(is_stale, fresh, getattr(params, name))
    return with_members(params, fields)


class Current(GymnaxEnvironment):
    """A base class whose `step` is that of gymnax 1.x, without the restart."""

    def step(self, key: Any, state: Any, action: Any, params: Any = None) -> tuple[Any, ...]:
        params = self.default_params if params is None else params
        obs, state, reward, terminated, info = self.step_env(key, state, action, params)
        terminated = jnp.asarray(terminated, bool)  # as the fourth of six values, a float would be a cost
        has_own_limit = type(self).is_truncated is not GymnaxEnvironment.is_truncated
        has_limit = has_own_limit or (hasattr(state, "time") and hasattr(params, HORIZON))
        truncated = self.is_truncated(state, params) if has_limit else jnp.array(False)
        more = {"terminated": terminated, "truncated": truncated, "final_observation": obs, NOT_RESTARTED: True}
        return obs, state, reward, terminated, truncated, {**info, **more}

    def is_terminated(self, state: Any, params: Any) -> Any:
        """In 0.0.x this was called `is_terminal`, and `discount` called it."""
        if type(self).is_terminal is GymnaxEnvironment.is_terminal:
            raise NotImplementedError("discount needs the class to define is_terminal or is_terminated")
        return self.is_terminal(state, params)


class Legacy(Current):
    """A base class whose `step` is that of gymnax 0.0.x, without the restart."""

    def step(self, key: Any, state: Any, action: Any, params: Any = None) -> tuple[Any, ...]:
        obs, state, reward, terminated, truncated, info = super().step(key, state, action, params)
        return obs, state, reward, jnp.logical_or(terminated, truncated), info


def is_environment(value: Any) -> bool:
    """Whether it acts as a gymnax environment. A wrapper does, though it is no instance of gymnax's class."""
    return not isinstance(value, type) and all(hasattr(value, name) for name in ("reset", "step", "action_space"))


def _wrapped(env: Any) -> dict[str, Any]:
    return {name: value for name, value in getattr(env, "__dict__", {}).items() if name in ("_env", "env")}


def layers(env: Any) -> Iterator[Any]:
    """`env`, and each environment that it wraps."""
    yield env
    for inner in filter(is_environment, _wrapped(env).values()):
        yield from layers(inner)


def has_plain_step(env: Any) -> bool:
    """Whether its `reset` and `step` are gymnax's own, and so add nothing to `reset_env` and `step_env`."""
    if not isinstance(env, GymnaxEnvironment) or {"reset", "step"} & set(vars(env)):
        return False
    owners = [next(kind for kind in type(env).__mro__ if name in vars(kind)) for name in ("reset", "step")]
    return all(owner.__module__.startswith("gymnax.") for owner in owners)


def rebased(env: Any, base: type, training: bool = False) -> Any:
    """A copy of `env`, and of what it wraps, with `base` directly above gymnax's `Environment`."""
    if not hasattr(env, "__dict__"):
        return env
    kind: Any = type(env)
    copy = object.__new__(_with_base(kind, base) if isinstance(env, GymnaxEnvironment) else kind)
    inner = {name: rebased(value, base, training) for name, value in _wrapped(env).items() if is_environment(value)}
    vars(copy).update(vars(env) | inner)
    if training and "reset_for_training" in (*vars(env), *dir(kind)):
        vars(copy)["reset_env"] = env.reset_for_training
    return copy


@cache
def _with_base(kind: type, base: type) -> Any:
    return types.new_class(kind.__name__, (kind, base), exec_body=lambda body: body.update(__module__=kind.__module__))
