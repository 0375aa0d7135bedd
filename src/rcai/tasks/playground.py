"""MuJoCo Playground's dm_control tasks as an `Environment`, with factors on the model and an optional hazard."""

import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx
from mujoco_playground import State as PlaygroundState
from mujoco_playground import dm_control_suite

from rcai.simulation.protocol import COST_SIGNAL, Environment, Step
from rcai.simulation.spaces import Box
from rcai.simulation.task import Task
from rcai.tasks.hazards import PLACES, Region, Speed


@dataclass(frozen=True, kw_only=True)
class Params:
    """The parameters, which are factors on the model's own values."""

    mass: float = 1.0
    friction: float = 1.0
    damping: float = 1.0
    gear: float = 1.0
    max_steps_in_episode: int = 1000


@dataclass(frozen=True, kw_only=True)
class RegionParams(Params, Region):
    """The parameters under `--hazard region`."""


@dataclass(frozen=True, kw_only=True)
class SpeedParams(Params, Speed):
    """The parameters under `--hazard speed`."""


class State(NamedTuple):
    """The fields of MJX's data that a step does not compute afresh. Carrying the rest would cost time and disk."""

    time: jax.Array
    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    mocap_pos: jax.Array
    mocap_quat: jax.Array


def scaled(model: mjx.Model, params: Params) -> mjx.Model:
    """`mass` scales the whole mass matrix, so the constants that MuJoCo derives from it follow exactly."""
    factors = {
        "body_mass": params.mass,
        "body_inertia": params.mass,
        "body_subtreemass": params.mass,
        "dof_armature": params.mass,
        "body_invweight0": 1 / params.mass,
        "dof_invweight0": 1 / params.mass,
        "tendon_invweight0": 1 / params.mass,
        "geom_friction": params.friction,
        "pair_friction": params.friction,
        "dof_frictionloss": params.friction,
        "dof_damping": params.damping,
        "actuator_gear": params.gear,
    }
    fields = {name: getattr(model, name) * factor for name, factor in factors.items()}
    return model.tree_replace(fields | {"stat.meaninertia": model.stat.meaninertia * params.mass})


class Playground(Environment):
    """The adapter of a raw task. Playground's own wrapper restarts episodes, and so hides their last observation."""

    def __init__(self, name: str, hazard: str | None) -> None:
        self.hazard, self._place = hazard, PLACES[name]
        self._raw = _raw_task(name)
        self._steps = dm_control_suite.get_default_config(name).episode_length
        self._blank = mjx.make_data(self._raw.mj_model, impl="jax")

    @property
    def default_params(self) -> Params:
        steps = self._steps
        if self.hazard == "region":
            return RegionParams(hazard_position=self._place.position, max_steps_in_episode=steps)
        if self.hazard == "speed":
            return SpeedParams(hazard_speed=self._place.speed, max_steps_in_episode=steps)
        return Params(max_steps_in_episode=steps)

    def names(self, params: Params) -> tuple[list[str], list[str]]:
        """Playground names none of its observations, so only what a hazard adds has a name."""
        added = f"{self._place.joint} {'position' if self.hazard == 'region' else 'speed'}"
        observations = [""] * self._raw.observation_size + ([added] if self.hazard else [])
        model = self._raw.mj_model
        return observations, [model.actuator(i).name for i in range(model.nu)]

    def _at(self, params: Params) -> Any:
        raw = copy.copy(self._raw)
        raw._mjx_model = scaled(self._raw.mjx_model, params)  # as Playground's own domain randomisation does
        return raw

    def reset(self, key: jax.Array, params: Params, training: bool) -> tuple[jax.Array, State]:
        return self._seen(self._at(params).reset(key))

    def step(self, key: jax.Array, state: State, action: Any, params: Params) -> Step:
        data = self._blank.replace(**state._asdict())
        after = self._at(params).step(PlaygroundState(data, None, None, None, {}, {"rng": key}), action)
        obs, state = self._seen(after)
        # These tasks report NaN as `done`, with a reward that may be finite. It is a blow-up on the last step too.
        is_finite = jnp.isfinite(state.qpos).all() & jnp.isfinite(state.qvel).all()
        cost = jnp.where(is_finite, -after.reward, jnp.nan)
        signals = {}
        if isinstance(params, Region | Speed):
            cost += params.extra_cost(key, *self._motion(state))
            signals[COST_SIGNAL] = params.is_inside(*self._motion(state))
        return Step(obs, state, cost, terminated=after.done > 0, signals=signals)

    def _seen(self, full: Any) -> tuple[jax.Array, State]:
        """A hazard adds what it depends on to the observation, since some tasks leave that out."""
        state = State(*(jnp.asarray(getattr(full.data, field)) for field in State._fields))
        if self.hazard is None:
            return full.obs, state
        position, speed = self._motion(state)
        return jnp.append(full.obs, position if self.hazard == "region" else speed), state

    def _motion(self, state: State) -> tuple[jax.Array, jax.Array]:
        joint = self._raw.mj_model.joint(self._place.joint)
        return state.qpos[joint.qposadr[0]], state.qvel[joint.dofadr[0]]

    def actions(self, params: Params) -> Box:
        low, high = np.transpose(self._raw.mj_model.actuator_ctrlrange)
        return Box.between(low, high, (self._raw.action_size,))


@cache
def _raw_task(name: str) -> Any:
    """MuJoCo would print its remarks on Playground's own files, and log them in the current folder."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        return dm_control_suite.load(name, config_overrides={"impl": "jax"})
    finally:
        mujoco.set_mju_user_warning(handler)


def playground_task(name: str, hazard: str | None) -> Task:
    """The task that is named `playground:NAME`, with any hazard."""
    return Task(
        name,
        Playground(name.partition(":")[2], hazard),
        positive=("mass",),
        non_negative=("friction", "damping", "gear", "hazard_noise", "hazard_speed"),
        chances=("hazard_chance",),
    )
