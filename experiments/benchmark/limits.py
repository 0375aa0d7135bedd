"""What bounds rcai's speed: the machine's multiply rate, and the risk terms."""

import time

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmark.runners import WARMUP, Work
from rcai import devices
from rcai.agents.losses import LOSSES, Loss, sac_actor
from rcai.agents.rsac import RSAC
from rcai.tasks import load_task
from rcai.training import program
from rcai.training.defaults import resolve


def flops_per_update(work):
    """Of the hidden-to-hidden layer: 1 pass for u', 2 for the targets, 6 for the critics and 7 for the actor."""
    return 16 * 2 * work.batch_size * work.hidden**2


def _seconds(function, *arguments):
    began = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - began


def multiplier(rows, size):
    """A function that times a chain of [rows, size] × [size, size] products in each lane, and returns FLOP/s."""
    lanes, count = devices.lanes(), max(8, int(5e9 / rows / size**2))
    x, w = np.ones((rows, size), np.float32), np.eye(size, dtype=np.float32)

    def chain(x, w):
        return jax.lax.fori_loop(0, count, lambda _, x: jnp.dot(x, w, precision="float32"), x)

    compiled = devices.compile_for_wave(chain, lanes[0], 1, (x, w), ())
    inputs, at_once = jax.device_put([x[None], w[None]], lanes[0]), lanes.count(lanes[0])
    flops = 2 * rows * size**2 * count * at_once
    return lambda: flops / _seconds(devices.in_lanes, lambda _: compiled(*inputs), range(at_once), at_once)


def updater(work, width, **options):
    """A function from a number of updates to ms per agent-update, with `width` agents in each lane of one device."""
    shape = {"hidden": [work.hidden] * 2, "batch_size": work.batch_size}
    settings, _ = resolve({"preset": "fast", "warmup": WARMUP} | shape | options)
    trainer, inputs = program.build(RSAC, settings, load_task(settings.record()))
    lanes = devices.lanes()
    compiled = program.compile_program(program.Signature.of(trainer, inputs), lanes[0], width)
    own = jax.tree.map(lambda *each: jnp.stack(each), *(inputs.of(0.01, seed).own for seed in range(width)))
    shared, at_once = inputs.shared, lanes.count(lanes[0])
    waves = [compiled.run(compiled.start(own, shared), own, shared, 0, 2 * WARMUP) for _ in range(at_once)]
    jax.block_until_ready(waves)

    def run(updates):
        began, span = time.perf_counter(), (2 * WARMUP, 2 * WARMUP + updates)
        waves[:] = devices.in_lanes(lambda wave: compiled.run(wave, own, shared, *span), waves, at_once)
        return 1000 * (time.perf_counter() - began) / updates / width / at_once

    return run


def update_ms(work, width, seconds, **options):
    """Three timings of about so many seconds each."""
    run = updater(work, width, **options)
    updates = 50 * max(1, round(1000 * seconds / (run(50) * width) / 50))
    return [run(updates) for _ in range(3)]


def at_precisions(work: Work, precisions):
    """The median ms per agent-update at each, with all the agents in one wave."""
    return [np.median(update_ms(work, work.agents, 1, precision=precision)) for precision in precisions]


def in_turns(work, rounds=20):
    """A row a round: the machine's multiply rate, and the updates of `stable` and of SAC without a risk term."""
    LOSSES["plain"] = Loss(
        lambda q, cost, future, eta, cap: (cost + future - q) ** 2 / 2, sac_actor, LOSSES["stable"].combine
    )
    stable, plain = (updater(work, 1, loss=loss) for loss in ("stable", "plain"))
    multiply, updates = multiplier(work.batch_size, work.hidden), 50 * max(1, round(4 / plain(50)))
    for _ in range(rounds):
        limit, ms = multiply(), stable(updates)
        rate = 1000 * flops_per_update(work) / ms
        yield {
            "the machine's GFLOP/s": limit / 1e9,
            "rcai's GFLOP/s": rate / 1e9,
            "share of the limit": rate / limit,
            "stable over plain SAC": ms / plain(updates),
        }
