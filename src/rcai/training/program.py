"""The programs that start, advance and finish a wave, which is the agents that share a `vmap` on one device."""

import dataclasses
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, PyTreeDef, Scalar

from rcai import devices
from rcai.learning import metrics
from rcai.learning.assembly import trainer_for
from rcai.learning.gym_player import compiled
from rcai.learning.learner import Learner
from rcai.learning.settings import Settings
from rcai.learning.trainer import AgentState, Learned, Trainer, is_finite
from rcai.policies.networks import Weights
from rcai.simulation.simulator import prepare
from rcai.simulation.task import Task
from rcai.tasks.gym.task import GymTask
from rcai.training.held_back import hold_back

_FINISHING = 2**31  # sets the episodes on which a trainer tunes its policy apart from those that it trains on

Numbers = dict[str, PyTree]


class Inputs(NamedTuple):
    """The arguments of a compiled program. A new value of any of them needs no new compilation."""

    per_agent: Numbers
    """The values that differ between agents: `seed`, `eta`, `task_params` and the traced settings."""
    shared: Numbers
    """The values that a wave shares: `iterations` and the shared settings."""

    def of(self, eta: float, seed: int) -> "Inputs":
        """Return the inputs of one agent."""
        return self._replace(per_agent=self.per_agent | {"eta": np.float32(eta), "seed": np.uint32(seed)})


def build(learner_class: type[Learner], settings: Settings, task: Task) -> tuple[Trainer, Inputs]:
    """Split a variant's settings into those that shape the program and those that are its inputs."""
    simulator, task_params = prepare(task, settings.env_params | {"action_noise": settings.action_noise})
    ranges = tuple((name, low, high) for name, (low, high) in settings.randomize.items())
    split, scenarios = hold_back(task, tuple(settings.env_params.items()), settings.held_share)
    simulator = dataclasses.replace(
        simulator, training=True, randomize=ranges, redraw_every=settings.redraw_every, split=split
    )
    trainer = trainer_for(learner_class, settings, simulator, scenarios)

    roles = {name: declaration.role for name, declaration in settings.declarations().items()}
    per_agent: Numbers = {name: np.float32(value or 0) for name, value in settings if roles[name] == "traced"}
    shared = {name: np.int32(value) for name, value in settings if roles[name] == "shared"}
    shared["iterations"] = np.int32(trainer.iterations_for(settings.steps))
    return trainer, Inputs(per_agent | {"task_params": task_params}, shared).of(0.0, 0)


class Carry(NamedTuple):
    """One agent's state between two calls of the loop. In a wave, every array has the agents on its first axis."""

    state: AgentState
    tally: metrics.Tally
    finite: Scalar


def keys_of(trainer: Trainer, seed: Scalar) -> tuple[Array, Array]:
    """Return keys for initialisation and for training. Agents that go on from a variant do not repeat its numbers."""
    key = jax.random.key(seed)
    if parent := trainer.settings.started_from:
        key = jax.random.fold_in(key, int(parent[:7], 16))
    for_start, for_training = jax.random.split(key)
    return for_start, for_training


@partial(jax.jit, static_argnums=0)  # so that one trace serves for its shapes and for its program
def start_agent(trainer: Trainer, per_agent: Numbers, shared: Numbers) -> Carry:
    """Make a new agent."""
    key, _ = keys_of(trainer, per_agent["seed"])
    tally = jax.tree.map(jnp.asarray, metrics.empty(trainer.metrics))
    return Carry(trainer.given(per_agent, shared).init(key), tally, jnp.array(True))


def advance_agent(
    trainer: Trainer, carry: Carry, per_agent: Numbers, shared: Numbers, start: Scalar, stop: Scalar
) -> Carry:
    """Run an agent's iterations `start` to `stop`, and note whether it has diverged."""
    _, key = keys_of(trainer, per_agent["seed"])
    state, tally = trainer.given(per_agent, shared).advance(key, carry.state, carry.tally, start, stop)
    return Carry(state, tally, carry.finite & is_finite(trainer.must_be_finite(state.learned, tally)))


def rehearse_agent(
    trainer: Trainer, carry: Carry, per_agent: Numbers, shared: Numbers
) -> tuple[AgentState, metrics.Tally]:
    """Run one iteration, for tracing a user's learner on any kind of task."""
    return trainer.given(per_agent, shared).rehearse(keys_of(trainer, per_agent["seed"])[1], carry.state, carry.tally)


def finish_agent(trainer: Trainer, learned: Learned, per_agent: Numbers, shared: Numbers) -> Weights:
    """Return the policy of an agent that has finished."""
    key, _ = keys_of(trainer, per_agent["seed"])
    return trainer.given(per_agent, shared).policy(jax.random.fold_in(key, _FINISHING), learned)


class Signature(NamedTuple):
    """Everything that a compilation depends on, except the device and the width."""

    trainer: Trainer
    structure: PyTreeDef
    arrays: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, trainer: Trainer, inputs: Inputs) -> "Signature":
        leaves, structure = jax.tree.flatten(inputs)
        return cls(trainer, structure, tuple(jax.ShapeDtypeStruct(np.shape(x), x.dtype) for x in leaves))

    @property
    def inputs(self) -> Inputs:
        return jax.tree.unflatten(self.structure, self.arrays)


@cache
def agent_shapes(signature: Signature) -> Carry:
    """The shapes of one agent's arrays, found without computing or allocating anything."""
    return jax.eval_shape(partial(start_agent, signature.trainer), *signature.inputs)


@dataclass(frozen=True)
class WaveProgram:
    """`start_agent`, `advance_agent` and `finish_agent` of a wave. `advance` consumes the wave that it is given."""

    start: jax.stages.Compiled
    advance: jax.stages.Compiled
    finish: jax.stages.Compiled
    block: int | None
    """If set, one call of `advance` may not cross a multiple of this many iterations."""
    consumes: ClassVar[bool] = True

    def run(self, wave: Carry, per_agent: Numbers, shared: Numbers, start: int, stop: int) -> Carry:
        """Run iterations `start` to `stop`. The calls queue up on the device, and Python waits for none of them."""
        inner = range((start // self.block + 1) * self.block, stop, self.block) if self.block else ()
        for first, last in itertools.pairwise((start, *inner, stop)):
            wave = self.advance(wave, per_agent, shared, np.int32(first), np.int32(last))
        return wave


def runs_in_lockstep(trainer: Trainer, device: jax.Device) -> bool:
    """A Gym task never does, since its updates run on the CPU."""
    return devices.runs_in_lockstep(device) and not trainer.simulator.task.is_gym


def lower_advance(signature: Signature, device: jax.Device, width: int) -> jax.stages.Lowered:
    """Trace `advance_agent` for a wave, with the loop that suits the device."""
    per_agent, shared = signature.inputs
    trainer = dataclasses.replace(signature.trainer, lockstep=runs_in_lockstep(signature.trainer, device))
    carry = agent_shapes(signature)
    of_all = shared, np.int32(0), np.int32(0)
    return devices.lower_for_wave(
        partial(advance_agent, trainer), device, width, (carry, per_agent), of_all, donate=True
    )


@cache
def compile_program(signature: Signature, device: jax.Device, width: int) -> WaveProgram:
    """Compile the program of a wave of `width` agents."""
    trainer = signature.trainer
    per_agent, shared = signature.inputs

    def together() -> WaveProgram:
        """Tracing holds Python's lock and compiling does not, so the small programs follow while the loop compiles."""
        carry = agent_shapes(signature)
        with ThreadPoolExecutor(1) as pool:
            lowered = lower_advance(signature, device, width)
            advance = pool.submit(lowered.compile, devices.compiler_options(device))
            start = devices.lower_for_wave(
                partial(start_agent, trainer), device, width, (per_agent,), (shared,)
            ).compile(devices.compiler_options(device, brief=True))
            finish = devices.compile_for_wave(
                partial(finish_agent, trainer), device, width, (carry.state.learned, per_agent), (shared,)
            )
            block = trainer.block if runs_in_lockstep(trainer, device) else None
            return WaveProgram(start, advance.result(), finish, block)

    return devices.interruptibly(together)


@dataclass(frozen=True)
class GymProgram:
    """A `WaveProgram` for one agent of a Gym task. It works on a copy of the wave, so the wave stays whole."""

    trainer: Trainer
    device: jax.Device
    consumes: ClassVar[bool] = False

    @property
    def block(self) -> int:
        return self.trainer.block

    def start(self, per_agent: Numbers, shared: Numbers) -> Carry:
        with jax.default_device(self.device):
            return _as_wave(compiled(self.trainer, start_agent, _of_agent(per_agent), shared))

    def run(self, wave: Carry, per_agent: Numbers, shared: Numbers, start: int, stop: int) -> Carry:
        per_agent = _of_agent(per_agent)
        state, tally, finite = _of_agent(wave)
        with self.uncompiled():
            _, key = compiled(self.trainer, keys_of, per_agent["seed"])
            span: Any = start, stop
            state, tally = self.trainer.given(per_agent, shared).advance(key, state, tally, *span)
        numbers = jax.tree.leaves(self.trainer.must_be_finite(state.learned, tally))
        return _as_wave(Carry(state, tally, finite & all(np.isfinite(each).all() for each in numbers)))

    def finish(self, learned: Learned, per_agent: Numbers, shared: Numbers) -> Weights:
        arguments = jax.device_put(_of_agent(learned), self.device), _of_agent(per_agent), shared
        with self.uncompiled():
            return _as_wave(finish_agent(self.trainer, *arguments))

    @contextmanager
    def uncompiled(self) -> Iterator[None]:
        """Within this JAX's loops and branches are Python's, so episodes can be played inside them."""
        task = cast(GymTask, self.trainer.simulator.task)
        with task.env.pool.lent(), jax.default_device(self.device), jax.disable_jit():
            yield


def _of_agent(wave: PyTree) -> PyTree:
    return jax.tree.map(lambda each: np.array(np.asarray(each)[0]), wave)


def _as_wave(agent: PyTree) -> PyTree:
    return jax.tree.map(lambda each: np.asarray(each)[None], agent)
