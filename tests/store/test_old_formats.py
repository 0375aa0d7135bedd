"""The storage promise. Releases 0.1.0 to 0.4.0 wrote tests/data/format-1 to format-4: never regenerate those."""

import itertools
import json
import re
import shutil
from contextlib import nullcontext, suppress

import numpy as np
import pandas as pd
import pytest
from support import ROOT, TINY, contents, crashing, read_only, table, weights

import rcai
from rcai.notices import kinds
from rcai.store.batches import BatchStore, read_table
from rcai.store.certificates import attempts, holders
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder
from rcai.store.steps import load_recording

DATA = ROOT / "tests" / "data"
FORMATS = (1, 2, 3)
EXPECTED = {number: json.loads((DATA / f"format-{number}.json").read_text()) for number in (*FORMATS, 4)}
WAY = ["eval_seed", "deterministic", "env_args", "env_hash"]


def copy(number, tmp_path, name="old"):
    return shutil.copytree(DATA / f"format-{number}", tmp_path / name)


def evaluations(path, names=None):
    return list_evaluations(Folder(path), Folder(path).select(names))


def everything(path, names=None):
    """All that rcai reads from a folder, or from some of its variants, but its recording."""
    folder = Folder(path)
    variants = folder.select(names)
    stores = [BatchStore(folder, variant) for variant in variants]
    certificates = [attempt for attempt in attempts(folder) if names is None or attempt.variant in names]
    tables = {name: read_table(folder, name, variants) for name in ("agents", "training", "gains", "policy")}
    return {
        "variants": [variant.record() for variant in variants],
        "tables": {name: rows.to_dict("list") for name, rows in tables.items()},
        "episodes": [
            (
                each.variant.name,
                each.protocol,
                each.varied,
                each.is_repeatable,
                [*map(each.load, ("cost", *each.recorded))],
            )
            for each in evaluations(path, names)
        ],
        "batches": [(vars(batch), store.groups(batch)) for store in stores for batch in store.all()],
        "certified": [(attempt.made, holders(folder)[attempt.fingerprint]) for attempt in certificates],
    }


def stored(path):
    return {file.relative_to(path): data for file, data in contents(path).items() if file.parent.name != "locks"}


def never_rewritten(path):
    """The bytes of every batch, certificate and copy of code."""
    found = {file.relative_to(path): data for file, data in contents(path).items()}
    return {
        file: data
        for file, data in found.items()
        if file.parts[0] in ("variants", "certificates") and "variant.json" not in file.name
    }


def formats_in(path):
    return {json.loads(record.read_text()).get("format") for record in path.glob("variants/*/variant.json")}


def edit(path, name, **settings):
    """Make a variant as its release would have recorded it with these settings, and with no agents yet."""
    home = path / "variants" / name
    record = json.loads((home / "variant.json").read_text())
    record["settings"] |= settings
    (home / "variant.json").write_text(json.dumps(record))
    shutil.rmtree(home / "batches")


@pytest.mark.parametrize("number", EXPECTED)
def test_a_read_only_folder_opens_whole_and_reading_changes_no_folder(tmp_path, number):
    old = copy(number, tmp_path)
    before, rows = contents(old), EXPECTED[number]["rows"]
    found = everything(old)
    rcai.list_variants(old), rcai.status(old)
    assert contents(old) == before
    assert {name: len(table(old, name)) for name in rows} == rows
    assert sum(signals[0][2].size for *_, signals in found["episodes"]) == rows["robustness"]
    assert [len(found["tables"][name]["seed"]) for name in ("agents", "training")] == [rows["agents"], rows["training"]]

    shutil.rmtree(old / "agents.parquet")
    with read_only():
        np.testing.assert_equal(everything(old), found)


@pytest.mark.parametrize("number", FORMATS)
def test_a_migration_loses_nothing_wherever_it_is_killed(tmp_path, number):
    original = copy(number, tmp_path, "original")
    expected, files = everything(original), never_rewritten(original)
    Folder(whole := copy(number, tmp_path, "whole")).create()
    before = stored(original)
    for survives in itertools.count():
        old = copy(number, tmp_path, f"killed after {survives} files")
        with crashing(survives), suppress(rcai.RunError):
            Folder(old).create()
        if formats_in(old) == {4}:
            break
        # The marker goes first, so that an earlier release refuses the folder before it holds anything new.
        assert json.loads((old / "rcai.json").read_text()) == {"format_version": 4 if survives else number}
        # The variants whose files are as the kill before this one left them were read then.
        changed = {word for file, _ in stored(old).items() ^ before.items() for word in re.split("[/.]", str(file))}
        names, before = None if survives < 2 else sorted(changed & Folder(old).variants().keys()), stored(old)
        with read_only():
            np.testing.assert_equal(everything(old, names), everything(original, names))
        Folder(old).create()
        assert stored(old) == stored(whole)
    assert stored(old) == stored(whole) and not list(old.rglob("*.tmp"))
    assert survives > len(expected["variants"]) and never_rewritten(old) == files

    for name in Folder(old).variants():  # a writer deletes the rows that belong to nobody
        BatchStore(Folder(old), Folder(old).get(name)).repair()
    np.testing.assert_equal(everything(old), expected)
    for name in EXPECTED[number]["rows"]:
        rows = table(original, name)
        rows = rows.fillna({"env_args": "", "env_hash": ""})
        pd.testing.assert_frame_equal(table(old, name)[rows.columns], rows, check_exact=True)
    assert table(old, "robustness").groupby(WAY).size().sum() == EXPECTED[number]["rows"]["robustness"]
    assert (load_recording(Folder(old), Folder(old).select(None)) is not None) == (number == 3)


@pytest.mark.parametrize("number", FORMATS)
def test_merging_an_old_folder_carries_everything_and_leaves_it_as_it_was(tmp_path, number):
    old, new = copy(number, tmp_path), tmp_path / "new"
    before = contents(old)
    assert sum(rcai.merge(new, old).agents.values()) == EXPECTED[number]["rows"]["agents"]
    assert contents(old) == before and formats_in(new) == {4}
    np.testing.assert_equal(everything(new), everything(old))
    code = {file: data for file, data in never_rewritten(old).items() if file.parts[2:3] not in ((), ("batches",))}
    assert code and code.items() <= never_rewritten(new).items()
    assert table(new, "robustness").groupby(WAY).size().sum() == EXPECTED[number]["rows"]["robustness"]


@pytest.mark.parametrize("is_migrated", [False, True])
def test_every_policy_acts_as_it_did(tmp_path, is_migrated):
    first, second, third = (copy(number, tmp_path, str(number)) for number in FORMATS)
    for path in (first, second, third) if is_migrated else ():
        Folder(path).create()
    for variant, (obs, action) in EXPECTED[1]["actions"].items():
        np.testing.assert_allclose(rcai.load_policy(first, 0.01, 0, variant)(np.array(obs)), action, atol=1e-5)
    for variant, action in EXPECTED[2]["actions"].items():
        policy = rcai.load_policy(second, 0, 1, variant)
        assert policy(np.array([0.5]), time=3, spent=1.0).item() == pytest.approx(action, abs=1e-5)
    for variant, action in EXPECTED[3]["actions"].items():
        policy = rcai.load_policy(third, seed=1, variant=variant)
        assert policy(np.array([20.0, 3.0]), time=3, spent=500.0).item() == pytest.approx(action, rel=1e-4)


def test_format_4_acts_and_reports_as_it_did_and_resumes(tmp_path):
    folder, expected = copy(4, tmp_path), EXPECTED[4]
    best = rcai.load_policy(folder, seed=1, variant="best")(np.array([20.0, 3.0]), time=3)
    constant = rcai.load_policy(folder, variant="Days-constant")(np.array([3.0]), time=0)
    assert {"best": best.item(), "Days-constant": constant.item()} == pytest.approx(expected["actions"], abs=1e-3)
    assert table(folder, "robustness").groupby("variant").cost.mean().to_dict() == pytest.approx(expected["means"])

    findings = rcai.report(folder, variant=[name for name in expected["means"] if name != "best"], figures=False)
    assert any("An earlier search on days.py:Days" in each for each in findings.page.findings)
    assert rcai.train(folder, like="interrupted", seeds=1).agents.status.tolist() == ["done"]


@pytest.mark.parametrize("number", FORMATS)
def test_a_report_gives_the_means_that_it_gave(tmp_path, number):
    old, expected = copy(number, tmp_path), EXPECTED[number]
    report = rcai.report(old, variant=list(expected["actions"]) if number == 3 else None, figures=False)
    assert report.summary["mean"].tolist() == pytest.approx(expected["means"])
    assert json.loads((old / "rcai.json").read_text()) == {"format_version": number}


def test_the_shared_episodes_of_format_1_are_played_again_for_each_seed(tmp_path, trusted):
    old = copy(1, tmp_path)
    Folder(old).create()
    assert not any(evaluation.own_episodes for evaluation in evaluations(old))
    before = table(old, "robustness")
    rcai.robustness(old, episodes=2)
    after = table(old, "robustness")
    assert after[["variant", "eta", "seed", "episode"]].equals(before[["variant", "eta", "seed", "episode"]])
    assert all(evaluation.is_repeatable for evaluation in evaluations(old)) and np.isfinite(after.cost).all()


@pytest.mark.parametrize(("number", "options"), [(2, {"vary": {"leak": [0.1]}}), (3, {"deterministic": True})])
def test_every_variant_of_a_jax_task_gives_its_rows_again(tmp_path, trusted, number, options):
    old = copy(number, tmp_path)
    before = {each.path: each.load()[2] for each in evaluations(old)}
    names = [name for name in Folder(old).variants() if name not in ("interrupted", "store")]
    rcai.robustness(old, variant=names, episodes=1 + max(costs.shape[1] for costs in before.values()), **options)
    again = [each for each in evaluations(old) if each.episodes > before[each.path].shape[1]]
    assert {each.variant.name for each in again} == set(names)
    for each in again:
        np.testing.assert_allclose(each.load()[2][:, : before[each.path].shape[1]], before[each.path], rtol=1e-4)


@pytest.mark.parametrize("env_args", [None, {"demand": "high.txt"}], ids=["as trained", "held out"])
def test_the_old_rows_of_a_gym_task_are_replaced_and_never_reused(tmp_path, trusted, env_args):
    def stored():
        return next(
            e for e in evaluations(old) if e.variant.name == "store" and e.protocol.arguments == (env_args or {})
        )

    old = copy(3, tmp_path)
    before = stored()
    assert not before.is_repeatable
    rcai.robustness(old, variant="store", episodes=before.episodes, deterministic=True, env_args=env_args)
    assert stored().is_repeatable and stored().path == before.path and np.isfinite(stored().load()[2]).all()


@pytest.mark.parametrize("number", FORMATS)
def test_an_unfinished_agent_keeps_its_rows_and_does_not_resume(tmp_path, number):
    old = copy(number, tmp_path)
    (eta,) = Folder(old).get("interrupted").requested[0]["eta"]
    before = contents(old)
    with pytest.raises(rcai.InputError, match="interrupted cannot be continued"):
        rcai.train(old, like="interrupted", eta=eta, seeds=2)
    assert contents(old) == before


SMALL = {"env": "inventory", "hidden": [8], "seeds": 2}
COMMANDS = [
    (1, "rsac", TINY | {"preset": "fast", "eta": 0.01, "seeds": 2}),
    (1, "rspg", {"algo": "rspg", "steps": 800, "hidden": [8], "batch_size": 2, "eta": 0.01, "seeds": 1}),
    (2, "rsac", {"like": "rsac", "eta": [0, 0.5], "seeds": 2}),
    (3, "ppo", SMALL | {"algo": "ppo", "steps": 4000, "eta": 0.005}),
    (3, "limited", SMALL | {"steps": 800, "batch_size": 8, "limit": "chance(cost > 9000) <= 0.2"}),
    (3, "store", {"like": "store", "eta": 0.1, "seeds": 2}),
]


@pytest.mark.parametrize(("number", "name", "options"), COMMANDS, ids=[f"{c[1]} of {c[0]}" for c in COMMANDS])
def test_repeating_a_finished_command_trains_nothing(tmp_path, trusted, number, name, options):
    old = copy(number, tmp_path)
    expected = everything(old)
    done = rcai.train(old, **options)
    assert (done.variant, done.trained) == (name, 0)
    np.testing.assert_equal(everything(old) | {"variants": None}, expected | {"variants": None})


def test_a_variant_of_the_papers_rule_gains_agents_here_or_by_merging(tmp_path):
    old, new = copy(1, tmp_path), tmp_path / "new"
    options = TINY | {"preset": "fast", "eta": 0.01, "name": "rsac"}
    rows = len(table(old, "robustness").query("variant == 'rsac'"))
    assert rcai.train(old, seeds=3, **options).trained == 1
    rcai.train(new, first_seed=3, seeds=1, **options)
    assert rcai.merge(new, old).agents["rsac"] == 3
    assert sorted(weights(new, "rsac")) == [(0.01, seed) for seed in range(4)]
    assert len(table(new, "robustness").query("variant == 'rsac'")) == rows


@pytest.mark.parametrize(("number", "name"), [(1, "drone"), (2, "rsac"), (3, "store")])
def test_a_variant_whose_rule_has_changed_gains_no_agents(tmp_path, trusted, number, name):
    with pytest.raises(rcai.InputError, match="two rules are never pooled"):
        rcai.train(copy(number, tmp_path), like=name, first_seed=5, seeds=1)


@pytest.mark.parametrize(
    ("number", "name", "changes", "reason"),
    [
        (1, "rsac", {}, "has kept no critics"),
        (3, "best", {}, "need other networks"),
        (3, "ppo", {"hidden": [9]}, "need other networks"),
        (3, "ppo", {"activation": "tanh"}, "need other networks"),
    ],
)
def test_no_agent_starts_from_an_old_parent_whose_networks_do_not_fit(tmp_path, number, name, changes, reason):
    before = contents(old := copy(number, tmp_path))
    with pytest.raises(rcai.InputError, match=reason):
        rcai.train(old, from_variant=name, seeds=1, **changes)
    assert contents(old) == before


def test_a_variant_that_may_have_been_misread_keeps_a_caveat(tmp_path):
    first, second = copy(1, tmp_path, "1"), copy(2, tmp_path, "2")
    edit(first, "rspg", env_params={"max_torque": 4.0})
    edit(second, "interrupted", loss="paper")
    record = second / "variants/interrupted/variant.json"
    record.write_text(record.read_text().replace('"shape": [1], "low": [0.0], "high": [120.0]', '"size": 3'))
    with (second / "variants/cvar/env_files/tank.py").open("a") as code:
        code.write("\nraise SystemExit\ndef step(key):\n    return obs, state, reward, cost, done, info\n")

    for path, doubted in ((first, {"drone", "rspg"}), (second, {"cvar", "interrupted"})):
        for opening in (read_only(), nullcontext()):
            with opening:
                variants = Folder(path).variants()
            assert {name for name, variant in variants.items() if "misread" in kinds(variant.notices)} == doubted
            Folder(path).create()


def test_a_variant_with_a_damaged_file_waits_and_the_others_are_migrated(tmp_path):
    old = copy(1, tmp_path)
    expected = everything(old)
    (batch,) = (old / "variants/rsac/batches").iterdir()
    sound = batch.read_bytes()
    batch.write_bytes(sound[:100])
    Folder(old).create()
    assert formats_in(old) == {None, 4}
    batch.write_bytes(sound)
    Folder(old).create()
    assert formats_in(old) == {4}
    np.testing.assert_equal(everything(old), expected)


def test_a_later_format_is_refused(tmp_path):
    (copy(3, tmp_path) / "rcai.json").write_text('{"format_version": 5}')
    with pytest.raises(rcai.InputError, match="Upgrade rcai"):
        rcai.list_variants(tmp_path / "old")
