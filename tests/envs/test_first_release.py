"""A command finds the variant that it made under release 0.1.0, unless that release misread the task."""

import dataclasses
import shutil
from pathlib import Path

import pytest
from support import ROOT, TINY, task_named

import rcai
from rcai import InputError
from rcai.compat.misread import misreading
from rcai.store.folder import Folder
from rcai.store.sources import save_source, source_hash
from rcai.training.plan import plan_all

WRITTEN = Path(__file__).with_name("written.py")


@pytest.fixture
def old(tmp_path):
    folder = Folder(shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "results"))
    folder.create()
    return folder


def rewrite(folder, name, **settings):
    """The variant as 0.1.0 would have recorded it with these settings."""
    variant = folder.variants()[name]
    folder.write_record(dataclasses.replace(variant, settings=variant.settings | settings))


def planned(folder, **options):
    (plan,) = plan_all(folder, TINY | options)
    return plan


def test_a_users_file_is_found_again(old, tmp_path):
    file = shutil.copy(old.home("drone") / "env.py", tmp_path / "drone.py")
    for options in ({}, {"preset": "fast"}, {"name": "drone"}):
        plan = planned(old, env=f"{file}:Drone", **options)
        assert (plan.variant.name, plan.variant.identity, plan.notes) == ("drone", old.variants()["drone"].identity, ())
    assert planned(old, env=f"{file}:Drone", preset="auto").variant.name != "drone"


@pytest.mark.parametrize("place", ["site-packages", "mine"])
def test_so_is_a_module_whose_version_or_siblings_were_not_recorded(old, tmp_path, monkeypatch, place):
    package = f"flight_{place[:4]}"
    main = b"from . import MASS\n" + (old.home("drone") / "env.py").read_bytes()
    for path, content in {
        f"{package}/__init__.py": b"MASS = 1",
        f"{package}/drone.py": main,
        "flight-1.dist-info/top_level.txt": package.encode(),
        "flight-1.dist-info/METADATA": b"Name: flight\nVersion: 1",
    }.items():
        (file := tmp_path / place / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    monkeypatch.syspath_prepend(tmp_path / place)
    save_source(old.home("drone"), main)
    rewrite(old, "drone", env=(env := f"{package}.drone:Drone"), env_hash=source_hash(main))

    plan = planned(old, env=env)
    assert (plan.variant.name, plan.source) == ("drone", main)
    assert ["kept only the main file" in note for note in plan.notes] == [True] * (place == "mine")
    new = planned(old, env=env, name="new", preset="fast").variant
    assert new.task_key != plan.variant.task_key


def test_agents_trained_on_the_wrong_action_scale_are_not_joined_by_right_ones(tmp_path):
    old = Folder(shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "results"))
    assert planned(old, name="rsac").variant.identity == old.variants()["rsac"].identity
    rewrite(old, "rsac", env_params=(strong := {"max_torque": 4.0}))

    plan = planned(old, env_params=strong)
    assert plan.variant.name != "rsac" and plan.variant.identity != old.variants()["rsac"].identity
    assert "rsac cannot be continued" in plan.notes[0] and "default bounds" in plan.notes[0]
    for options in (TINY | {"env_params": strong, "name": "rsac"}, {"like": "rsac"}):
        with pytest.raises(InputError, match="new --name"):
            plan_all(old, options)
    again = plan_all(old, {"like": "rsac", "name": "again"})[0].variant
    assert again.identity == planned(old, env_params=strong, preset="fast").variant.identity
    assert again.identity != old.variants()["rsac"].identity
    notes = rcai.robustness(old.path, variant="rsac", lengths=[1], episodes=5).notes
    assert sum("misread pendulum" in note for note in notes) == 1


def test_a_report_says_which_variants_may_have_been_misread(old):
    def doubts(variant):
        return [note for note in rcai.report(old.path, variant=variant, figures=False).notes if "misread" in note]

    assert not doubts("rsac")
    assert "Release 0.1.0 trained drone." in doubts("drone")[0]


@pytest.mark.parametrize(
    ("env", "settings", "fault"),
    [
        ("lqg", {"env_params": {"limit": 3}}, "default bounds"),
        ("lqg", {"env_params": {"limit": 3}, "action_noise": 0.1}, None),
        ("lqg", {"env_params": {"R": 3}}, None),
        ("CartPole-v1", {"randomize": {"masspole": (0.1, 1)}}, "follows from masspole"),
        ("CartPole-v1", {"env_params": {"gravity": 3}}, None),
        (f"{WRITTEN}:Pallets", {}, "fractional"),
        (f"{WRITTEN}:Rescaled", {}, "bypassed"),
        (f"{WRITTEN}:Shift", {}, "one step"),
        (f"{WRITTEN}:Shift", {"env_params": {"max_steps_in_episode": 8}}, None),
        (f"{WRITTEN}:Walk", {}, None),
    ],
    ids=lambda value: str(value).rpartition("/")[2],
)
def test_what_was_misread(env, settings, fault):
    settings = {"env_params": {}} | settings
    found = misreading(task_named(env, **settings), settings)
    assert found is None if fault is None else fault in found
