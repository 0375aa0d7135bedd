"""Compile one agent's learner for a wave of agents: sharded over devices, vmapped within each."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rcai.agents.learner import Design, Hyper, Learner, State, Tally
from rcai.agents.rsac import RSAC
from rcai.agents.rspg import RSPG
from rcai.envs.simulator import Simulator, prepare
from rcai.envs.task import Task
from rcai.runner.devices import interruptibly
from rcai.runner.settings import Settings

LEARNERS: dict[str, Callable[[Design], Learner]] = {"rsac": RSAC, "rspg": RSPG}


def build(settings: Settings, task: Task) -> tuple[Learner, Hyper]:
    """Split a variant's settings into those that shape the program and those that are traced."""
    simulator, physics = prepare(task, settings.env_params | {"action_noise": settings.action_noise})
    ranges = tuple((name, low, high) for name, (low, high) in settings.randomize.items())
    simulator = Simulator(
        simulator.task, training=True, randomize=ranges, redraw_every=settings.redraw_every
    )
    design = Design(
        simulator,
        settings.loss,
        settings.hidden,
        settings.activation,
        settings.precision,
        settings.batch_size,
        capacity=min(settings.buffer_size, settings.steps),
        value_network=settings.value_network,
    )
    learner = LEARNERS[settings.algo](design)
    real = {name: np.float32(getattr(settings, name)) for name in ("lr", "lr_decay", "gamma", "epsilon", "tau")}
    iterations = np.int32(math.ceil(settings.steps / learner.stride))
    return learner, Hyper(np.float32(0), iterations, np.int32(settings.warmup), physics=physics, **real)


class Carry(NamedTuple):
    """One agent between two chunks. In a wave every array has the agents on its first axis."""

    seed: Any
    eta: Any
    state: State
    tally: Tally
    finite: Any


def _keys(seed: jax.Array) -> jax.Array:
    """Keys for initialisation and for training. They depend on the seed alone."""
    return jax.random.split(jax.random.key(seed))


def start_agent(learner: Learner, seed: jax.Array, eta: jax.Array, hyper: Hyper) -> Carry:
    state = learner.init(_keys(seed)[0], hyper._replace(eta=eta))
    return Carry(seed, eta, state, jax.tree.map(jnp.float32, Tally()), jnp.array(True))


def advance_agent(learner: Learner, carry: Carry, hyper: Hyper, start: jax.Array, stop: jax.Array) -> Carry:
    key, hyper = _keys(carry.seed)[1], hyper._replace(eta=carry.eta)
    state, tally = learner.advance(key, hyper, carry.state, carry.tally, start, stop)
    numbers = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((state.learned, tally.cost))])
    return carry._replace(state=state, tally=tally, finite=carry.finite & jnp.isfinite(numbers).all())


@cache
def agent_shapes(learner: Learner, physics: tuple[str, ...]) -> Carry:
    """The shapes of one agent's arrays, found without computing or allocating anything."""
    return jax.eval_shape(lambda hyper: start_agent(learner, jnp.uint32(0), hyper.eta, hyper), _blank(physics))


def _blank(physics: tuple[str, ...]) -> Hyper:
    real, whole = np.float32(0), np.int32(0)
    return Hyper(real, whole, whole, real, real, real, real, real, dict.fromkeys(physics, real))


def bytes_per_agent(learner: Learner, hyper: Hyper) -> int:
    """An estimate: the state before and after a chunk and as saved, and an update's activations."""
    design = learner.design
    state = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(agent_shapes(learner, tuple(hyper.physics))))
    per_sample = 8 * sum(design.hidden) + 4 * design.simulator.obs_size + 200 * design.distribution.size
    return int(4 * state + 4 * learner.samples * per_sample)


@dataclass(frozen=True)
class Program:
    """Compiled functions of one wave: `width` agents on each device."""

    start: Callable[[Any, Any, Hyper], Carry]
    advance: Callable[[Carry, Hyper, Any, Any], Carry]
    per_agent: NamedSharding
    shared: NamedSharding
    size: int


@cache
def compile_program(
    learner: Learner, physics: tuple[str, ...], devices: tuple[jax.Device, ...], width: int
) -> Program:
    mesh, each, every = Mesh(np.array(devices), ("agents",)), PartitionSpec("agents"), PartitionSpec()
    size, per_agent = len(devices) * width, NamedSharding(mesh, each)
    wave = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype, sharding=per_agent),
        agent_shapes(learner, physics),
    )

    def compiled(function: Callable[..., Carry], mapped: tuple[Any, ...], shared: tuple[Any, ...]) -> Any:
        axes = (0,) * len(mapped) + (None,) * len(shared)
        specs = (each,) * len(mapped) + (every,) * len(shared)
        batched = jax.vmap(lambda *arguments: function(learner, *arguments), axes)
        sharded = jax.shard_map(batched, mesh=mesh, in_specs=specs, out_specs=each, check_vma=False)
        return jax.jit(sharded, out_shardings=per_agent).lower(*mapped, *shared).compile()

    def both() -> tuple[Any, Any]:
        hyper, step = _blank(physics), np.int32(0)
        with ThreadPoolExecutor(1) as pool:
            start = pool.submit(compiled, start_agent, (wave.seed, wave.eta), (hyper,))
            advance = compiled(advance_agent, (wave,), (hyper, step, step))
            return start.result(), advance

    return Program(*interruptibly(both), per_agent, NamedSharding(mesh, every), size)
