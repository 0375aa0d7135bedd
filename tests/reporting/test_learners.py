"""Whose code trained the agents: edits of the built-in learners, and users' own, of which nothing is known."""

import dataclasses
import html
import itertools
import re
import shlex

import numpy as np
import pytest
from invented import costs, invent
from support import TINY, batches

import rcai
from rcai.stats.diagnostics import mixed_code
from rcai.stats.variants import solves
from rcai.store.batches import Batch
from rcai.store.folder import Folder, Variant

VARIANT = Variant("v", {"algo": "rsac"}, {}, {}, {}, "cpu")


def batch(seeds, *code, etas=(0.0, 1.0)):
    return Batch("v", tuple((eta, seed) for seed in seeds for eta in etas), 1, 1, "cpu", code=code)


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ([batch([0], "1.0:a"), batch([1], "1.0:a"), batch([2])], None),
        ([batch([0], "1.0:a"), batch([1], "1.1:b")], None),
        ([batch([0, 1, 2, 5], "1.0:a"), batch([3], "1.0:b")], "seeds 0 to 2, 5 from 1.0:a; seed 3 from 1.0:b."),
        ([batch([0, 1], "1.0:a", "1.0:b")], "seeds 0, 1 from 1.0:a; seeds 0, 1 from 1.0:b."),
        ([batch([0], "1.0:a"), batch([0], "1.0:b", etas=[2.0])], "; seed 0 at η = 2 from 1.0:b."),
    ],
)
def test_different_code_under_one_version_number_is_named_with_its_seeds(found, words):
    note = mixed_code(VARIANT, found)
    assert note is None if words is None else words in note


def test_train_and_report_say_that_the_code_was_edited(trained):
    store, found = batches(trained)
    store.save(dataclasses.replace(found[0], code=("9.9:old", "9.9:new")), **store.groups(found[0]))
    eta, _ = found[0].agents[0]
    assert any("from 9.9:old" in note for note in rcai.train(trained, eta=eta, seeds=1, name="tiny", **TINY).warnings)
    rcai.robustness(trained, lengths=[1], episodes=5)
    assert any("from 9.9:new" in note for note in rcai.report(trained, figures=False).notes)


def test_users_learners_are_drawn_and_reported_whatever_their_settings_and_metrics(tmp_path):
    at_random = {"random_cost": 50, "random_cost_std": 5, "random_episodes": 100, "step_scale": 1}
    own = {"algo": "mine.py:Mine", "chosen": at_random, "warmup": None, "clip": True, "tail": 0.3, "epsilon": "decays"}
    log = {"kl $": np.ones((8, 2)), "never": np.full((8, 2), np.nan)}
    for name, edit, beta in (("a", "1", 0.1), ("b", "2", 0.1), ("c", "2", 0.2)):
        given = {0: costs(100, 4), 0.5: costs(90, 4, seed=1)}
        invent(tmp_path, name, given, algo_hash=64 * edit, beta=beta, auto=True, log=log, **own)
    invent(tmp_path, "bare", {0: costs(80, 4)}, algo="bare.py:Bare", algo_hash="3", chosen=at_random)
    invent(tmp_path, "exact", {0: costs(70, 4)}, algo="exact")

    written = rcai.report(tmp_path, figures=False)
    assert [note[:4] for note in written.notes if note.kind == "edited-learner"] == ["a, b"]
    assert [row[1] for table in written.tables[:1] for row in table.rows] == ["0", "0.5"]
    assert not re.search("bare at η", " ".join(written.notes))
    page = html.unescape((tmp_path / "report" / "report.html").read_text(encoding="utf-8"))
    words = shlex.split(re.search("<pre>(rcai train.*--name a)</pre>", page)[1])
    options = dict(itertools.pairwise(words))
    assert [options[name] for name in ("--algo", "--beta", "--clip")] == ["mine.py:Mine", "0.1", "true"]
    assert "--algo-hash" not in words

    variants = Folder(tmp_path).variants()
    assert not solves(variants["exact"], variants["bare"])
    drawn = {path.stem: path for path in rcai.plot(tmp_path, format="svg", variant=["b", "c", "bare"])}
    assert "pendulum-cost-vs-beta" in drawn and "kl $" in drawn["pendulum-diagnostics-b"].read_text(encoding="utf-8")
