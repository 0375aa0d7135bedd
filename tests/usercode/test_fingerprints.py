"""A variant knows how its code behaved, and refuses other behaviour, but not another processor's rounding."""

import builtins
import dataclasses
import shutil
from typing import Any

import jax
import jax.numpy as jnp
import pytest
from flax import struct
from toll_files import write

import rcai
from rcai import InputError
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Box
from rcai.simulation.task import Task
from rcai.store.folder import Folder
from rcai.tasks import fingerprinting, load_task, loading
from rcai.tasks.fingerprinting import check_fingerprint, take_fingerprint
from rcai.training.plan import plan_all
from rcai.usercode import running

TINY = {"steps": 400, "hidden": [8]}
NEW = TINY | {"algo": "rspg"}


@struct.dataclass
class Params:
    max_steps_in_episode: int = 200


@dataclasses.dataclass(frozen=True)
class Map(Environment):
    """x ← move(x), at a cost(x, noise)."""

    move: Any
    cost: Any
    default_params = Params()

    def reset(self, key, params, training):
        x = jax.random.uniform(key, minval=0.1, maxval=0.9)
        return x, x

    def step(self, key, state, action, params):
        return Step(self.move(state), self.move(state), self.cost(state, jax.random.normal(key)))

    def actions(self, params):
        return Box.between(0, 1, (1,))


def chaotic(x):
    return 3.9 * x * (1 - x)


def rounded_otherwise(function):
    return lambda *arguments: jnp.nextafter(function(*arguments), jnp.inf)


def test_rounding_is_allowed_for_even_in_chaos_and_a_change_is_not():
    def cost(x, noise):
        return x + 100.0 * (x > 0.95)

    kept = take_fingerprint(Task("map", Map(chaotic, cost)), {})
    check_fingerprint("map", kept, Task("map", Map(rounded_otherwise(chaotic), rounded_otherwise(cost))))
    with pytest.raises(InputError, match="no longer behaves"):
        check_fingerprint("map", kept, Task("map", Map(chaotic, lambda x, noise: cost(x, noise) + jnp.sign(x))))


def test_the_program_shows_what_no_episode_would(monkeypatch):
    def rare(penalty):
        return Task("map", Map(chaotic, lambda x, noise: x + penalty * (noise > 6)))

    kept = take_fingerprint(rare(5.0), {})
    with pytest.raises(InputError, match="a constant that was 5 is now 500"):
        check_fingerprint("map", kept, rare(500.0))
    monkeypatch.setattr(fingerprinting, "_episodes", None)  # an equal program needs none
    check_fingerprint("map", kept, rare(5.0))


@pytest.fixture
def unseen(monkeypatch):
    """Sets a number that code reads as UNSEEN, as it would one of an installed package, for a new process."""

    def set_to(value):
        monkeypatch.setattr(builtins, "UNSEEN", value, raising=False)
        running._RUNS.clear()

    set_to(2)
    return set_to


def registered(folder, **options):
    """Variants as `train` records them, before any agent."""
    plans = plan_all(folder, TINY | options if "like" in options else NEW | options)
    folder.create()
    for plan in plans:
        folder.register(dataclasses.replace(plan.variant, chosen={"random_episodes": 1}), plan.source)
    return plans


def test_the_fingerprint_is_at_the_variants_parameters_and_follows_it_everywhere(tmp_path, unseen):
    spec = write(tmp_path / "code", inside="RATE = UNSEEN if params.level else 1")
    folder = Folder(tmp_path / "first")
    registered(folder, env=spec, name="plain")
    registered(folder, like="plain", name="a", env_params={"level": 1})
    rcai.rename(folder.path, "a", "b")
    rcai.merge(tmp_path / "second", folder.path)
    folder = Folder(shutil.move(tmp_path / "second", tmp_path / "third"))
    variants = folder.variants()

    unseen(3)
    load_task(variants["plain"].settings, folder.source(variants["plain"]))
    with pytest.raises(InputError, match=r"no longer behaves .* was -2 is now -3"):
        plan_all(folder, TINY | {"like": "b"})
    (anew,) = plan_all(folder, NEW | {"env": spec, "env_params": {"level": 1}})
    assert anew.variant.name != "b" and anew.variant.task_key != variants["b"].task_key
    unseen(2)
    assert plan_all(folder, {"like": "b"})[0].variant.name == "b"
    assert plan_all(folder, NEW | {"env": spec, "env_params": {"level": 1}})[0].variant.name == "b"


def test_folders_in_which_the_same_files_were_different_tasks_are_not_merged(tmp_path, unseen):
    spec = write(tmp_path / "code", inside="RATE = UNSEEN")
    for name, value in (("one", 2), ("same", 2), ("other", 3)):
        unseen(value)
        registered(Folder(tmp_path / name), env=spec, name="a")
    rcai.merge(tmp_path / "one", tmp_path / "same")
    with pytest.raises(InputError, match="behaved otherwise there"):
        rcai.merge(tmp_path / "one", tmp_path / "other")


def test_a_controller_that_acts_otherwise_is_neither_evaluated_nor_taken_for_the_same(tmp_path, unseen):
    (tmp_path / "rule.py").write_text("def act(obs, key):\n    return UNSEEN / 4")
    options = {"env": "lqg", "env_params": {"max_steps_in_episode": 3}}
    name = rcai.add(f"{tmp_path}/rule.py:act", tmp_path / "r", **options)
    assert rcai.add(f"{tmp_path}/rule.py:act", tmp_path / "r", **options) == name
    unseen(3)
    with pytest.raises(InputError, match=r"rule\.py:act no longer behaves"):
        rcai.robustness(tmp_path / "r", episodes=2)
    with pytest.raises(InputError, match="new --name"):
        rcai.add(f"{tmp_path}/rule.py:act", tmp_path / "r", **options)


def test_a_sweep_finds_and_compares_its_task_once(tmp_path, monkeypatch):
    calls = []
    find = loading.find_source
    monkeypatch.setattr(loading, "find_source", lambda *given: calls.append(given) or find(*given))
    plans = plan_all(Folder(tmp_path), NEW | {"env": write(tmp_path, "RATE = 2"), "sweep": {"scale": [1, 2, 3]}})
    assert len(calls) == 1
    assert [plan.source.fingerprint.episodes[0][0] for plan in plans] == pytest.approx([2, 4, 6])
