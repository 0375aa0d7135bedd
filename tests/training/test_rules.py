"""What becomes of a variant when a later release raises its learner's rule."""

import pytest
from support import TINY, batches, contents, weights

import rcai
from rcai.learning.settings import RSACSettings, Rules
from rcai.notices import kinds
from rcai.progress import silent
from rcai.store.folder import Folder
from rcai.training.defaults import resolve
from rcai.training.plan import plan_all
from rcai.training.request import Request
from rcai.training.worker import train_agents

ETAS = [0, 0.01]


@pytest.fixture
def raised(trained, monkeypatch):
    """The folder of "tiny", under a release whose RSAC has a new rule for `auto` and `quick`."""
    rules = RSACSettings.rules
    monkeypatch.setattr(RSACSettings, "rules", Rules(rules.plain, rules.auto + 1))
    return trained


def planned(path, **options):
    (plan,) = plan_all(Folder(path), options)
    return plan


@pytest.mark.parametrize("options", [TINY, TINY | {"name": "tiny"}, {"like": "tiny"}])
def test_a_finished_command_trains_nothing(raised, options):
    done = rcai.train(raised, eta=ETAS, seeds=3, **options)
    assert (done.variant, done.trained) == ("tiny", 0) and list(Folder(raised).variants()) == ["tiny"]


@pytest.mark.parametrize("options", [TINY | {"name": "tiny"}, {"like": "tiny"}])
def test_the_named_variant_gains_no_agents(raised, options):
    before = contents(raised)
    with pytest.raises(rcai.InputError, match="two rules are never pooled"):
        rcai.train(raised, eta=ETAS, seeds=4, **options)
    assert contents(raised) == before


def test_nor_does_it_gain_them_from_a_job_that_was_queued_earlier(raised):
    store, _ = batches(raised)
    train_agents(store, [(0.0, 0)], Request(), silent)
    with pytest.raises(rcai.InputError, match="two rules are never pooled"):
        train_agents(store, [(0.0, 3)], Request(), silent)


def test_a_derived_name_gives_a_new_variant_only_where_agents_are_lacking(raised):
    done = rcai.train(raised, first_seed=2, seeds=2, **TINY)
    assert done.variant != "tiny" and "not-continued" in kinds(done.warnings)
    assert sorted(weights(raised, done.variant)) == [(0, 2), (0, 3)] and len(weights(raised, "tiny")) == 6
    assert planned(raised, first_seed=2, seeds=2, **TINY).variant.name == done.variant
    assert planned(raised, seeds=5, **TINY).variant.name == done.variant
    assert planned(raised, seeds=3, **TINY).variant.name == "tiny"


def test_variants_of_two_rules_are_not_merged(raised, tmp_path):
    other = Folder(tmp_path / "other")
    other.create()
    other.register(planned(other.path, name="tiny", **TINY).variant)
    with pytest.raises(rcai.InputError, match="rule is"):
        rcai.merge(raised, other.path)


@pytest.mark.parametrize("preset", ["auto", "quick", "fast", "paper"])
def test_a_gym_task_has_a_rule_of_its_own_under_every_preset(preset):
    on_jax, on_gym = (resolve({"preset": preset, "host": host})[0].rule for host in (False, True))
    assert on_gym > on_jax and (on_jax == 1) == (preset in ("fast", "paper"))
