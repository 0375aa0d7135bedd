"""The loop that GPUs and TPUs get, checked without one."""

import dataclasses
import gc
import shutil
import weakref
from functools import cache, partial

import jax
import jax.extend
import numpy as np
import pytest
from support import TINY, batches, built, table, weights

import rcai
from rcai import devices, learning
from rcai.evaluation.jax_episodes import JaxEvaluator
from rcai.simulation.float64 import Bits, in_float64
from rcai.training import layout, loop, program, worker
from rcai.training.request import Request


def traced(options, lockstep):
    """The loop of a wave of three agents, with the shapes of its arguments."""
    trainer, inputs = built(options, 12)
    agent = program.agent_shapes(program.Signature.of(trainer, inputs)), inputs.per_agent
    wave = jax.tree.map(lambda x: jax.ShapeDtypeStruct((3, *x.shape), x.dtype), agent)
    advance = partial(program.advance_agent, dataclasses.replace(trainer, lockstep=lockstep))
    return jax.jit(devices.for_wave(advance, 3, 2, 3)).trace(*wave, inputs.shared, np.int32(0), np.int32(1))


def lowered(loop):
    return loop.lower(lowering_platforms=("cuda", "tpu")).as_text()


def waits_for_the_host(program):
    """The branches and the loops of unknown length. A choice between platforms is made in compiling."""
    here = sum(
        each.primitive.name in ("while", "cond") and not each.params.get("branches_platforms") for each in program.eqns
    )
    return here + sum(map(waits_for_the_host, jax.extend.core.subjaxprs(program)))


@pytest.mark.parametrize("algo", [algo for algo in learning.LEARNERS if algo not in ("pathwise", "best")])
@pytest.mark.parametrize(("env", "precision"), [("inventory", "bfloat16"), ("maze", None)])
def test_every_learner_lowers_for_cuda_and_tpu_with_nothing_that_waits_for_the_host(algo, env, precision):
    """By default its products take tensor cores."""
    loop = traced({"algo": algo, "env": env} | ({"precision": precision} if precision else {}), lockstep=True)
    text = lowered(loop)
    assert ("bf16" in text, "HIGH," in text) == ((True, False) if precision else (False, True))
    assert "callback" not in text and waits_for_the_host(loop.jaxpr.jaxpr) == 0


def test_best_and_with_it_pathwise_lower_for_cuda_and_tpu():
    """These branch, between stages and to check the gradient."""
    assert "callback" not in lowered(traced({"algo": "best", "env": "hedge"}, lockstep=True))


def test_the_usual_loop_would_wait():
    assert waits_for_the_host(traced({"env": "inventory"}, lockstep=False).jaxpr.jaxpr) >= 3


def test_agents_in_one_wave_exchange_nothing(tmp_path):
    """Beside an agent whose numbers overflow, another learns just what it does beside a sound one."""
    options = TINY | {"seeds": 2, "width": 4}
    one = rcai.train(tmp_path / "one", sweep={"lr": [0.001, 1e30]}, **options)
    other = rcai.train(tmp_path / "other", sweep={"lr": [0.001, 0.002]}, **options)
    assert (len(one.diverged), other.diverged, set(one.agents.width)) == (2, [], {4})
    np.testing.assert_equal(weights(tmp_path / "one", one.variant), weights(tmp_path / "other", other.variant))


def test_the_preset_paper_keeps_float32():
    assert "HIGH," not in lowered(traced({"preset": "paper"}, lockstep=True))


@pytest.mark.parametrize(
    "options",
    [
        TINY | {"preset": "fast", "steps": 230},
        {"env": "inventory", "hidden": [4, 4], "batch_size": 8, "envs": 4, "steps": 700},
        {"algo": "rspg", "steps": 1600, "batch_size": 2, "hidden": [8]},
    ],
    ids=["one environment", "several", "rspg"],
)
def test_the_lockstep_loop_trains_the_same_agents_wherever_it_is_cut(tmp_path, monkeypatch, options):
    options = options | {"eta": 0.001, "seeds": 2}
    rcai.train(tmp_path / "usual", log_every=100, **options)
    monkeypatch.setenv("RCAI_LOCKSTEP", "1")
    afresh = cache(program.compile_program.__wrapped__)
    monkeypatch.setattr(loop, "compile_program", afresh)
    for name, every in (("lockstep", 100), ("cut", 70)):
        rcai.train(tmp_path / name, width=2, log_every=every, **options)
    assert afresh.cache_info().misses == 1
    np.testing.assert_equal(weights(tmp_path / "cut"), weights(tmp_path / "lockstep"))
    np.testing.assert_allclose(*(weights(tmp_path / name)[0.001, 1] for name in ("usual", "lockstep")), atol=1e-3)
    np.testing.assert_allclose(*(table(tmp_path / name, "training").cost for name in ("usual", "lockstep")), rtol=1e-2)


@pytest.fixture
def small_heap():
    """A collection passes over what earlier tests left, which would take seconds to search."""
    gc.freeze()
    yield
    gc.unfreeze()


def short_of_memory(monkeypatch, owner, name, fits):
    """`name` fails as a full device does, unless `fits` its arguments."""
    usual = getattr(owner, name)

    def tried(*arguments):
        if not fits(*arguments):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 3 GiB.")
        return usual(*arguments)

    monkeypatch.setattr(owner, name, tried)


def test_training_that_does_not_fit_goes_on_in_smaller_batches(trained, tmp_path, monkeypatch, small_heap):
    short_of_memory(monkeypatch, worker, "Run", lambda members, *_: len(members[0].batch.agents) <= 2)
    rcai.train(tmp_path / "small", eta=[0, 0.01], seeds=3, width=2, **TINY)
    assert [len(batch.agents) for batch in batches(tmp_path / "small")[1]] == [2, 2, 2]
    assert len(table(tmp_path / "small", "agents")) == 6
    np.testing.assert_equal(weights(tmp_path / "small"), weights(trained))

    short_of_memory(monkeypatch, worker, "Run", lambda *_: False)
    with pytest.raises(rcai.RunError, match="ran out of memory on 1 agent"):
        rcai.train(tmp_path / "none", seeds=3, **TINY)


def test_memory_that_runs_out_in_a_later_call_is_freed_before_a_smaller_batch_starts(tmp_path, monkeypatch, small_heap):
    """jaxlib then raises a ValueError. Python's own collections are off, so only rcai can free the failed run."""
    failed = []

    class Cramped(worker.Run):
        def __init__(self, members, *others):
            assert not any(run() for run in failed)
            super().__init__(members, *others)
            self.fits = len(members[0].batch.agents) == 1

        def run(self, *callbacks):
            if self.fits:
                return super().run(*callbacks)
            failed.append(weakref.ref(self))
            self.error = ValueError("RESOURCE_EXHAUSTED: Out of memory allocating 3221225472 bytes.")
            raise self.error

    monkeypatch.setattr(worker, "Run", Cramped)
    gc.disable()
    try:
        rcai.train(tmp_path, eta=0, seeds=2, **TINY)
    finally:
        gc.enable()
    assert len(failed) == 1 and len(table(tmp_path, "agents")) == 2


def test_a_task_in_float64_lowers_for_a_gpu_and_is_refused_on_a_tpu():
    doubling = jax.jit(partial(in_float64, lambda x: 2 * x)).trace(Bits.of_float(0.1))
    assert "f64" in doubling.lower(lowering_platforms=("cuda",)).as_text()
    with pytest.raises(rcai.InputError, match="JAX_PLATFORMS=cpu"):
        doubling.lower(lowering_platforms=("tpu",))


def test_evaluation_that_does_not_fit_goes_on_in_smaller_blocks(trained, tmp_path, monkeypatch):
    whole = rcai.robustness(shutil.copytree(trained, tmp_path / "whole"), lengths=[1], episodes=5).summary
    short_of_memory(
        monkeypatch, JaxEvaluator, "_play", lambda *given: given[-1].block <= 2 or given[1].__name__ == "_trace"
    )
    np.testing.assert_allclose(rcai.robustness(trained, lengths=[1], episodes=5).summary["mean"], whole["mean"], 1e-4)


def test_few_agents_on_an_accelerator_share_two_widths_unless_they_are_large(monkeypatch):
    monkeypatch.setattr(devices, "is_cpu", lambda _: False)
    monkeypatch.setattr(devices, "memory", lambda _: 2**40)

    def widths(**options):
        parts = built({"preset": "fast"} | options)
        lanes = jax.local_devices()[:1]
        return [layout.lay_out(*parts, Request(eta=(0,), seeds=n), lanes, n).width for n in (1, 2, 8, 9, 16, 20)]

    assert widths() == [8, 8, 8, 16, 16, 20] and widths(hidden=[512]) == [1, 2, 8, 9, 16, 20]


def test_a_batch_on_an_accelerator_leaves_the_host_room_for_the_copies_of_a_checkpoint(monkeypatch):
    trainer, inputs = built({"preset": "paper"})
    monkeypatch.setattr(devices, "is_cpu", lambda _: False)
    monkeypatch.setattr(devices, "memory", lambda _: 2**40)
    monkeypatch.setattr(devices, "host_memory", lambda: 400 * layout.state_bytes(trainer, inputs))
    chosen = layout.lay_out(trainer, inputs, Request(eta=(0,), seeds=1000), jax.local_devices()[:1], 1000)
    assert 50 < chosen.agents_per_batch <= 80  # on the host, joined, as bytes, and as a file: four copies in 80%
