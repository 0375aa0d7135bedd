"""A gymnax environment as an `Environment`."""

import dataclasses
import inspect
from dataclasses import dataclass
from functools import cached_property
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
from rcai.tasks.categories import declared_categories
from rcai.tasks.gymnax.base import layers
from rcai.tasks.gymnax.returns import by_meaning, read_step
from rcai.tasks.spaces import actions_of, is_whole_box


@dataclass(frozen=True, eq=False)
class Gymnax(Environment):
    """Calls `reset_env` and `step_env`, which is all that gymnax's own `step` adds a restart to."""

    inner: Any
    own_params: Any = None
    """In place of the environment's defaults."""
    as_arrays: bool = False
    """Whether whole numbers reach the task as JAX arrays, as under `jit`. Otherwise they may set shapes."""
    takes_arguments: bool = False
    """Whether it was built with the user's `env_args`."""

    replaces_time_limit = True

    @cached_property
    def default_params(self) -> Any:
        return self.inner.default_params if self.own_params is None else self.own_params

    @property
    def states_length(self) -> bool:
        """False too for the limit of one step that a params class inherits from gymnax's."""
        params = self.default_params
        field = getattr(params, "__dataclass_fields__", {}).get(HORIZON)
        inherited = field is EnvParams.__dataclass_fields__[HORIZON] and getattr(params, HORIZON) == field.default
        return isinstance(getattr(params, HORIZON, None), int | float | np.generic | jax.Array) and not inherited

    @property
    def has_training_reset(self) -> bool:
        return hasattr(self.inner, "reset_for_training")

    @cached_property
    def _is_cartpole(self) -> bool:
        return any(isinstance(layer, CartPole) for layer in layers(self.inner))

    @property
    def own_length(self) -> int | None:
        """The length, where the environment holds it itself and its params do not."""
        length = getattr(self.inner, HORIZON, None)
        return length if isinstance(length, int) else None

    def reset(self, key: jax.Array, params: Any, training: bool) -> tuple[Any, Any]:
        reset = getattr(self.inner, "reset_for_training", self.inner.reset_env) if training else self.inner.reset_env
        return _values(reset(key, self._given(params)), (2,), "reset_env must return two values: (obs, state).")

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        obs, state, values = self.returned(key, state, action, params)
        step = read_step(obs, state, values)
        if "done" not in values:
            return step
        has_own_limit = type(self.inner).is_truncated is not GymnaxEnvironment.is_truncated
        truncated = has_own_limit and self.inner.is_truncated(state, self._given(params))
        return step._replace(obs=obs, terminated=values["done"], truncated=truncated)

    def returned(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, Any, dict[str, Any]]:
        """The observation and the state after a step, and its other values as `by_meaning` names them."""
        result = self.inner.step_env(key, state, self._typed(action), self._given(params))
        obs, state, *rest = _values(result, (5, 6), "step_env must return (obs, state, reward, terminated, info).")
        return obs, state, by_meaning(rest)

    def _given(self, params: Any) -> Any:
        """`params` as the task would meet them under gymnax."""
        if self._is_cartpole:
            params = _consistent_cartpole(params, self.default_params)
        if self.as_arrays:
            return jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, int | float | np.ndarray) else x, params)
        if any(isinstance(leaf, bool) for leaf in jax.tree.leaves(params)):  # Python's ~True is −2, and so true
            return jax.tree.map(lambda x: np.bool_(x) if isinstance(x, bool) else x, params)
        return params

    def _typed(self, action: jax.Array) -> jax.Array:
        return action if self._whole_type is None else action.astype(self._whole_type)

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
        """None for a task that declares none, which gymnax runs all the same."""
        try:
            return self._space("observation_space", params) if hasattr(self.inner, "observation_space") else None
        except NotImplementedError:
            return None

    def declared_shape(self, params: Any) -> Any:
        space = self._observations(params)
        return space.shape if isinstance(space, spaces.Box) else None

    def categories(self, params: Any) -> tuple[Declared, ...]:
        """What its observation space declares as categories."""
        return declared_categories(self._observations(params))


@dataclass(frozen=True, eq=False)
class Stepped(Gymnax):
    """Calls `reset` and `step`, for a wrapper or a class that overrides them. See base.py."""

    for_training: Any = None

    replaces_time_limit = False

    def reset(self, key: jax.Array, params: Any, training: bool) -> tuple[Any, Any]:
        env = self.for_training if training else self.inner
        return _values(env.reset(key, self._given(params)), (2,), "reset must return two values: (obs, state).")

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        return read_step(*self.returned(key, state, action, params))

    def returned(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, Any, dict[str, Any]]:
        result = self.inner.step(key, state, self._typed(action), self._given(params))
        form = (
            "step must return (obs, state, reward, terminated, truncated, info), or (obs, state, reward, done, info)."
        )
        obs, state, *rest = _values(result, (5, 6), form)
        return obs, state, by_meaning(rest)


def _values(result: Any, counts: tuple[int, ...], refusal: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) not in counts:
        raise InputError(refusal)
    return tuple(result)


def _consistent_cartpole(params: Any, defaults: Any) -> Any:
    """gymnax leaves these two for its user to derive. One that the user has changed stays as it is."""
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
