"""Each way that training fails is named, with advice that fits it, and a sound run gets no warning."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from support import PROBES, table

import rcai
from rcai.notices import kinds
from rcai.stats.diagnostics import Diagnosis
from rcai.store.folder import Variant

SHARE = np.arange(1, 21) / 20
SETTLED = 100 + 900 * np.exp(-20 * SHARE)
SETTINGS = {"algo": "rsac", "env": "pendulum", "steps": 400, "warmup": 100, "auto": True, "epsilon": None}
AT_RANDOM = {"random_cost": 1000, "random_cost_std": 50, "random_episodes": 100, "step_scale": 10}


@pytest.fixture
def warnings():
    """Of four seeds with these learning curves."""
    variant = Variant("tiny", SETTINGS, {}, {}, {}, "cpu", [], AT_RANDOM)

    def of(curves, eta=0.0, at_bound=0.1, **settings):
        usual = {"variant": "tiny", "eta": eta, "step": 400 * SHARE, "cost_std": 50, "episodes": 100, "epsilon": 0.1}
        log = [pd.DataFrame(usual | {"seed": i, "cost": cost, "at_bound": at_bound}) for i, cost in enumerate(curves)]
        own = dataclasses.replace(variant, settings=variant.settings | settings)
        return Diagnosis(own, pd.concat(log, ignore_index=True)).warnings()

    return of


def test_a_sound_run_gets_no_warning(warnings):
    assert warnings([SETTLED] * 4) == warnings([SETTLED] * 4, eta=0.02) == []


@pytest.mark.parametrize(
    ("last", "options", "kind", "facts"),
    [
        (1000, {}, "no-better-than-random", ["seed 3", "1000", "--steps"]),
        (1000, {"auto": False}, "no-better-than-random", ["--preset auto"]),
        (1000, {"epsilon": 50}, "no-better-than-random", ["--epsilon out"]),
        (1000, {"at_bound": 1.0}, "stuck", ["seed 3", "1000", "--lr"]),
        (1000 - 900 * SHARE, {}, "still-improving", ["seed 3", "--from"]),
        (600, {}, "behind", ["seed 3", "100"]),
        (SETTLED, {"eta": 5}, "eta-too-large", ["from 0.01 to 0.16"]),
        (SETTLED, {"eta": 1e-5}, "eta-too-small", ["from 0.01 to 0.16"]),
        (1000, {"tail": 0.05}, "no-better-than-random", ["tiny at tail 0.05: seed 3"]),
    ],
)
def test_a_failure_is_named_with_its_cure(warnings, last, options, kind, facts):
    (found,) = [notice for notice in warnings([SETTLED] * 3 + [last], **options) if notice.kind == kind]
    assert [fact for fact in facts if fact not in found] == [], found


@pytest.mark.parametrize("options", [{"limit": ["mean(info.cost) <= 1"]}, {"eta": 0.02}])
def test_a_slight_drift_near_a_random_policy_s_mean_is_not_learning(options):
    variant = Variant("v", SETTINGS | options, {}, {}, {}, "cpu", [], AT_RANDOM)
    log = log_of({options.get("eta", 0): 1002 - 3 * SHARE}, cost_std=0.1)
    assert "still-improving" not in kinds(Diagnosis(variant, log).warnings())


def log_of(curves, **columns):
    """Four seeds for each η of {η: learning curve}."""
    usual = {"variant": "v", "step": 400 * SHARE, "cost_std": 50, "episodes": 100} | columns
    rows = [usual | {"eta": eta, "seed": seed, "cost": cost} for eta, cost in curves.items() for seed in range(4)]
    return pd.concat(map(pd.DataFrame, rows), ignore_index=True)


def warned(log, chosen=AT_RANDOM):
    variant = Variant("v", SETTINGS | {"algo": "rspg"}, {}, {}, {}, "cpu", [], chosen)
    return {notice.kind: notice for notice in Diagnosis(variant, log).warnings()}


@pytest.mark.parametrize(
    ("curves", "expected"),
    [
        ({0: 1000 - 900 * SHARE, 5: 1000}, "still-improving"),
        ({5: 1000}, "eta-perhaps-too-large"),
        ({0: SETTLED, 5: 1000}, "eta-too-large"),
    ],
)
def test_eta_is_judged_only_by_the_spread_of_a_policy_that_has_learned(curves, expected):
    assert warned(log_of(curves, cap_rate=0.9, cap_bias=9000)).keys() == {expected, "no-better-than-random"}


@pytest.mark.parametrize(
    ("rate", "bias", "kind"),
    [(0.003, 500, "capped-events"), (0.003, 9000, "capped-errors"), (0.5, 30, "capped-errors")],
)
def test_the_cap_is_said_to_hide_only_what_the_costs_could_hold(rate, bias, kind):
    found = warned(log_of({0.02: SETTLED}, cap_rate=rate, cap_bias=bias))
    assert found.keys() == {kind} and (f"{bias:.2g}" in found[kind]) == (kind == "capped-events")


def test_eta_is_not_judged_by_a_spread_that_is_still_shrinking():
    assert "eta-too-large" not in warned(log_of({0: SETTLED, 5: SETTLED}, cost_std=300 * (1.05 - SHARE)))


def test_a_constant_in_every_cost_hides_no_failure_and_invents_none():
    shifted = AT_RANDOM | {"random_cost": 5_001_000}
    found = warned(log_of({0: 5_001_003}), shifted)["no-better-than-random"]
    assert "(0, 1, 2, 3)" in found and "5001003" in found
    rounded = log_of({0: 1e9}, cost_std=1)
    rounded.loc[rounded.seed == 3, "cost"] += 64  # float32's next number
    assert not warned(rounded, AT_RANDOM | {"random_cost": 1e9 + 20})


@pytest.mark.parametrize(
    ("eta", "columns", "is_far"),
    [
        (0, {"start_value": 130, "q": 9e4}, False),  # random detours may well cost that much
        (0, {"start_value": 400}, True),
        (0, {"start_value": -200}, True),
        (0, {"start_value": 400, "epsilon": 500, "entropy": -2}, False),
        (0.02, {"start_value": 400}, False),
        (0.02, {"start_value": 4000}, True),
        (0.02, {"start_value": -200}, True),
        (-0.02, {"start_value": -200}, False),
        (0, {"q": 900}, False),
        (-0.02, {"q": -17_000}, True),
    ],
)
def test_critics_are_named_whose_values_neither_risk_nor_entropy_accounts_for(eta, columns, is_far):
    found = warned(log_of({eta: SETTLED}, **columns))
    assert ("4 of 4 seeds" in found.get("wrong-critics", "")) == is_far, found


def test_a_constant_in_every_cost_hides_no_critic_s_error():
    shifted = AT_RANDOM | {"random_cost": 1_001_000}
    assert "1002000" in warned(log_of({0: SETTLED + 1e6}, start_value=1_002_000), shifted)["wrong-critics"]
    assert warned(log_of({0: SETTLED + 1e6}, start_value=1_000_130), shifted) == {}


def test_the_logged_value_of_a_start_is_the_episode_s_risk(tmp_path):
    """Lottery costs 10 at chance 0.1, whatever the action."""
    options = {"steps": 3000, "hidden": [8], "batch_size": 64, "envs": 4, "log_every": 600}
    trained = rcai.train(tmp_path, env=f"{PROBES}:Lottery", episodic=True, eta=[0, 0.2], seeds=1, **options)
    values = table(tmp_path, "training").groupby("eta").start_value.last()
    assert values.tolist() == pytest.approx([1, np.log(0.9 + 0.1 * np.exp(2)) / 0.2], abs=0.45)
    assert "wrong-critics" not in kinds(trained.warnings)
