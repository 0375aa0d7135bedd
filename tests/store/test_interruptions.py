"""`rename`, `remove` and `merge` are killed at every step, or meet another command at work."""

import itertools
import shutil
import sys
from dataclasses import replace
from subprocess import run

import pandas as pd
import pytest
from invented import costs, invent
from support import TINY, contents, crashing, table

import rcai
from rcai.store.claims import claimed
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Parent
from rcai.studies.sections import StudyFile
from rcai.studies.study import Tidying

EVERY_STEP = ("replace", "rename", "unlink", "rmtree")
TABLES = ("agents", "training", "robustness")


@pytest.fixture
def here(tmp_path):
    """The variant "a", and "child", which starts from it."""
    invent(path := tmp_path / "here", "a", {0: costs(0, 2, episodes=2)})
    invent(path, "child", {0: costs(5, 2, episodes=2)}, started_from=Folder(path).get("a").identity)
    Folder(path).write_record(replace(Folder(path).get("child"), parent=Parent("a")))
    return path


def visible(path):
    return {
        file.relative_to(path): content
        for file, content in contents(path).items()
        if not any(part.startswith(".") or part == "locks" for part in file.relative_to(path).parts)
    }


def killed_at_every_step(path, command):
    """Yields each folder that a kill can leave. Then the command is repeated, and must end as if it had not been."""
    command(whole := shutil.copytree(path, path.with_name("whole")))
    for survives in itertools.count():
        copy = shutil.copytree(path, path.with_name(f"after-{survives}"))
        try:
            with crashing(survives, EVERY_STEP):
                command(copy)
        except (rcai.RunError, OSError):
            yield copy
            command(copy)
            assert visible(copy) == visible(whole)
        else:
            assert survives > 3
            return


def test_a_killed_rename_shows_one_name_and_is_finished_by_repeating_it(here):
    seen = set()
    for copy in killed_at_every_step(here, lambda path: rcai.rename(path, "a", "b")):
        name, _ = rcai.list_variants(copy).query("agents == 2 and evaluations == 1").variant
        seen.add(name)
        (evaluation,) = list_evaluations(Folder(copy), Folder(copy).select(name))
        assert evaluation.load()[2].ravel().tolist() == table(here, "robustness").query("variant == 'a'").cost.tolist()
    assert seen == {"a", "b"}
    assert Folder(copy).get("child").parent.name == "b"
    assert all(set(table(copy, name).variant) == {"b", "child"} for name in TABLES)


def test_a_rename_that_was_killed_late_is_finished_by_the_next_one(here):
    with crashing(3), pytest.raises(rcai.RunError):
        rcai.rename(here, "a", "b")
    assert list(Folder(here).variants()) == ["b", "child"]
    rcai.rename(here, "b", "c")
    assert Folder(here).get("child").parent.name == "c"
    assert all(set(table(here, name).variant) == {"c", "child"} for name in TABLES)


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_rename_that_was_killed_early_may_be_given_up(here, is_taken):
    with crashing(2), pytest.raises(rcai.RunError):
        rcai.rename(here, "a", "b")
    assert "b" in set(table(here, "robustness").variant)
    if is_taken:
        invent(here, "b", {0: costs(9, 2, episodes=2)})
        with pytest.raises(rcai.InputError, match="'b' exists"):
            rcai.rename(here, "a", "b")
    rcai.rename(here, "a", "c")
    expected = {"c", "child", *["b"] * is_taken}
    assert set(table(here, "robustness").variant) == set(Folder(here).variants()) == expected


def test_a_killed_remove_is_finished_by_repeating_it(here):
    for copy in killed_at_every_step(here, lambda path: rcai.remove(path, "a")):
        assert set(rcai.list_variants(copy).agents) == {2}
    assert all(set(table(copy, name).variant) == {"child"} for name in TABLES)


def test_a_killed_merge_is_finished_by_repeating_it(here, tmp_path):
    invent(there := tmp_path / "there", "a", {0: costs(0, 1, episodes=2)}, first_seed=2)
    invent(there, "b", {0: costs(0, 1, episodes=2)})
    for copy in killed_at_every_step(here, lambda path: rcai.merge(path, there)):
        ours = table(copy, "robustness").query("variant == 'a' and seed < 2")
        pd.testing.assert_frame_equal(ours, table(here, "robustness").query("variant == 'a'"))
    assert rcai.list_variants(copy).agents.tolist() == [3, 1, 2]


@pytest.mark.parametrize(
    ("section", "survives"), [('[[rename]]\nold = "a"\nnew = "b"', 3), ('[[remove]]\nname = "a"\nyes = true', 2)]
)
def test_a_study_that_is_repeated_finishes_its_tidying(here, tmp_path, section, survives):
    (study := tmp_path / "study.toml").write_text(section)
    steps = ("replace", "rename") if "rename" in section else EVERY_STEP
    with crashing(survives, steps), pytest.raises(rcai.RunError):
        Tidying(StudyFile(study), Folder(here)).carry_out()
    assert Folder(here).get("a") is None and "a" in set(table(here, "robustness").variant)
    Tidying(StudyFile(study), Folder(here)).carry_out()
    assert "a" not in set(table(here, "robustness").variant)


def refusals(path, name, other):
    """A `progress` that tries to take the variant away, and the list of what it was told."""
    told = []

    def meddle(_):
        for command in (
            lambda: rcai.rename(path, name, "b"),
            lambda: rcai.remove(path, name),
            lambda: rcai.merge(path, other),
        ):
            with pytest.raises(rcai.InputError) as caught:
                command()
            told.append(str(caught.value))

    return meddle, told


def test_a_variant_is_left_alone_while_it_is_evaluated(trained, _trained):
    meddle, told = refusals(trained, "tiny", _trained)
    rcai.robustness(trained, lengths=[1.25], episodes=5, progress=meddle)
    assert told and all("Another process is evaluating 'tiny'" in message for message in told)
    rcai.rename(trained, "tiny", "b")
    assert table(trained, "robustness").cost.notna().all() and not list((trained / "locks/claims").iterdir())


def test_an_exact_policy_is_left_alone_while_it_is_solved(tmp_path):
    rcai.solve(tmp_path / "other", env="lqg", name="exact")
    meddle, told = refusals(tmp_path / "here", "exact", tmp_path / "other")
    rcai.solve(tmp_path / "here", env="lqg", name="exact", progress=meddle)
    assert told and all("Another process is solving 'exact'" in message for message in told)


def test_a_parent_is_left_alone_while_its_child_trains(trained, _trained):
    meddle, told = refusals(trained, "tiny", _trained)
    rcai.train(trained, from_variant="tiny", name="child", seeds=2, progress=meddle)
    assert told and all("'child' starts from 'tiny'" in message for message in told)


def test_a_variant_that_goes_while_robustness_plans_gets_no_rows(trained, monkeypatch):
    rcai.train(trained, like="tiny", name="stays", seeds=1, **TINY)

    def remove_before_the_first_write(_):
        monkeypatch.undo()
        rcai.remove(trained, "tiny")

    monkeypatch.setattr(Folder, "create", remove_before_the_first_write)
    with pytest.raises(rcai.RunError, match="'tiny' was removed or renamed meanwhile"):
        rcai.robustness(trained, lengths=[1.25], episodes=5)
    assert not (trained / "robustness.parquet").exists()


def test_the_claim_of_a_killed_process_holds_nothing(here):
    script = """if True:
        import os, sys
        from rcai.store.claims import claimed, claiming
        from rcai.store.folder import Folder
        with claiming(folder := Folder(sys.argv[1]), [folder.get("a")], "evaluating"):
            print(claimed(folder), flush=True)
            os._exit(0)
    """
    assert run([sys.executable, "-c", script, here], capture_output=True, text=True).stdout == "{'a': {'evaluating'}}\n"
    assert claimed(Folder(here)) == {}
    rcai.remove(here, "a")
