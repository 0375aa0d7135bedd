"""Folders that people delete from, copy together and tidy, by hand or by command. Nothing here trains."""

import json
import shutil
import sys
from subprocess import run

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, contents, invoke, read_only, table, weights

import rcai
from rcai.limits import SCENARIO
from rcai.store import files, parts
from rcai.store.batches import Batch, BatchStore, identify, read_table, write_variant_part
from rcai.store.episodes import EvaluationProtocol, list_evaluations, save_evaluation
from rcai.store.folder import Folder, Variant
from rcai.store.steps import save_worst_steps, worst_steps

WAY = EvaluationProtocol(0, False)


def fill(path, seeds, name="a", luck=0, varied=None, episodes=4, evaluated=True, metric="cost", **changed):
    """Add a batch. An agent's one weight, its log, its gain and each of its episodes' costs are seed + luck."""
    folder = Folder(path)
    folder.create()
    chosen = {"algo": "rsac", "env": "pendulum", "steps": 100, "lr": 0.1} | changed
    variant = Variant(name, chosen, {"length": 1.0, "m": 1.0}, {}, {}, "cpu")
    folder.register(variant)
    store = BatchStore(folder, variant)
    store.repair()
    agents, values = tuple((0.0, seed) for seed in seeds), np.array(seeds, float)[:, None] + luck
    log = {"step": np.array([100]), metric: values}
    store.save(Batch(name, agents, 1, 100, "cpu", 100, True), policy={"w": values}, log=log)
    if evaluated:
        save_evaluation(folder, variant, WAY, varied or {"length": 1.0}, agents, values.repeat(episodes, 1))
        write_variant_part(folder, "gains", variant, identify(name, agents, 1) | {"gain": values[:, 0]})
    return path


def costs(path, name="a"):
    """(seed, cost) for each agent and setting that rcai finds evaluated."""
    loaded = [evaluation.load() for evaluation in list_evaluations(Folder(path), Folder(path).select(name))]
    return [(seed, row[0]) for _, seeds, rows in loaded for seed, row in zip(seeds, rows, strict=True)]


def read(path, name):
    return read_table(Folder(path), name, Folder(path).select(None))


def copy_over(source, target):
    shutil.copytree(source, target, dirs_exist_ok=True)


def test_a_new_variant_under_an_old_name_inherits_no_rows(tmp_path):
    fill(tmp_path, [0, 1])
    shutil.rmtree(tmp_path / "variants" / "a")
    fill(tmp_path, [0, 1], env="lqg", evaluated=False)
    assert costs(tmp_path) == [] and read(tmp_path, "gains").empty
    assert not (tmp_path / "robustness.parquet").exists()
    with pytest.raises(rcai.InputError, match="rcai robustness"):
        rcai.report(tmp_path)


def test_a_replaced_batch_loses_its_rows_and_the_others_keep_theirs(tmp_path):
    fill(fill(tmp_path, [0, 1], evaluated=False), [2], evaluated=False)
    folder, agents = Folder(tmp_path), ((0.0, 0), (0.0, 1), (0.0, 2))
    save_evaluation(folder, folder.variants()["a"], WAY, {}, agents, np.arange(3.0)[:, None])
    fill(tmp_path, [0, 1], luck=10, evaluated=False)
    assert costs(tmp_path) == [(2, 2)]
    BatchStore(folder, folder.variants()["a"]).repair()
    assert table(tmp_path, "robustness").seed.tolist() == [2]


copies = st.tuples(st.sets(st.integers(0, 4), min_size=1).map(sorted), st.sampled_from([0, 10]))


@settings(max_examples=20)
@given(st.lists(copies, min_size=2, max_size=3))
def test_in_folders_copied_together_each_agent_counts_once_and_its_rows_are_its_own(tmp_path_factory, folders):
    both = tmp_path_factory.mktemp("both")
    for seeds, luck in folders:
        copy_over(fill(tmp_path_factory.mktemp("one"), seeds, luck=luck), both)
    everyone = sorted({seed for seeds, _ in folders for seed in seeds})
    weight = {seed: w.item() for (_, seed), w in weights(both).items()}
    assert sorted(read(both, "agents").seed) == everyone == table(both, "agents").seed.tolist()
    assert table(both, "training").cost.tolist() == [weight[seed] for seed in everyone]
    seeds, luck = folders[-1]  # its parts overwrote the others'
    assert costs(both) == [(seed, seed + luck) for seed in seeds if weight[seed] == seed + luck]
    assert read(both, "gains").get("gain", pd.Series()).tolist() == [cost for _, cost in costs(both)]


@pytest.mark.parametrize("where", ["variants/a/batches", "robustness.parquet", "agents.parquet", "gains.parquet"])
@pytest.mark.parametrize("mark", [" (1)", " copy 2"])
def test_a_stray_copy_of_a_file_is_named(tmp_path, where, mark):
    original = next((fill(tmp_path, [0, 1]) / where).iterdir())
    stray = shutil.copy(original, original.with_stem(original.stem + mark))
    with pytest.raises(rcai.RunError, match="probably a copy") as caught:
        costs(tmp_path), read(tmp_path, "agents"), read(tmp_path, "gains")
    assert str(stray) in str(caught.value)


def test_a_variant_s_folder_copied_by_hand_is_named(tmp_path):
    shutil.copytree(fill(tmp_path, [0]) / "variants/a", tmp_path / "variants/b")
    with pytest.raises(rcai.RunError, match=r"variants/b is not under the name.*rcai rename"):
        rcai.list_variants(tmp_path)


def test_one_name_for_other_settings_is_refused_by_hand_and_by_command(tmp_path):
    here, there = fill(tmp_path / "here", [0, 1]), fill(tmp_path / "there", [2, 3], lr=0.2)
    fill(there, [0], name="0 sorts first")
    before = contents(here)
    with pytest.raises(rcai.InputError, match=r"lr is 0.1 here and 0.2 there.*rcai rename"):
        rcai.merge(here, there)
    assert contents(here) == before
    copy_over(there, here)
    with pytest.raises(rcai.RunError, match=r"safetensors was trained with other settings"):
        rcai.report(here)


@pytest.mark.parametrize("old_goes_last", [False, True])
def test_the_same_holds_between_the_two_formats(tmp_path, old_goes_last):
    folders = [ROOT / "tests/data/format-1", fill(tmp_path / "new", [5], name="rsac")]
    for folder in folders[::-1] if old_goes_last else folders:
        copy_over(folder, tmp_path / "both")
    with pytest.raises(rcai.RunError, match=r"rsac/batches/\w+.safetensors was .* settings"):
        rcai.list_variants(tmp_path / "both")


def test_identity_is_the_settings_alone():
    def variant(name="a", chosen=None, **changed):
        return Variant(name, {"algo": "rsac", "env": "lqg", "lr": 1.0} | changed, {}, {}, {}, "cpu", [], chosen or {})

    assert variant().identity == variant("b", {"epsilon": 2}, lr=1, env_hash=None).identity != variant(lr=2).identity
    assert variant().task_key == variant(lr=2, env_params={"A": 2}).task_key != variant(env_hash="edited").task_key


def test_columns_survive_copying_folders_together(tmp_path):
    here = fill(tmp_path / "here", [0], varied={"length": 2.0})
    copy_over(fill(tmp_path / "there", [0], name="b", varied={"m": 3.0}, metric="entropy"), here)
    assert table(here, "robustness")[["length", "m"]].drop_duplicates().to_numpy().tolist() == [[2, 1], [1, 3]]
    read(here, "training")
    np.testing.assert_equal(table(here, "training")[["cost", "entropy"]].to_numpy(), [[0, np.nan], [np.nan, 0]])


def test_a_new_metric_reaches_pandas_and_spares_other_variants(tmp_path):
    fill(fill(tmp_path, [1]), [2], name="b", metric="entropy")
    np.testing.assert_equal(table(tmp_path, "training").entropy.to_numpy(), [np.nan, 2])
    assert "entropy" not in read_table(Folder(tmp_path), "training", Folder(tmp_path).select("a"))


@pytest.mark.parametrize("name", ["agents", "training"])
def test_a_reader_rebuilds_a_deleted_table_in_memory_or_on_disk(tmp_path, name):
    before = table(fill(tmp_path, [0, 1]), name)
    shutil.rmtree(tmp_path / f"{name}.parquet")
    with read_only():
        pd.testing.assert_frame_equal(read(tmp_path, name), before)
    read(tmp_path, name)
    pd.testing.assert_frame_equal(table(tmp_path, name), before)


def test_list_shows_what_differs(tmp_path):
    fill(fill(fill(tmp_path, [0, 1]), [0], name="b", lr=0.2, evaluated=False), [0], name="c", env="lqg", lr=0.3)
    listed = rcai.list_variants(tmp_path)
    assert listed.differs.tolist() == [{"lr": 0.1}, {"lr": 0.2}, {}]
    assert listed[["seeds", "evaluations"]].to_numpy().tolist() == [[2, 1], [1, 0], [1, 1]]
    assert "lr=0.2" in invoke("list", "--dir", tmp_path).stdout


def test_remove_asks_and_then_deletes_that_variant_alone(tmp_path):
    fill(fill(tmp_path, [0, 1]), [5], name="a-b")
    before = contents(tmp_path)
    for answer, status in (("n\n", 1), ("", 2)):
        result = invoke("remove", "a", "--dir", tmp_path, input=answer)
        assert result.exit_code == status and "variants/a" in result.stdout and contents(tmp_path) == before
    assert invoke("remove", "a", "--yes", "--dir", tmp_path).exit_code == 0
    assert [path.name for path in (tmp_path / "variants").iterdir()] == ["a-b"]
    for name in ("agents", "training", "robustness", "gains"):
        assert set(table(tmp_path, name).variant) == {"a-b"}
    assert "Unknown variant" in invoke("remove", "..", "--yes", "--dir", tmp_path).stderr


def test_remove_clears_the_rows_of_a_variant_deleted_by_hand(tmp_path):
    shutil.rmtree(fill(fill(tmp_path, [0]), [0], name="b") / "variants/a")
    rcai.remove(tmp_path, "a")
    assert set(table(tmp_path, "robustness").variant) == {"b"}


def test_rename_carries_rows_agents_and_code(tmp_path):
    files.write_bytes(fill(tmp_path, [0, 1]) / "variants/a/source/task.py", b"code")
    new = "η / [b] $x$"
    assert invoke("rename", "a", new, "--dir", tmp_path).exit_code == 0
    assert list(Folder(tmp_path).variants()) == [new] and costs(tmp_path, new) == [(0, 0), (1, 1)]
    assert (Folder(tmp_path).home(new) / "source/task.py").read_bytes() == b"code"
    for name in ("agents", "training", "robustness", "gains"):
        assert set(table(tmp_path, name).variant) == {new}
    with pytest.raises(rcai.InputError, match="exists"):
        rcai.rename(fill(tmp_path, [0]), "a", new)


def test_merge_adds_what_is_missing_and_keeps_what_is_here(tmp_path):
    here, there = fill(tmp_path / "here", [0, 1]), fill(tmp_path / "there", [1, 2, 3], luck=10)
    files.write_bytes(fill(there, [0], name="b") / "variants/b/controller/code.py", b"code")
    before = contents(there)
    assert [rcai.merge(here, there).agents for _ in range(2)] == [{"a": 2, "b": 1}, {"a": 0, "b": 0}]
    assert costs(here) == [(0, 0), (1, 1), (2, 12), (3, 13)] and contents(there) == before
    assert table(here, "training").cost.tolist() == table(here, "gains").gain.tolist() == [0, 1, 12, 13, 0]
    assert (here / "variants/b/controller/code.py").read_bytes() == b"code"
    assert invoke("merge", here, "--dir", here).exit_code == 2


@pytest.mark.parametrize(("seeds", "episodes", "kept", "notes"), [([0], 9, 9, 0), ([0], 2, 4, 0), ([1], 9, 4, 1)])
def test_merge_never_trades_rows_for_fewer(tmp_path, seeds, episodes, kept, notes):
    merged = rcai.merge(fill(tmp_path / "here", [0]), fill(tmp_path / "there", seeds, episodes=episodes))
    assert table(tmp_path / "here", "robustness").seed.tolist() == [0] * kept and len(merged.notes) == notes


def with_worst(path, seeds, episodes=4, is_old=False):
    """A folder whose steps of the worst scenarios cost the number of episodes, or minus that under an old rule."""
    fill(path, seeds, evaluated=False)
    store = BatchStore(Folder(path), Folder(path).get("a"))
    agents, days = store.ended(), np.zeros((len(seeds), episodes))
    saved = save_evaluation(store.folder, store.variant, WAY, {}, agents, days, recorded={SCENARIO: days})
    if is_old:
        parts.write(store.folder, saved.path, parts.read(saved.path), parts.header(saved.path) | {"episode_rule": 1})
    steps = {"variant": "a", "eta": 0.0, "seed": seeds[-1], "info_scenario": 0, "cost": (-1) ** is_old * episodes}
    save_worst_steps(store, saved, pd.DataFrame([steps]), {"obs_0": "price"})
    return path


def worst(path, name="a"):
    (evaluation,) = list_evaluations(Folder(path), Folder(path).select(name))
    return worst_steps(evaluation).rows[["variant", "seed", "cost"]].to_numpy().tolist()


def test_the_worst_scenarios_steps_are_copied_renamed_and_removed_with_their_variant(tmp_path):
    rcai.merge(here := fill(tmp_path / "here", [0], name="other"), with_worst(tmp_path / "there", [0]))
    rcai.rename(here, "a", "b")
    assert worst(here, "b") == [["b", 0, 4]] and set(table(here, "worst").variant) == {"b"}
    rcai.remove(here, "b")
    assert not (here / "worst.parquet").exists()


@pytest.mark.parametrize(
    ("ours", "theirs", "seeds", "steps", "notes"),
    [
        ({}, {"seeds": [1]}, [0, 1], [["a", 0, 4], ["a", 1, 4]], 0),
        ({}, {"seeds": [1], "is_old": True}, [0], [["a", 0, 4]], 1),
        ({"is_old": True}, {"seeds": [1]}, [0], [["a", 0, -4]], 1),
        ({"is_old": True}, {"seeds": [0, 1]}, [0, 1], [["a", 1, 4]], 0),
        ({}, {"seeds": [0, 1], "episodes": 9}, [0, 1], [["a", 1, 9]], 0),
    ],
)
def test_merge_joins_no_two_rules_and_steps_follow_their_episodes(tmp_path, ours, theirs, seeds, steps, notes):
    here, there = with_worst(tmp_path / "here", [0], **ours), with_worst(tmp_path / "there", **theirs)
    for _ in range(2):
        assert len(rcai.merge(here, there).notes) == notes
        assert [seed for seed, _ in costs(here)] == seeds and worst(here) == steps


def test_a_variant_in_training_is_left_alone(tmp_path):
    here, there = fill(tmp_path / "here", [0]), fill(tmp_path / "there", [1])
    store = BatchStore(Folder(here), Folder(here).variants()["a"])
    store.save(batch := Batch("a", ((0.0, 7),), 1, 100, "cpu"))
    with store.lock(batch):
        for words in (["remove", "a", "--yes"], ["rename", "a", "b"], ["merge", there]):
            result = invoke(*words, "--dir", here)
            assert result.exit_code == 2 and "Another process is training 'a'" in result.stderr
        assert invoke("merge", here, "--dir", there).exit_code == 2
    rcai.remove(here, "a")
    with pytest.raises(rcai.RunError, match="removed or renamed meanwhile"):
        store.save(batch)


def test_the_four_commands_import_no_jax_and_print_under_any_encoding(tmp_path):
    here, there = fill(tmp_path / "here", [0]), fill(tmp_path / "there", [1], name="η")
    commands = [["merge", str(there)], ["rename", "a", "b"], ["remove", "b", "--yes"], ["list"]]
    script = """if True:
        import contextlib, json, os, sys
        from rcai.cli.main import main
        sys.stdout.reconfigure(encoding="cp1252")
        os.environ.pop("JAX_PLATFORMS", None)
        here, commands = sys.argv[1:]
        for words in json.loads(commands):
            sys.argv[1:] = [*words, "--dir", here]
            with contextlib.suppress(SystemExit):
                main()
        print("jax" in sys.modules, os.environ["JAX_PLATFORMS"])
    """
    result = run([sys.executable, "-c", script, here, json.dumps(commands)], capture_output=True, check=True)
    assert result.stderr == b"" and "η" in result.stdout.decode() and result.stdout.endswith(b"False cpu\n")
    assert list(Folder(here).variants()) == ["η"]
