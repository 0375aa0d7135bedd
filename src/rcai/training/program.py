"""Compile one agent's learner for a wave: as many agents as share a vmap on one device."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcai import devices
from rcai.agents import learner_class, metrics
from rcai.agents.learner import Hyper, Learner, State
from rcai.agents.settings import Settings
from rcai.envs.simulator import prepare
from rcai.envs.task import Task

_FINISHING = 2**31  # sets the episodes on which a learner tunes its policy apart from those that it trains on


class Inputs(NamedTuple):
    """What a compiled program is given, so that a new value of any of it compiles nothing."""

    own: dict[str, Any]
    """Each agent has its own: `seed`, `eta`, `physics` and the traced settings."""
    shared: dict[str, Any]
    """`iterations` and the shared settings."""

    def of(self, eta: float, seed: int) -> "Inputs":
        return self._replace(own=self.own | {"eta": np.float32(eta), "seed": np.uint32(seed)})


def build(settings: Settings, task: Task) -> tuple[Learner, Inputs]:
    """Split a variant's settings into those that shape the program and those that are its inputs."""
    simulator, physics = prepare(task, settings.env_params | {"action_noise": settings.action_noise})
    ranges = tuple((name, low, high) for name, (low, high) in settings.randomize.items())
    simulator = dataclasses.replace(simulator, training=True, randomize=ranges, redraw_every=settings.redraw_every)
    learner = learner_class(settings.algo)(simulator, tuple(settings.fixed().items()))
    roles = {name: declaration.role for name, declaration in settings.declarations().items()}
    own = {name: np.float32(value or 0) for name, value in settings if roles[name] == "traced"}
    shared = {name: np.int32(value) for name, value in settings if roles[name] == "shared"}
    shared["iterations"] = np.int32(math.ceil(settings.steps / learner.stride))
    return learner, Inputs(own | {"physics": physics}, shared).of(0.0, 0)


class Carry(NamedTuple):
    """One agent between two chunks. In a wave every array has the agents on its first axis."""

    state: State
    tally: metrics.Tally
    finite: Any


def _keys(learner: Learner, seed: jax.Array) -> jax.Array:
    """Keys for initialisation and for training. Agents that go on from a variant do not repeat its numbers."""
    key, parent = jax.random.key(seed), learner.fixed.started_from
    return jax.random.split(jax.random.fold_in(key, int(parent[:7], 16)) if parent else key)


def start_agent(learner: Learner, own: dict[str, Any], shared: dict[str, Any]) -> Carry:
    state = learner.init(_keys(learner, own["seed"])[0], Hyper(**own, **shared))
    return Carry(state, jax.tree.map(jnp.asarray, metrics.empty(learner.metrics)), jnp.array(True))


def advance_agent(
    learner: Learner, carry: Carry, own: dict[str, Any], shared: dict[str, Any], start: Any, stop: Any
) -> Carry:
    key, hyper = _keys(learner, own["seed"])[1], Hyper(**own, **shared)
    state, tally = learner.advance(key, hyper, carry.state, carry.tally, start, stop)
    numbers = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((state.learned, tally["cost"]))])
    return Carry(state, tally, carry.finite & jnp.isfinite(numbers).all())


def finish_agent(learner: Learner, learned: Any, own: dict[str, Any], shared: dict[str, Any]) -> dict[str, jax.Array]:
    key = jax.random.fold_in(_keys(learner, own["seed"])[0], _FINISHING)
    return learner.policy(key, Hyper(**own, **shared), learned)


class Signature(NamedTuple):
    """All that a compilation depends on, but for the device and the width."""

    learner: Learner
    structure: Any
    arrays: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, learner: Learner, inputs: Inputs) -> "Signature":
        leaves, structure = jax.tree.flatten(inputs)
        return cls(learner, structure, tuple(jax.ShapeDtypeStruct(np.shape(x), x.dtype) for x in leaves))

    @property
    def inputs(self) -> Inputs:
        return jax.tree.unflatten(self.structure, self.arrays)


@cache
def agent_shapes(signature: Signature) -> Carry:
    """The shapes of one agent's arrays, found without computing or allocating anything."""
    return jax.eval_shape(partial(start_agent, signature.learner), *signature.inputs)


@dataclass(frozen=True)
class Program:
    """`start_agent`, `advance_agent` and `finish_agent` of a wave. `advance` consumes the wave that it is given."""

    start: Callable[..., Carry]
    advance: Any
    block: int | None
    """If set, one call of `advance` may not cross a multiple of this many iterations."""
    finish: Callable[..., dict[str, jax.Array]]

    def run(self, wave: Carry, own: Any, shared: Any, start: int, stop: int) -> Carry:
        """Iterations `start` to `stop`. The calls queue up on the device, and the host waits for none of them."""
        inner = range((start // self.block + 1) * self.block, stop, self.block) if self.block else ()
        for first, last in itertools.pairwise((start, *inner, stop)):
            wave = self.advance(wave, own, shared, np.int32(first), np.int32(last))
        return wave


def lower_advance(signature: Signature, device: jax.Device, width: int) -> jax.stages.Lowered:
    """`advance_agent` of a wave, in the loop that suits the device."""
    (own, shared), step = signature.inputs, np.int32(0)
    advance = partial(advance_agent, dataclasses.replace(signature.learner, lockstep=devices.runs_in_lockstep(device)))
    return devices.lower_for_wave(advance, device, width, (agent_shapes(signature), own), (shared, step, step), True)


@cache
def compile_program(signature: Signature, device: jax.Device, width: int) -> Program:
    learner, (own, shared) = signature.learner, signature.inputs

    def compiled(function: Callable[..., Any], *own: Any, brief: bool = False) -> Any:
        return devices.compile_for_wave(partial(function, learner), device, width, own, (shared,), brief)

    def together() -> Program:
        """Tracing holds Python's lock and compiling does not, so the small programs follow while the loop compiles."""
        with ThreadPoolExecutor(1) as pool:
            advance = pool.submit(lower_advance(signature, device, width).compile, devices.compiler_options(device))
            start = compiled(start_agent, own, brief=True)
            finish = compiled(finish_agent, agent_shapes(signature).state.learned, own)
            return Program(start, advance.result(), learner.block if devices.runs_in_lockstep(device) else None, finish)

    return devices.interruptibly(together)
