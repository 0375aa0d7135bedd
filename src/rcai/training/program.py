"""Compile one agent's learner for a wave of agents: sharded over devices, vmapped within each."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcai.agents.learner import Design, Hyper, Learner, State, Tally
from rcai.agents.rsac import RSAC
from rcai.agents.rspg import RSPG
from rcai.devices import compile_for_wave, interruptibly
from rcai.envs.simulator import Simulator, prepare
from rcai.envs.task import Task
from rcai.training.settings import Settings

LEARNERS: dict[str, Callable[[Design], Learner]] = {"rsac": RSAC, "rspg": RSPG}


def build(settings: Settings, task: Task) -> tuple[Learner, Hyper]:
    """Split a variant's settings into those that shape the program and those that are traced."""
    simulator, physics = prepare(task, settings.env_params | {"action_noise": settings.action_noise})
    ranges = tuple((name, low, high) for name, (low, high) in settings.randomize.items())
    simulator = Simulator(simulator.task, training=True, randomize=ranges, redraw_every=settings.redraw_every)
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

    start: Callable[..., Carry]
    """(seeds, etas, hyper)"""
    advance: Callable[..., Carry]
    """(wave, hyper, first iteration, end)"""


@cache
def compile_program(learner: Learner, physics: tuple[str, ...], device: jax.Device, width: int) -> Program:
    agent, hyper, step = agent_shapes(learner, physics), _blank(physics), np.int32(0)

    def both() -> tuple[Any, Any]:
        with ThreadPoolExecutor(1) as pool:
            own = agent.seed, agent.eta
            start = pool.submit(compile_for_wave, partial(start_agent, learner), device, width, own, (hyper,))
            advance = compile_for_wave(partial(advance_agent, learner), device, width, (agent,), (hyper, step, step))
            return start.result(), advance

    return Program(*interruptibly(both))
