"""What bounds rcai's speed: the machine's multiply rate, and the risk terms."""

import time

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmark.runners import WARMUP
from rcai import devices
from rcai.agents.losses import LOSSES, Loss, sac_actor
from rcai.tasks import load_task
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
    """FLOP/s of a chain of [rows, size] × [size, size] products, `width` at once on the first device's lanes."""
    lanes, count = devices.lanes(), max(8, int(2e10 / rows / size**2))
    x, w = np.ones((rows, size), np.float32), np.eye(size, dtype=np.float32)

    def chain(x, w):
        return jax.lax.fori_loop(0, count, lambda _, x: jnp.dot(x, w, precision=precision), x)

    compiled = devices.compile_for_wave(chain, lanes[0], width, (x, w), ())
    inputs = jax.device_put([np.stack([a] * width) for a in (x, w)], lanes[0])
    at_once = lanes.count(lanes[0])
    seconds = min(_seconds(devices.in_lanes, lambda _: compiled(*inputs), range(at_once), at_once) for _ in range(5))
    return 2 * rows * size**2 * count * width * at_once / seconds


def updater(work, width, **options):
    """A function that runs so many updates of `width` agents in one lane, and returns ms per agent-update."""
    shape = {"hidden": [work.hidden] * 2, "batch_size": work.batch_size}
    settings, _ = resolve({"preset": "fast", "warmup": WARMUP} | shape | options)
    learner, inputs = program.build(settings, load_task(settings.record()))
    compiled = program.compile_program(program.Signature.of(learner, inputs), devices.lanes()[0], width)
    own = jax.tree.map(lambda *each: jnp.stack(each), *(inputs.of(0.01, seed).own for seed in range(width)))
    shared = inputs.shared
    wave = jax.block_until_ready(compiled.run(compiled.start(own, shared), own, shared, 0, 2 * WARMUP))

    def run(updates):
        nonlocal wave
        began = time.perf_counter()
        wave = jax.block_until_ready(compiled.run(wave, own, shared, 2 * WARMUP, 2 * WARMUP + updates))
        return 1000 * (time.perf_counter() - began) / updates / width

    return run


def update_ms(work, width, seconds, **options):
    """Three timings of about so many seconds each."""
    run = updater(work, width, **options)
    updates = 50 * max(1, round(1000 * seconds / (run(50) * width) / 50))
    return [run(updates) for _ in range(3)]


def stable_over_plain(work, width, rounds=40):
    """The time of `stable` over that of SAC compiled without a risk term, in each of many alternating rounds."""
    LOSSES["plain"] = Loss(
        lambda q, cost, future, eta, cap: (cost + future - q) ** 2 / 2, sac_actor, LOSSES["stable"].combine
    )
    stable, plain = (updater(work, width, loss=loss) for loss in ("stable", "plain"))
    return [stable(50) / plain(50) for _ in range(rounds)]
