"""Time rcai's updates, without its commands around them."""

import time

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmark.runners import WARMUP, Work
from rcai import devices
from rcai.learning.learners.rsac import RSAC
from rcai.tasks import load_task
from rcai.training import program
from rcai.training.defaults import resolve


def updater(work, width, **options):
    """A function from a number of updates to ms per agent-update, with `width` agents in each lane of one device."""
    shape = {"hidden": [work.hidden] * 2, "batch_size": work.batch_size}
    settings, _ = resolve({"preset": "fast", "warmup": WARMUP} | shape | options)
    trainer, inputs = program.build(RSAC, settings, load_task(settings.record()))
    lanes = devices.lanes()
    compiled = program.compile_program(program.Signature.of(trainer, inputs), lanes[0], width)
    per_agent = jax.tree.map(lambda *each: jnp.stack(each), *(inputs.of(0.01, seed).per_agent for seed in range(width)))
    shared, at_once = inputs.shared, lanes.count(lanes[0])
    waves = [compiled.run(compiled.start(per_agent, shared), per_agent, shared, 0, 2 * WARMUP) for _ in range(at_once)]
    jax.block_until_ready(waves)

    def run(updates):
        began, span = time.perf_counter(), (2 * WARMUP, 2 * WARMUP + updates)
        waves[:] = devices.in_lanes(lambda wave: compiled.run(wave, per_agent, shared, *span), waves, at_once)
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
