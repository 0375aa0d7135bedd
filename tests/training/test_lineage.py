"""`--from` and `--like` take the variant that was named, and keep all that they inherit."""

import dataclasses
import json

import numpy as np
import pytest
from support import batches

import rcai
from rcai.learning.settings import Soap
from rcai.notices import kinds
from rcai.reporting.commands import making
from rcai.store import files
from rcai.store.batches import Batch, BatchStore
from rcai.store.folder import Folder
from rcai.training.defaults import resolve
from rcai.training.lineage import parent_networks
from rcai.training.plan import plan_all

MARKED = "actor.weights.b0"


@pytest.fixture
def parent(_trained, tmp_path):
    """Adds two seeds to a variant with the settings of "tiny". Their weights are all `mark`."""
    store, (batch, *_) = batches(_trained)
    groups = store.groups(batch)

    def add(name, eta, mark, path=tmp_path, diverged=(0, 0), **settings):
        folder = Folder(path)
        folder.create()
        variant = dataclasses.replace(store.variant, name=name, settings=store.variant.settings | settings)
        arrays = {
            group: {key: np.full_like(array[:2], mark) for key, array in groups[group].items()}
            for group in ("policy", "networks")
        }
        finished = Batch(name, ((eta, 0), (eta, 1)), 1, 200, "cpu", 400, True, diverged)
        BatchStore(folder, folder.register(variant)).save(finished, **arrays)

    return add


def planned(path, **options):
    (plan,) = plan_all(Folder(path), {"seeds": 1} | options)
    return plan


def child(path, **options):
    """Do what `train` does, but for the learning. Returns the name, and the mark that each new agent starts from."""
    folder = Folder(path)
    plan = planned(path, **options)
    folder.create()
    store = BatchStore(folder, folder.register(plan.variant))
    marks = []
    if agents := tuple(store.unfinished(plan.request.agents)):
        marks = parent_networks(store, agents)[MARKED][:, 0].tolist() if store.variant.parent else []
        store.save(Batch(store.variant.name, agents, 1, 200, "cpu", 400, True))
    return store.variant.name, marks


def test_a_trained_child_has_the_weights_of_the_twin_that_was_named(parent, tmp_path):
    parent("a", 0.0, 0.25)
    parent("b", 4.0, 0.5)
    done = rcai.train(tmp_path, from_variant="b", eta=4, seeds=2, lr=1e-9, tau=1e-9)
    store, (batch,) = batches(tmp_path, done.variant)
    np.testing.assert_allclose(store.load(batch, "networks")[MARKED], 0.5, atol=1e-5)


@pytest.mark.parametrize("other_mark", [1, 2])
def test_children_of_twins_are_different_variants_even_if_the_twins_are_alike(parent, tmp_path, other_mark):
    parent("a", 0.0, 1)
    parent("b", 0.0, other_mark)
    of_a, marks_a = child(tmp_path, from_variant="a")
    of_b, marks_b = child(tmp_path, from_variant="b")
    assert of_b == f"{of_a}-from-b" and (marks_a, marks_b) == ([1], [other_mark])
    assert child(tmp_path, from_variant="b", seeds=2) == (of_b, [other_mark])
    assert child(tmp_path, like=of_b, lr=0.5)[1] == [other_mark]
    with pytest.raises(rcai.InputError, match="it starts from a, not b"):
        planned(tmp_path, from_variant="b", name=of_a)


def test_like_continues_the_twin_that_was_named(parent, tmp_path):
    parent("a", 0.0, 1)
    parent("b", 4.0, 2)
    assert planned(tmp_path, like="b", steps=400).variant.name == "b"


def test_a_child_follows_its_parent_through_rename_and_merge(parent, tmp_path):
    parent("a", 0.0, 1)
    parent("b", 0.0, 2)
    name, _ = child(tmp_path, from_variant="b")
    rcai.rename(tmp_path, "b", "z")
    rcai.rename(tmp_path, "a", "b")
    assert "--from z" in list(making(Folder(tmp_path), Folder(tmp_path).get(name)))[-1]
    parent("0", 0.0, 3, other := tmp_path / "other")
    rcai.merge(other, tmp_path)
    assert child(other, from_variant="z", seeds=2) == (name, [2])
    assert child(other, from_variant="b")[0] != name


@pytest.mark.parametrize(("name", "eta", "reason"), [("b", 0.0, "from a here, and from b"), ("a", 4.0, "another η")])
def test_merge_refuses_to_pool_children_of_other_starts(parent, tmp_path, name, eta, reason):
    parent("a", 0.0, 1)
    parent(name, eta, 2, other := tmp_path / "other")
    child(tmp_path, from_variant="a", name="c")
    child(other, from_variant=name, name="c", first_seed=1)
    with pytest.raises(rcai.InputError, match=reason):
        rcai.merge(tmp_path, other)


def test_a_parent_that_was_removed_and_trained_again_is_another_parent(parent, tmp_path):
    parent("a", 0.0, 1)
    name, _ = child(tmp_path, from_variant="a")
    rcai.remove(tmp_path, "a")
    assert child(tmp_path, like=name) == (name, [])
    with pytest.raises(rcai.InputError, match="a, which it starts from, is no longer in"):
        planned(tmp_path, like=name, seeds=2)

    parent("a", 0.0, 2)
    for options in ({"like": name}, {"from_variant": "a", "name": name}):
        with pytest.raises(rcai.InputError, match="a no longer has the agents"):
            planned(tmp_path, seeds=2, **options)
    assert "not-continued" in kinds(planned(tmp_path, from_variant="a").notes)
    second, marks = child(tmp_path, from_variant="a")
    assert second != name and marks == [2]
    assert child(tmp_path, from_variant="a") == (second, [])


def test_the_seeds_of_one_eta_keep_one_start_when_the_parent_gains_a_nearer_eta(parent, tmp_path):
    parent("a", 0.0, 1)
    name, _ = child(tmp_path, from_variant="a", eta=4)
    parent("a", 4.0, 2)
    assert "same-start" in kinds(planned(tmp_path, from_variant="a", eta=4, seeds=2).notes)
    assert child(tmp_path, from_variant="a", eta=[4, 5], seeds=2) == (name, [2, 1, 2])


def as_in_format_2(path):
    """Rewrite a folder as release 0.2.0 would have left it: with its identities, and with no record of a parent."""
    folder, identities = Folder(path), {}
    for variant in sorted(folder.select(None), key=lambda variant: variant.parent is not None):
        settings = variant.settings | {"started_from": identities.get(variant.settings["started_from"])}
        given = {key: value for key, value in settings.items() if value not in (None, {})}
        identities[variant.identity] = former = files.digest(json.loads(json.dumps(given), parse_int=float))
        store = BatchStore(folder, variant)
        held = [(batch, store.groups(batch)) for batch in store.all()]

        record = {key: value for key, value in variant.record().items() if key not in ("parent", "former_identities")}
        files.write_json(folder.home(variant.name) / "variant.json", record | {"format": 2, "settings": settings})
        for batch, groups in held:
            BatchStore(folder, folder.get(variant.name)).save(dataclasses.replace(batch, identity=former), **groups)


@pytest.mark.parametrize("twin", [None, "sorts later"])
def test_a_child_of_format_2_is_found_with_its_random_numbers(parent, tmp_path, twin):
    parent("b", 4.0, 2)
    name, _ = child(tmp_path, from_variant="b")
    if twin:
        parent(twin, 0.0, 1)
    as_in_format_2(tmp_path)
    plan = planned(tmp_path, from_variant="b")
    assert plan.variant.name == name
    assert plan.variant.settings["started_from"] in Folder(tmp_path).get("b").former_identities
    rcai.rename(tmp_path, "b", "z")
    assert child(tmp_path, from_variant="z", seeds=2) == (name, [2])


def test_a_child_of_format_2_that_may_have_started_from_a_twin_is_not_continued(parent, tmp_path):
    parent("a", 0.0, 1)
    parent("b", 4.0, 2)
    name, _ = child(tmp_path, from_variant="b")
    as_in_format_2(tmp_path)
    assert "not-continued" in kinds(planned(tmp_path, from_variant="b").notes)
    other, marks = child(tmp_path, from_variant="b")
    assert other != name and marks == [2]


def test_a_diverged_parent_is_named_as_the_cause(parent, tmp_path):
    parent("a", 0.0, np.nan, diverged=(200, 0))
    with pytest.raises(rcai.InputError, match="a diverged at η = 0, seed 0"):
        planned(tmp_path, from_variant="a")
    assert "parent-diverged" in kinds(planned(tmp_path, from_variant="a", seeds=2).notes)
    assert rcai.train(tmp_path, from_variant="a", seeds=2).cause.startswith("a diverged")


@pytest.mark.parametrize("origin", ["like", "from_variant"])
def test_inherited_tables_merge_by_key(parent, tmp_path, origin):
    parent("p", 0.0, 1, env_params={"length": 1.5, "m": 2.0}, randomize={"g": [9.0, 10.0]})
    settings = planned(tmp_path, **{origin: "p"}, env_params={"l": 2}, randomize={"m": (1, 2)}).variant.settings
    assert settings["env_params"] == {"length": 2, "m": 2}
    assert settings["randomize"] == {"g": [9, 10], "m": [1, 2]}
    settings = planned(tmp_path, **{origin: "p"}, env_params={"m": 1}, randomize={}).variant.settings
    assert (settings["env_params"], settings["randomize"]) == ({"length": 1.5}, {})


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"preset": "auto"},
        {"steps": 90_000},
        {"steps": 90_000, "envs": 3, "warmup": 7},
        {"env": "gym:Any-v0", "host": True},
        {"limit": "mean(cost) <= 9", "episodic": False, "steps": 90_000},
        {"algo": "rspg"},
        {"algo": "rspg", "batch_size": 5},
        {"algo": "ppo"},
        {"algo": "ppo", "batch_size": 5},
        {"algo": "pathwise", "batch_size": 5},
        {"algo": "best"},
    ],
    ids=str,
)
@pytest.mark.parametrize("steps", [3000, 2_000_000])
@pytest.mark.parametrize("gain", Soap)
def test_like_with_other_steps_is_the_first_command_with_those_steps(given, steps, gain):
    first, _ = resolve(given, 10, soap=lambda: gain)
    again, _ = resolve({"steps": steps}, 10, first.record(), soap=lambda: gain)
    assert again == resolve(given | {"steps": steps}, 10, soap=lambda: gain)[0]


def test_a_name_says_delay_actor_only_where_the_user_changed_it():
    quick, _ = resolve({})
    assert quick.delay_actor
    _, inheriting = resolve({"lr": 0.5}, inherited=quick.record())
    _, changing = resolve({"delay_actor": False}, inherited=quick.record())
    assert "delay_actor" not in inheriting and changing.endswith("-no-delay_actor")


def test_a_name_holds_no_folder_of_an_absolute_path():
    assert resolve({"env_args": {"prices": "/home/ada/2017.csv"}})[1] == "pendulum-rsac-stable-prices2017.csv"
