"""A variant knows how its code behaved, and refuses other behaviour, but not another processor's rounding."""

import builtins
import dataclasses
import shutil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from support import TINY
from toll_files import write

import rcai
from rcai import InputError
from rcai.adapters import loading
from rcai.envs import fingerprinting
from rcai.envs.fingerprinting import difference, take_fingerprint
from rcai.envs.protocol import Step
from rcai.envs.spaces import Box
from rcai.envs.task import Task
from rcai.store.folder import Folder
from rcai.store.sources import source_hash
from rcai.tasks import load_task
from rcai.training.plan import plan_all
from rcai.usercode import running


@struct.dataclass
class Params:
    max_steps_in_episode: int = 200


@dataclasses.dataclass(frozen=True)
class Map:
    """x ← move(x), at a cost(x, t, noise)."""

    move: Any
    cost: Any
    default_params = Params()

    def reset(self, key, params, training):
        x = jax.random.uniform(key, minval=0.1, maxval=0.9)
        return x, (x, 0)

    def step(self, key, state, action, params):
        x, t = state
        return Step(self.move(x), (self.move(x), t + 1), self.cost(x, t, jax.random.normal(key)))

    def actions(self, params):
        return Box.between(0, 1, (1,))


def chaotic(x):
    return 3.9 * x * (1 - x)


def calm(x):
    return 0.9 * x + 0.01


def rounded_otherwise(function):
    return lambda *arguments: jnp.nextafter(function(*arguments), jnp.inf)


# The task, and the cost of another that only episodes can tell from it.
MAPS = {
    "chaos and a threshold": (chaotic, lambda x, t, z: 100.0 * (x > 0.95), lambda x, t, z: 90.0 * jnp.sign(x)),
    "chaos, then a late cost": (chaotic, lambda x, t, z: x, lambda x, t, z: x + 500 * (t == 198)),
    "a large constant": (calm, lambda x, t, z: 1e6 + z, lambda x, t, z: 1e6 + z + 2),
    "a large first cost": (calm, lambda x, t, z: 1e9 * (t == 0) + x, lambda x, t, z: 1e9 * (t == 0) + x * 1.01),
}


@pytest.mark.parametrize("case", MAPS)
def test_rounding_is_allowed_for_and_a_change_is_not(case):
    move, cost, other_cost = MAPS[case]
    kept = take_fingerprint(Task("map", Map(move, cost)), {})
    assert difference(kept, Task("map", Map(rounded_otherwise(move), rounded_otherwise(cost)))) is None
    assert "the cost was" in difference(kept, Task("map", Map(move, other_cost)))


def test_chaos_is_allowed_for_in_float64_too():
    def task(move):
        return Task("map", Map(move, lambda x, t, z: x), float64=True)

    kept = take_fingerprint(task(chaotic), {})
    assert not kept.episodes.chaotic[1] and kept.episodes.chaotic[-1]
    assert difference(kept, task(rounded_otherwise(chaotic))) is None


def test_the_program_shows_what_no_episode_would_and_needs_none(monkeypatch):
    def rare(penalty):
        return Task("map", Map(calm, lambda x, t, z: x + penalty * (z > 6)))

    kept = take_fingerprint(rare(5.0), {})
    monkeypatch.setattr(fingerprinting, "_episodes", None)
    assert difference(kept, rare(5.0)) is None
    assert difference(kept, rare(500.0)) == "a constant of size 5 is now of size 500"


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
    plans = plan_all(folder, TINY | options)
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
    for options in ({"like": "b"}, {"env": spec, "env_params": {"level": 1}}):
        with pytest.raises(InputError, match=r"no longer behaves .* size 2 is now of size 3"):
            plan_all(folder, TINY | options)
    assert plan_all(folder, TINY | {"env": spec, "env_params": {"level": 1}, "name": "c"})[0].variant.name == "c"
    unseen(2)
    assert plan_all(folder, {"like": "b"})[0].variant.name == "b"


def test_folders_in_which_the_same_files_were_different_tasks_are_not_merged(tmp_path, unseen):
    spec = write(tmp_path / "code", inside="RATE = UNSEEN")
    for name, value in (("one", 2), ("same", 2), ("other", 3)):
        unseen(value)
        registered(Folder(tmp_path / name), env=spec, name="a")
    rcai.merge(tmp_path / "one", tmp_path / "same")
    with pytest.raises(InputError, match="behaved otherwise there"):
        rcai.merge(tmp_path / "one", tmp_path / "other")


def test_a_controller_is_kept_with_what_it_looks_for_and_checked(tmp_path, unseen):
    (tmp_path / "rule.py").write_text(
        "import os\nPUSH = os.path.exists(__file__ + '.push')\ndef act(obs, key):\n    return PUSH * UNSEEN / 4"
    )
    options = {"env": "lqg", "env_params": {"max_steps_in_episode": 3}}
    idle = rcai.add(f"{tmp_path}/rule.py:act", tmp_path / "r", **options)
    (tmp_path / "rule.py.push").touch()
    pushing = rcai.add(f"{tmp_path}/rule.py:act", tmp_path / "r", **options)
    assert idle != pushing
    unseen(3)
    with pytest.raises(InputError, match=r"rule\.py:act no longer behaves"):
        rcai.robustness(tmp_path / "r", variant=pushing, episodes=2)


def test_a_sweep_finds_and_proves_its_task_once(tmp_path, monkeypatch):
    calls = []
    find = loading.find_source
    monkeypatch.setattr(loading, "find_source", lambda *given: calls.append(given) or find(*given))
    plans = plan_all(Folder(tmp_path), TINY | {"env": write(tmp_path, "RATE = 2"), "sweep": {"scale": [1, 2, 3]}})
    assert len(calls) == 1
    costs = [np.unique(plan.source.proof.fingerprint.episodes.means["the cost"]).tolist() for plan in plans]
    assert costs == [[2], [4], [6]]


@pytest.mark.parametrize("marked_then", [False, True])
def test_a_variant_of_release_0_2_is_found_only_while_it_is_the_same_task(tmp_path, monkeypatch, marked_then):
    spec = write(tmp_path / "code", "RATE = 500 if (HERE / 'HARD').exists() else 5")
    monkeypatch.chdir(tmp_path / "code")
    main = (tmp_path / "code" / "toll.py").read_bytes()
    folder = Folder(tmp_path / "results")
    variant = plan_all(folder, TINY | {"env": spec})[0].variant
    chosen = {"random_episodes": 1024, "random_cost": 2500.0 if marked_then else 25.0, "random_cost_std": 0.0}
    folder.create()
    folder.register(dataclasses.replace(variant, name="old", chosen=chosen), main)

    def planned():
        running._RUNS.clear()
        (plan,) = plan_all(folder, TINY | {"env": spec})
        return plan.variant.name == "old" and plan.variant.settings["env_hash"] == source_hash(main)

    if marked_then:
        with pytest.raises(InputError, match=r"old cannot be continued: random actions cost 2500 .* 25 now"):
            planned()
    else:
        assert planned()
    (tmp_path / "code" / "HARD").touch()
    assert planned() == marked_then
    monkeypatch.chdir(tmp_path)
    assert not planned()
    if marked_then:
        with pytest.raises(InputError, match="old cannot be continued"):
            plan_all(folder, {"like": "old"})
    assert "looks in the current folder for HARD" in load_task(variant.settings, main).remarks[0]
