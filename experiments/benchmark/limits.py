"""What bounds rcai's speed: the machine's multiply rate, and the risk terms."""

import time

import jax
import jax.numpy as jnp
import numpy as np
from rcai.envs.registry import load_task

from experiments.benchmark.runners import WARMUP
from rcai import devices
from rcai.agents.losses import LOSSES, Loss, sac_actor
from rcai.training import program
from rcai.training.settings import resolve


def flops_per_update(work):
    """Of the hidden-to-hidden layer: 1 pass for u', 2 for the targets, 6 for the critics and 7 for the actor."""
    return 16 * 2 * work.batch_size * work.hidden**2


def _seconds(function, *arguments):
    began = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - began


def multiply_rate(rows, size, width, precision="float32"):
    """FLOP/s of a chain of [rows, size] × [size, size] products, `width` at once on every device."""
    machine, count = jax.local_devices(), max(8, int(2e10 / rows / size**2))
    x, w = np.ones((rows, size), np.float32), np.eye(size, dtype=np.float32)

    def chain(x, w):
        return jax.lax.fori_loop(0, count, lambda _, x: jnp.dot(x, w, precision=precision), x)

    compiled = devices.compile_for_agents(chain, machine, width, (x, w), ())
    stacked = [np.stack([a] * width * len(machine)) for a in (x, w)]
    inputs = jax.device_put(stacked, devices.agent_mesh(machine)[0])
    return 2 * rows * size**2 * count * width * len(machine) / min(_seconds(compiled, *inputs) for _ in range(5))


def stable_over_plain(work, width, steps, rounds=80):
    """The time of `stable` over that of SAC compiled without a risk term, in each of many alternating rounds."""
    LOSSES["plain"] = Loss(lambda q, cost, future, eta, cap: (cost + future - q) ** 2 / 2, sac_actor, jnp.mean)
    runs, warm = [], 2 * WARMUP
    for loss in ("stable", "plain"):
        shape = {"hidden": [work.hidden] * 2, "batch_size": work.batch_size}
        settings, _ = resolve({"loss": loss, "warmup": WARMUP} | shape)
        learner, hyper = program.build(settings, load_task("pendulum"))
        compiled = program.compile_program(learner, tuple(hyper.physics), tuple(jax.local_devices()), width)
        own = np.arange(compiled.size, dtype=np.uint32), np.full(compiled.size, 0.5, np.float32)
        hyper = jax.device_put(hyper, compiled.shared)
        wave = compiled.start(*jax.device_put(own, compiled.per_agent), hyper)
        wave = compiled.advance(wave, hyper, np.int32(0), np.int32(warm))
        runs.append((compiled.advance, jax.block_until_ready(wave), hyper, np.int32(warm), np.int32(warm + steps)))
    return [_seconds(*runs[0]) / _seconds(*runs[1]) for _ in range(rounds)]
