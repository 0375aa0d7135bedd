"""Each way that training fails is named, with advice that fits it, and a sound run gets no warning."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from rcai.analysis.diagnostics import training_warnings
from rcai.store.folder import Folder

SHARE = np.arange(1, 21) / 20
SETTLED = 100 + 900 * np.exp(-20 * SHARE)
AT_RANDOM = {"random_cost": 1000, "random_cost_std": 50, "random_episodes": 100, "step_scale": 10}


@pytest.fixture
def warnings(_trained):
    """Of four seeds with these learning curves."""
    variant = dataclasses.replace(Folder(_trained).variants()["tiny"], chosen=AT_RANDOM)

    def of(curves, eta=0.0, at_bound=0.1, **settings):
        usual = {"variant": "tiny", "eta": eta, "step": 400 * SHARE, "cost_std": 50, "episodes": 100, "epsilon": 0.1}
        log = [pd.DataFrame(usual | {"seed": i, "cost": cost, "at_bound": at_bound}) for i, cost in enumerate(curves)]
        own = dataclasses.replace(variant, settings=variant.settings | settings)
        return " ".join(training_warnings(own, pd.concat(log, ignore_index=True)))

    return of


def test_a_sound_run_gets_no_warning(warnings):
    assert warnings([SETTLED] * 4) == warnings([SETTLED] * 4, eta=0.02) == ""


@pytest.mark.parametrize(
    ("last", "options", "words"),
    [
        (1000, {}, ["seed 3 (training cost 1000) is no better than a random policy", "--steps"]),
        (1000, {"auto": False}, ["no better than a random policy", "--preset auto"]),
        (1000, {"epsilon": 50}, ["no better than a random policy", "Leave --epsilon out"]),
        (1000, {"at_bound": 1.0}, ["seed 3 (training cost 1000) is stuck at a bound", "Lower --lr"]),
        (1000 - 900 * SHARE, {}, ["seed 3", "still improving", "--from"]),
        (600, {}, ["seed 3", "far behind the median seed, which costs 100"]),
        (SETTLED, {"eta": 5}, ["far too large", "from 0.01 to 0.16"]),
        (SETTLED, {"eta": 1e-5}, ["too small to change anything", "from 0.01 to 0.16"]),
        (1000, {"tail": 0.05}, ["tiny at tail 0.05: seed 3"]),
    ],
)
def test_a_failure_is_named_with_its_cure(warnings, last, options, words):
    found = warnings([SETTLED] * 3 + [last], **options)
    assert [phrase for phrase in words if phrase not in found] == [], found
