import itertools
import json
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from support import PROBES, ROOT, TINY, assert_same_agents, batches, built, contents, table, weights

import rcai
from rcai import devices
from rcai.store.folder import Folder
from rcai.tasks import built_in
from rcai.training import program
from rcai.training.defaults import resolve
from rcai.training.layout import bytes_per_agent, lay_out
from rcai.training.plan import plan_all
from rcai.training.request import Request

# Where they can, tests take the sizes of a pinned run, and so find its program in the cache.
SEVERAL = {"hidden": [4, 4], "batch_size": 8, "envs": 4}
EPISODES = {"algo": "rspg", "steps": 4100, "batch_size": 2, "hidden": [8]}


def test_the_folder_accumulates_and_a_repeat_trains_nothing(trained):
    before = contents(trained)
    assert rcai.train(trained, eta=[0.01, -0.0, 1e-2], seeds=3, **TINY).trained == 0
    assert all(path.read_bytes() == data for path, data in before.items() if path.name != "variant.json")
    assert rcai.train(trained, eta=0.01, seeds=4, **TINY).trained == 1
    assert rcai.train(trained, eta=-0.02, seeds=1, first_seed=7, like="tiny").trained == 1
    agents = table(trained, "agents")
    assert set(agents.variant) == {"tiny"} and set(agents.status) == {"done"} and set(agents.steps) == {400}
    assert agents[agents.eta == 0.01].seed.tolist() == [0, 1, 2, 3]
    assert agents[agents.eta == -0.02].seed.tolist() == [7]


def test_other_settings_make_another_variant_and_a_taken_name_is_refused(trained):
    assert rcai.train(trained, seeds=1, **TINY | {"steps": 600}).variant != "tiny"
    assert rcai.train(trained, seeds=1, env_params={"l": 1}, lr=resolve({})[0].lr, **TINY).variant == "tiny"
    with pytest.raises(rcai.InputError, match="steps is 400, not 600"):
        rcai.train(trained, seeds=1, name="tiny", **TINY | {"steps": 600})
    with pytest.raises(rcai.InputError, match="Several agents fit"):
        rcai.load_policy(trained, eta=0, seed=0)


def test_a_run_that_ends_within_its_warm_up_is_called_untrained(trained):
    assert "untrained" not in str(rcai.train(trained, seeds=1, **TINY).warnings)
    (warning,) = rcai.train(trained, seeds=1, **TINY | {"warmup": 400}).warnings
    assert "untrained" in warning


@pytest.mark.parametrize("options", [{"episodic": False, "envs": 1}, {"preset": "fast"}, {"algo": "cvar", "tail": 1}])
def test_like_keeps_the_settings_that_a_record_leaves_out(tmp_path, options):
    folder = Folder(tmp_path)
    (plan,) = plan_all(folder, {"env": "inventory", "name": "first", **options})
    folder.create()
    folder.register(plan.variant, None)
    assert plan_all(folder, {"like": "first"})[0].variant.identity == plan.variant.identity


@pytest.mark.parametrize("preset", ["auto", "quick", "fast", "paper"])
def test_a_preset_is_what_the_manuals_table_says(preset):
    lines = (ROOT / "docs" / "training.md").read_text().splitlines()
    header = next(line for line in lines if line.startswith("| | `auto`"))
    column = [cell.strip(" `") for cell in header.split("|")].index(preset)
    settings, compared = resolve({"preset": preset, "env": "CartPole-v1"}, horizon=200)[0], set()
    for cells in (line.split("|") for line in lines if line.startswith("| `--") and line.count("|") == 6):
        (name,) = [flag.replace("-", "_") for flag in re.findall(r"`--([a-z-]+)`", cells[1])]
        value = getattr(settings, name)
        shown = " ".join(map(str, value)) if name == "hidden" else "annealed" if value is None else value
        shown = ("no", "yes")[value] if isinstance(value, bool) else shown
        assert cells[column].strip().replace(",", "") == (f"{shown:.10g}" if isinstance(shown, float) else str(shown))
        compared.add(name)
    assert compared >= set(type(settings).presets[preset]) - {"auto", "rule"}


def test_the_task_wins_over_the_preset_and_an_option_over_both():
    preset, of_lqg = resolve({"preset": "paper"})[0], built_in("lqg").defaults["rsac"]
    lqg = resolve({"preset": "paper", "env": "lqg", "steps": 5})[0]
    assert (lqg.hidden, lqg.gamma, lqg.steps) == (preset.hidden, of_lqg["gamma"], 5) and lqg.gamma != preset.gamma
    assert resolve({"preset": "auto", "env": "lqg"})[0].gamma != lqg.gamma
    assert resolve({"algo": "rspg", "env": "cliff"})[0].steps == built_in("cliff").defaults["rspg"]["steps"]
    assert [resolve({"env": env})[0].auto for env in ("pendulum", "lqg", "hedge", "CartPole-v1")] == [1, 0, 1, 1]
    assert [resolve({"preset": "fast", "steps": steps})[0].warmup for steps in (200, 3000, 50_000)] == [100, 300, 1000]
    assert resolve({"warmup": 7})[0].warmup == 7 and resolve({"steps": 3000})[1].endswith("-steps3000")


def test_an_agent_depends_on_its_seed_and_not_on_its_neighbours(trained, tmp_path):
    rcai.train(tmp_path / "alone", eta=0.01, seeds=1, first_seed=2, **TINY)
    rcai.train(tmp_path / "wide", eta=[0, 0.01, 1e-8], seeds=3, width=4, **TINY)
    together, wide = weights(trained), weights(tmp_path / "wide")
    np.testing.assert_array_equal(weights(tmp_path / "alone")[0.01, 2], together[0.01, 2])
    # A vmap rounds otherwise. Now and then that tips a ReLU over, and one agent drifts by a fraction of a step.
    *others, furthest = sorted(np.abs(wide[agent] - together[agent]).max() for agent in together)
    assert max(others) < 1e-4 and furthest < 3e-3
    np.testing.assert_allclose(wide[1e-8, 1], wide[0, 1], atol=1e-4)
    assert np.abs(together[0, 1] - together[0, 2]).max() > 0.1
    assert np.abs(together[0, 1] - together[0.01, 1]).max() > 1e-4
    assert set(table(tmp_path / "wide", "agents").width) == {4}


def test_a_seed_has_the_same_bits_alone_and_among_2_3_and_7(trained, tmp_path):
    for seeds in (1, 2, 7):
        rcai.train(tmp_path / str(seeds), eta=0.01, seeds=seeds, **TINY)
        np.testing.assert_array_equal(weights(tmp_path / str(seeds))[0.01, 0], weights(trained)[0.01, 0])


def test_the_width_is_never_more_than_the_agents(tmp_path):
    assert rcai.train(tmp_path, seeds=1, width=64, **TINY).agents.width.tolist() == [1]


def test_logging_and_batching_change_no_bit(trained, tmp_path):
    rcai.train(tmp_path / "often", eta=[0, 0.01], seeds=3, log_every=20, agents_per_batch=4, **TINY)
    assert len(batches(tmp_path / "often")[1]) == 2
    np.testing.assert_equal(weights(tmp_path / "often"), weights(trained))
    often, rarely = table(tmp_path / "often", "training"), table(trained, "training")
    assert (len(often), len(rarely)) == (6 * 20, 6 * 2)
    assert often.cost.dropna().tolist() == rarely.cost.tolist()


def stop_at(share):
    def progress(now):
        if share <= now.done < 1:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    "options",
    [
        TINY | {"log_every": 70},
        SEVERAL | {"env": "inventory", "steps": 2400},
        EPISODES,
    ],
    ids=["rsac", "explorers", "rspg"],
)
def test_an_interrupted_run_continues_to_the_same_bits(tmp_path, options):
    options = {"eta": [0.01], "seeds": 3} | options
    rcai.train(tmp_path / "whole", **options)
    for share in (0.1, 0.5, 0.8):
        with pytest.raises(KeyboardInterrupt):
            rcai.train(tmp_path / "cut", progress=stop_at(share), **options)
    store, (batch,) = batches(tmp_path / "cut")
    assert 0.8 * options["steps"] <= batch.steps < options["steps"] and store.load(batch, "state")
    assert set(table(tmp_path / "cut", "agents").status) == {"partial"}
    assert rcai.status(tmp_path / "cut").interrupted.tolist() == [3]

    seen = []
    rcai.train(tmp_path / "cut", progress=seen.append, **options)
    assert round(min(now.done for now in seen), 9) >= 0.8
    assert_same_agents(tmp_path / "whole", tmp_path / "cut")
    assert not store.load(batch, "state")
    np.testing.assert_equal(store.load(batch, "ranges"), batches(tmp_path / "whole")[0].load(batch, "ranges"))


def test_at_the_default_buffer_new_etas_rates_and_steps_compile_nothing(tmp_path):
    def begin(**options):
        with pytest.raises(KeyboardInterrupt):
            rcai.train(tmp_path, progress=stop_at(1e-6), **SEVERAL, **options)
        return program.compile_program.cache_info().misses

    assert begin(seeds=1) == begin(eta=[-1, 0.3], seeds=2, lr=0.01, steps=5_000_000)


def test_four_devices_train_the_same_agents_and_a_second_process_finds_their_program_in_the_cache(tmp_path):
    script = f"""
import sys, jax, rcai
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
rcai.train(sys.argv[1], eta=float(sys.argv[2]), seeds=int(sys.argv[3]), **{EPISODES})
print(events.count("/jax/compilation_cache/cache_misses"))
"""
    env = {key: value for key, value in os.environ.items() if key != "JAX_NUM_CPU_DEVICES"}
    env["XLA_FLAGS"] += " --xla_force_host_platform_device_count=4"
    env |= {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    misses = [
        int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "four", eta, seeds], env=env))
        for eta, seeds in (("-0.3", "2"), ("0.01", "7"))
    ]
    assert misses[0] > 0 and misses[1] == 0
    four = weights(tmp_path / "four")
    assert len(four) == 9 and set(table(tmp_path / "four", "agents").device) == {"4 × cpu"}
    rcai.train(tmp_path / "two", eta=0.01, seeds=3, **EPISODES)
    for seed in range(3):
        np.testing.assert_array_equal(four[0.01, seed], weights(tmp_path / "two")[0.01, seed])


def test_the_compiled_loop_never_copies_the_replay_buffer():
    signature = program.Signature.of(*built(TINY))
    hlo = program.compile_program(signature, jax.local_devices()[0], 1).advance.as_text()
    assert "f32[300,9]" in hlo and not re.search(r"= f32\[(1,)?300,9\]\S* copy\(", hlo)


def test_a_diverged_agent_is_marked_and_the_others_finish(tmp_path, undrawn):
    options = {"env": f"{PROBES}:Lottery", "env_params": {"loss": 1000}, "loss": "paper", "seeds": 2, **TINY}
    options["preset"] = "fast"
    result = rcai.train(tmp_path, eta=[0, -1], **options)
    assert result.diverged == [(-1, 0), (-1, 1)]
    assert table(tmp_path, "agents").status.tolist() == ["diverged"] * 2 + ["done"] * 2
    assert rcai.train(tmp_path, eta=[0, -1], **options).diverged == []
    rcai.robustness(tmp_path, episodes=4)
    assert table(tmp_path, "robustness").cost.isna().tolist() == [True] * 8 + [False] * 8
    assert rcai.report(tmp_path).summary.diverged.tolist() == [2, 0] and rcai.plot(tmp_path)
    with pytest.raises(rcai.InputError, match="diverged"):
        rcai.load_policy(tmp_path, -1, 0)


@pytest.mark.parametrize("is_cpu", [True, False])
def test_ten_thousand_seeds_go_in_batches_that_fit(monkeypatch, is_cpu):
    monkeypatch.setattr(devices, "memory", lambda _: 4 * 2**30)
    monkeypatch.setattr(devices, "is_cpu", lambda _: is_cpu)
    trainer, inputs = built({"preset": "paper"})
    layout = lay_out(trainer, inputs, Request(eta=(0,), seeds=10_000), jax.local_devices()[:1], 10_000)
    assert 10 < layout.agents_per_batch < 4 * 2**30 / bytes_per_agent(trainer, inputs, is_cpu)
    assert layout.width == (1 if is_cpu else layout.agents_per_batch)


def test_each_control_changes_training_and_belongs_to_the_variant(tmp_path):
    drawn = {"randomize": {"l": (0.8, 1.2)}}
    controls = {"plain": {}, "noise": {"action_noise": 0.5}, "drawn": drawn}
    controls["redrawn"] = drawn | {"redraw_every": 5}
    for name, control in controls.items():
        rcai.train(tmp_path, seeds=1, name=name, **EPISODES | control)
    for one, other in itertools.combinations(controls, 2):
        assert np.abs(weights(tmp_path, one)[0, 0] - weights(tmp_path, other)[0, 0]).max() > 1e-3
    record = json.loads((tmp_path / "variants" / "drawn" / "variant.json").read_text())
    assert record["settings"]["randomize"] == {"length": [0.8, 1.2]} and record["packages"]["jax"] == jax.__version__
    assert pd.read_parquet(tmp_path / "agents.parquet").variant.nunique() == 4


def test_reduced_precision_is_another_variant_with_nearly_the_same_costs(tmp_path):
    rcai.train(tmp_path, seeds=1, name="full", steps=1600, **SEVERAL)
    rcai.train(tmp_path, like="full", precision="bfloat16", seeds=1, name="half")
    half, full = (rcai.load_policy(tmp_path, variant=name)(np.ones((1, 3))) for name in ("half", "full"))
    assert half != full and half.dtype == np.float32
    np.testing.assert_allclose(half, full, atol=0.2)
