"""`--algo FILE.py:CLASS`."""

import json
import re
import shutil

import numpy as np
import pytest
from support import PROBES, ROOT, batches, invoke, table, weights

import rcai
from rcai.learning import edition
from rcai.learning.learners.best import Best
from rcai.learning.learners.ppo import PPO
from rcai.learning.learners.rsac import RSAC
from rcai.store.folder import Folder
from rcai.training.plan import plan_all

EXAMPLE = ROOT / "experiments" / "examples" / "learner.py"
BLOCKS = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", (ROOT / "docs" / "your-learner.md").read_text(), re.S))
HEAD = "import jax.numpy as jnp\nfrom rcai.learners import ActorCritic, Learner\n"
SHRINK = """
import jax
from pydantic import Field
from rcai.learners import Learner


class Shrink(Learner):
    class Settings(Learner.Settings):
        ease_until: float = Field(0.5, le=1)

    def update(self, hyper, learned, batch, draw):
        actor = learned["actor"]
        weights = jax.tree.map(lambda each: each * self.settings.ease_until / 2, actor.weights)
        return {"actor": actor._replace(weights=weights)}, {}
"""


def written(tmp_path, text, name="mine.py"):
    (tmp_path / "my code").mkdir(exist_ok=True)
    (tmp_path / "my code" / name).write_text(text)
    return tmp_path / "my code" / name


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) <= 60


def test_the_example_stakes_what_the_closed_form_says(tmp_path):
    """The cost 2(u − 1)² + u·w is normal, so m + ηv/2 is least at u = 4/(4 + η)."""
    small = {"hidden": [32, 32], "batch_size": 64, "envs": 16, "steps": 48_000}
    rcai.train(tmp_path, env=f"{PROBES}:Wager", algo=f"{EXAMPLE}:Example", eta=[-1, 0, 4], seeds=1, **small)
    stakes = [rcai.load_policy(tmp_path, eta)(np.zeros(1), time=0).item() for eta in (-1, 0, 4)]
    np.testing.assert_allclose(stakes, [4 / 3, 1, 1 / 2], rtol=0.1)


def test_it_is_kept_and_swept_and_an_edit_makes_a_new_variant(tmp_path):
    file, folder = written(tmp_path, SHRINK), tmp_path / "results"
    words = ["train", "--algo", f"{file}:Shrink", "--eta", 0.1, "--seeds", 1, "--dir", folder, "--steps", 400]
    assert invoke(*words, "--sweep", "ease_until=0.5,1", "--name", "m").exit_code == 0
    assert np.abs(weights(folder, "m-ease_until0.5")[0.1, 0] - weights(folder, "m-ease_until1")[0.1, 0]).max() > 1e-5
    assert "1 had finished before" in invoke(*words, "--ease-until", 1).output
    assert "less than or equal to 1" in invoke(*words, "--ease-until=2").output
    assert "Did you mean 'ease_until'" in invoke(*words, "--ease-untl", 1).output

    file.write_text(SHRINK.replace(" / 2", ""))
    assert "learner's file was edited" in invoke(*words, "--name", "m-ease_until0.5").output
    (edited,) = plan_all(Folder(folder), {"algo": f"{file}:Shrink", "steps": 400})
    assert edited.variant.name not in Folder(folder).variants()

    shutil.rmtree(file.parent)
    rcai.rename(folder, "m-ease_until1", "kept")
    assert rcai.train(folder, like="kept", eta=0.1, seeds=2).trained == 1
    rcai.robustness(folder, lengths=[1], episodes=5)
    for kept in folder.glob("variants/*/learner/*.py"):
        kept.write_text("raise SystemExit('this must not run')")
    assert len(rcai.report(folder, figures=False).summary) == 2
    assert rcai.load_policy(folder, seed=1)(np.ones(3)).shape == (1,)


def test_the_manuals_learner_of_whole_episodes_learns_with_an_actor_of_its_own(tmp_path):
    file, folder = written(tmp_path, BLOCKS["reinforce.py"]), tmp_path / "results"
    rcai.train(folder, env=f"{PROBES}:Wager", algo=f"{file}:Reinforce", steps=100_000, seeds=1, width=1)
    assert table(folder, "training").loss.notna().all()
    summary = rcai.robustness(folder, episodes=4000, deterministic=True).summary
    assert abs(summary["mean"].item()) < 0.06  # the least is 0, and a stake of 0.5 costs 0.5
    with pytest.raises(rcai.InputError, match="runs no stored code"):
        rcai.load_policy(folder)(np.zeros(1), time=0)
    assert {"shift", "gain", "params/layers_0/kernel"} <= set(np.load(rcai.export(folder)))


def test_the_manuals_other_critic_is_what_the_agent_holds(tmp_path):
    written(tmp_path, EXAMPLE.read_text(), "learner.py")
    file = written(tmp_path, BLOCKS["normed.py"])
    (plan,) = plan_all(Folder(tmp_path / "results"), {"algo": f"{file}:Normed", "env": "maze"})
    assert [file.path for file in plan.algorithm.source.files()] == ["learner.py"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("class A: pass", "is no learner"),
        ("class A(ActorCritic): pass", "must define critic_loss"),
        ("class A(Learner):\n def update(self, *_):\n  return 1 / 0", "line 5 with ZeroDivisionError"),
        ("class A(Learner):\n def update(self, h, l, b, d):\n  return l, {'x': 1.0}", r"reports \['x'\]"),
        ("class A(Learner):\n metrics = ('x',)\n def update(self, h, l, b, d):\n  return l, {'x': b.cost}", "one numb"),
        ("class A(Learner):\n def update(self, h, l, b, d):\n  return {'actor': 1.0}, {}", "'actor' in the form"),
        ("class A(Learner):\n def update(self, *_):\n  return self.settings.epsilon", "AttributeError"),
        ("class A(Learner):\n update = 0\n class Settings(Learner.Settings):\n  lr: float = 1", "a setting already"),
        ("class A(Learner):\n update = 0\n class Settings(Learner.Settings):\n  ks: list[int] = [1]", "or a tuple"),
        ("class A(Learner):\n update = 0\n class Settings(Learner.Settings):\n  seeds: int = 1", "rcai uses that name"),
    ],
)
def test_a_faulty_learner_is_refused_before_anything_is_written(tmp_path, body, message):
    with pytest.raises(rcai.InputError, match=message):
        rcai.train(tmp_path / "results", algo=f"{written(tmp_path, HEAD + body)}:A", env="lqg")
    assert not (tmp_path / "results").exists()


def test_frontier_and_a_study_file_take_it_with_its_settings(tmp_path):
    file = written(tmp_path, SHRINK)
    words = ["frontier", "--env", "lqg", "--algo", f"{file}:Shrink", "--dry-run", "--dir", tmp_path / "results"]
    study = rcai.frontier(tmp_path / "results", env="lqg", algo=f"{file}:Shrink", ease_until=0.25, dry_run=True).study
    assert "ease_until = 0.25" in invoke(*words, "--ease-until", 0.25).output
    assert "Did you mean 'ease_until'" in invoke(*words, "--ease-untl", 0.25).output
    file.with_name("study.toml").write_text(study.replace(json.dumps(f"{file}:Shrink"), '"mine.py:Shrink"'))
    work = rcai.run(file.with_name("study.toml"), tmp_path / "results", dry_run=True).work
    assert sum("Shrink" in name and "ease_until0.25" in name for name in work.variant) == 1


def test_agents_from_before_and_after_an_edit_of_a_built_in_learner_are_not_pooled_in_silence(trained, monkeypatch):
    before = edition.edition(RSAC)
    assert {batch.code for batch in batches(trained)[1]} == {(before,)}
    monkeypatch.setitem(edition._TEXTS, "rcai.learning.learners.rspg", b"another learner")
    assert "different learner code" not in str(rcai.train(trained, like="tiny", seeds=4).warnings)
    monkeypatch.setitem(edition._TEXTS, "rcai.learning.losses", b"edited")
    (note,) = [each for each in rcai.train(trained, like="tiny", seeds=5).warnings if "different learner code" in each]
    assert f"seeds 0 to 3 from {before}" in note and f"seed 4 from {edition.edition(RSAC)}" in note


def test_an_edit_of_one_learner_counts_for_those_that_build_on_it(monkeypatch):
    """PPO takes its returns from RSPG, and `best` runs PPO."""
    before = {learner: edition.edition(learner) for learner in (RSAC, PPO, Best)}
    monkeypatch.setitem(edition._TEXTS, "rcai.learning.learners.rspg", b"edited")
    assert {learner for learner in before if edition.edition(learner) != before[learner]} == {PPO, Best}
