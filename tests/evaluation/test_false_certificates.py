"""A certificate says what it covers, and is withheld where the episodes are no random sample."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import ROOT, invoke

import rcai
from rcai.limits import passes
from rcai.store.certificates import attempts
from rcai.store.folder import Folder

TASK = """
import random
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

generator = np.random.default_rng(1)


@jax.jit
def compiled_draw():
    return np.random.random()


class Params(NamedTuple):
    fee: float = 0.0
    max_steps_in_episode: int = 1


class Loss:
    default_params = Params()

    def __init__(self, days=None, named=True, **unread):
        self.days = None if days is None else np.loadtxt(Path(__file__).parent / days, dtype="f4")
        self.named = named

    def reset(self, key, params):
        return jnp.zeros(1), 0

    def step(self, key, state, action, params):
        day = jax.random.randint(key, (), 0, 20)
        info = {"scenario": day} if self.days is not None and self.named else {}
        return jnp.zeros(1), state + 1, -(COST + params.fee), True, info

    def action_space(self, params):
        return spaces.Discrete(2)


def idle(obs, key):
    return 0
"""
LIMIT = "chance(cost > 50) <= 0.2"
NOISE = "jax.random.uniform(key)"


def added(path, cost, **settings):
    """A folder with a controller, on a task of one step that has this cost."""
    (path / "loss.py").write_text(TASK.replace("COST", cost))
    rcai.add(f"{path}/loss.py:idle", path / "results", env=f"{path}/loss.py:Loss", name="idle", **settings)
    return path / "results"


def kinds(notices):
    return [notice.kind for notice in notices]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("cost", "kind"),
    [
        ("1.0", "one-episode"),
        (f"{NOISE} + 100 * (jax.random.uniform(jax.random.key(42)) < 1e-6)", "ignores-seed"),
        (f"{NOISE} + 100 * (compiled_draw() < 1e-6)", "ignores-seed"),
        (f"{NOISE} + 100 * (generator.random() < 1e-6)", "ignores-seed"),
        (f"{NOISE} + 100 * (np.random.default_rng().random() < 1e-6)", "ignores-seed"),
        (f"{NOISE} + 100 * (random.random() < 1e-6)", "ignores-seed"),
    ],
)
def test_chance_that_does_not_come_from_the_key_gets_no_certificate(tmp_path, cost, kind):
    folder = added(tmp_path, cost)
    result = invoke("certify", "--limit", LIMIT, "--episodes", 100, "--dir", folder)
    (attempt,) = attempts(Folder(folder))
    (notice,) = (each for each in Folder(folder).get("idle").notices if each.kind == kind)
    assert (result.exit_code, attempt.holds, attempt.bounds) == (3, False, [None])
    assert notice.cure in attempt.conclusion and notice.record() in attempt.notices


def test_a_rare_event_that_never_occurred_is_certified(tmp_path):
    found = rcai.certify(added(tmp_path, f"100 * ({NOISE} < 1e-6)"), LIMIT, episodes=100)
    assert found.holds and found.bounds == pytest.approx([1 - 0.05 ** (1 / 100)]) and not found.notes


def test_a_cost_that_is_capped_at_the_threshold_never_passes_it(tmp_path):
    folder = added(tmp_path, "jnp.minimum(jax.random.exponential(key), 0.3)")
    found = rcai.certify(folder, ["chance(cost > 0.3) <= 0.01", "cvar(cost, 0.1) <= 0.3"], episodes=2000)
    assert found.holds and found.estimates == pytest.approx([0, 0.3])


@given(st.integers(-99_999, 99_999), st.integers(-9, 9))
def test_only_the_threshold_itself_is_forgiven_its_rounding(digits, exponent):
    threshold = float(f"{digits}e{exponent}")
    rounded = np.float32(threshold)
    sums = [rounded, threshold, np.nextafter(rounded, np.float32(np.inf)), np.nextafter(threshold, np.inf)]
    assert passes(sums, threshold).tolist() == [False, False, True, True]
    assert passes([1e8], 99_999_999).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_certificate_names_its_copy_and_claims_other_data_only_for_days_that_were_held_out(tmp_path, monkeypatch):
    (here := tmp_path / "my data").mkdir()
    monkeypatch.chdir(here)
    for name, first in (("old.txt", 0), ("copy.txt", 0), ("new.txt", 20)):
        np.savetxt(name, first + np.arange(20.0))
    folder = added(here, "jnp.asarray(self.days)[day]", env_args={"days": "old.txt"}, env_params={"fee": 0.5})

    def certified(**test_args):
        found = rcai.certify(folder, LIMIT, episodes=300, test_args=test_args)
        assert found.bounds == pytest.approx([stats.binomtest(0, 20, alternative="less").proportion_ci().high])
        assert str(tmp_path) not in found.conclusion and "my data" not in found.conclusion
        assert ("data like them" in found.conclusion) == found.attempts[-1].held_out
        return found

    plain = certified()
    assert "days=old.txt, fee=0.5" in plain.conclusion and not plain.attempts[-1].held_out
    assert Folder(folder).get("idle").settings["env_hash"][:10] in plain.conclusion
    assert certified(days=str(here / "new.txt")).attempts[-1].held_out
    assert not certified(days="copy.txt").attempts[-1].held_out
    assert not certified(swallowed=1).attempts[-1].held_out

    with pytest.raises(rcai.InputError, match="names no scenarios"):
        rcai.certify(folder, LIMIT, test_args={"days": "new.txt", "named": False})
    assert len(attempts(Folder(folder))) == 4

    (here / "loss.py").write_text("raise SystemError")
    edited = certified()
    assert "loss.py has changed since" in edited.conclusion and "edited-since" in kinds(edited.notes)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_without_scenarios_a_certificate_covers_only_the_data_in_the_files(tmp_path):
    np.savetxt(tmp_path / "old.txt", np.arange(20.0))
    folder = added(tmp_path, f"jnp.asarray(self.days)[day] + {NOISE}", env_args={"days": "old.txt", "named": False})
    found = rcai.certify(folder, LIMIT, episodes=100)
    assert "only the data in its files" in found.conclusion and "unnamed-scenarios" in kinds(found.notes)


GYM_TASK = """
import gymnasium
import numpy as np


class Days(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    day = 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = DAY
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), -float(self.day), True, False, {"scenario": f"2024-01-{self.day + 1:02}"}


def idle(obs, key):
    return 0
"""


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("day", "bound"), [("self.np_random.integers(20)", 1 - 0.05 ** (1 / 20)), ("(self.day + 1) % 20", np.inf)]
)
def test_a_gym_tasks_dates_are_counted_if_they_follow_from_its_seeds(tmp_path, day, bound):
    (tmp_path / "days.py").write_text(GYM_TASK.replace("DAY", day))
    rcai.add(f"{tmp_path}/days.py:idle", tmp_path / "results", env=f"{tmp_path}/days.py:Days")
    found = rcai.certify(tmp_path / "results", LIMIT, episodes=300)
    assert found.bounds == pytest.approx([bound]) and found.holds == (bound < 1)
    assert ("ignores-seed" in kinds(found.notes)) != found.holds


def test_a_certificate_of_an_earlier_release_opens(tmp_path):
    shutil.copytree(ROOT / "tests" / "data" / "format-3", tmp_path / "old")
    (attempt,) = attempts(Folder.open(tmp_path / "old"))
    assert attempt.held_out is None and attempt.notices == [] and "confidence" in attempt.conclusion
