"""The loop that GPUs and TPUs get, checked without one."""

import dataclasses
from functools import cache, partial

import jax
import jax.extend
import numpy as np
import pytest
from support import TINY, built, table, weights

import rcai
from rcai import agents, devices
from rcai.training import loop, program


def traced(options, lockstep):
    """The loop of a wave of three agents, with the shapes of its arguments."""
    trainer, inputs = built(options, 12)
    own = program.agent_shapes(program.Signature.of(trainer, inputs)), inputs.own
    wave = jax.tree.map(lambda x: jax.ShapeDtypeStruct((3, *x.shape), x.dtype), own)
    advance = partial(program.advance_agent, dataclasses.replace(trainer, lockstep=lockstep))
    return jax.jit(devices.for_wave(advance, 3, 2, 3)).trace(*wave, inputs.shared, np.int32(0), np.int32(1))


def lowered(loop):
    return loop.lower(lowering_platforms=("cuda", "tpu")).as_text()


def waits_for_the_host(program):
    """The branches and the loops of unknown length. A choice between platforms is made in compiling."""
    own = sum(
        each.primitive.name in ("while", "cond") and not each.params.get("branches_platforms") for each in program.eqns
    )
    return own + sum(map(waits_for_the_host, jax.extend.core.subjaxprs(program)))


@pytest.mark.parametrize("algo", agents.LEARNERS)
@pytest.mark.parametrize(("env", "precision"), [("inventory", "bfloat16"), ("maze", "tensorfloat32")])
def test_every_learner_lowers_for_cuda_and_tpu_with_nothing_that_waits_for_the_host(algo, env, precision):
    loop = traced({"algo": algo, "env": env, "precision": precision}, lockstep=True)
    text = lowered(loop)
    assert ("bf16" in text) == (precision == "bfloat16")
    assert "callback" not in text and waits_for_the_host(loop.jaxpr.jaxpr) == 0


def test_the_usual_loop_would_wait():
    assert waits_for_the_host(traced({"env": "inventory"}, lockstep=False).jaxpr.jaxpr) >= 3


def test_agents_in_one_wave_exchange_nothing(tmp_path):
    """Beside an agent whose numbers overflow, another learns just what it does beside a sound one."""
    options = TINY | {"preset": "fast", "loss": "paper", "seeds": 1, "width": 2}
    assert rcai.train(tmp_path / "one", eta=[0.001, 500], **options).diverged == [(500, 0)]
    assert rcai.train(tmp_path / "other", eta=[0.001, 0.002], **options).diverged == []
    np.testing.assert_array_equal(*(weights(tmp_path / name)[0.001, 0] for name in ("one", "other")))


def test_the_preset_paper_keeps_float32_and_the_default_takes_tensor_cores():
    assert "HIGH," not in lowered(traced({"preset": "paper"}, lockstep=True))
    assert "HIGH," in lowered(traced({}, lockstep=True))


@pytest.mark.parametrize(
    "options",
    [
        TINY | {"preset": "fast", "steps": 230},
        TINY | {"env": "inventory", "envs": 4, "steps": 700},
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
