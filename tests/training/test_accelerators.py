"""The loop that GPUs and TPUs get, checked without one."""

import dataclasses
from functools import cache, partial

import jax
import numpy as np
import pytest
from support import TINY, table, task_named, weights

import rcai
from rcai import agents, devices
from rcai.training import loop, program
from rcai.training.settings import resolve


def lowered(options):
    settings = resolve(options, 12)[0]
    learner, inputs = program.build(settings, task_named(settings.env))
    own = program.agent_shapes(program.Signature.of(learner, inputs)), inputs.own
    wave = jax.tree.map(lambda x: jax.ShapeDtypeStruct((3, *x.shape), x.dtype), own)
    advance = partial(program.advance_agent, dataclasses.replace(learner, lockstep=True))
    export = jax.export.export(jax.jit(devices.for_wave(advance, 3, 2, 3)), platforms=["cuda", "tpu"])
    return export(*wave, inputs.shared, np.int32(0), np.int32(1))


@pytest.mark.parametrize("algo", agents.LEARNERS)
@pytest.mark.parametrize(("env", "precision"), [("inventory", "bfloat16"), ("maze", "tensorfloat32")])
def test_every_learner_lowers_for_cuda_and_tpu_to_one_device_that_exchanges_nothing(algo, env, precision):
    exported = lowered({"algo": algo, "env": env, "precision": precision})
    text = exported.mlir_module()
    assert exported.nr_devices == 1 and ("bf16" in text) == (precision == "bfloat16")
    assert not [word for word in ("all_reduce", "all_gather", "collective", "callback") if word in text]


def test_the_preset_paper_keeps_float32_and_the_default_takes_tensor_cores():
    assert "HIGH," not in lowered({"preset": "paper"}).mlir_module()
    assert "HIGH," in lowered({}).mlir_module()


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
