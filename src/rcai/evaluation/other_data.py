"""Decide whether a task, built with other arguments, plays data that it was not trained on.

The files decide if the training files were swapped for others. Otherwise one file may hold both parts, so episodes
decide. In doubt the data is not held out, since the opposite mistake would give a false certificate.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from rcai.deferred import spatial
from rcai.evaluation.rollouts import random_episodes
from rcai.simulation.task import Task
from rcai.store.sources import File

_FEWEST_EPISODES = 60
_CORRELATED = 0.95
"""Two series that are correlated this closely are taken for the same data, shifted or scaled."""
_NOISE = 0.1
"""A number comes from the data if it varies within a scenario by less than this share of its whole spread."""
_RECURRING = 0.2
"""A smaller share of scenarios may look like some training scenario by chance."""


class Reason(NamedTuple):
    """Why some data is not held out, and what to do about it."""

    fact: str
    cure: str


_OTHER_DATA = "Name data that training did not see."
_SAME_FILES = Reason("the task plays the data that it was trained on.", _OTHER_DATA)
_INCLUDES = Reason("the task plays some of the data that it was trained on.", _OTHER_DATA)
_UNNAMED = Reason(
    "the task reads no file in place of its training data, and names no scenarios.",
    'If the arguments pick other rows, return info["scenario"] with a name that only those rows have, such as a date.',
)
_SAME_NAMES = Reason(
    "the task has the scenarios that it was trained on, and shows nothing new in them.",
    'If these are other rows, give them other names in info["scenario"], such as their dates.',
)


def why_not_held_out(
    trained_on: Sequence[File], tested_on: Sequence[File], training_task: Task, test_task: Task
) -> Reason | None:
    """None if the test task's data is held out. The first two arguments are the data files that each task reads."""
    new = [file for file in tested_on if file.digest not in {each.digest for each in trained_on}]
    shared = [file for file in tested_on if file.digest and file not in new]
    dropped = [file for file in trained_on if file.digest not in {each.digest for each in tested_on}]

    if any(_overlap(one.content, other.content) for one in new for other in trained_on):
        return _INCLUDES
    if new and dropped and _is_a_swap(dropped, new, shared):
        return None
    if not test_task.info.names_scenario:
        return _INCLUDES if new and shared and not dropped else _UNNAMED
    return _why_not_by_episodes(_openings(training_task), _openings(test_task))


def _is_a_swap(dropped: list[File], new: list[File], shared: list[File]) -> bool:
    """Whether the new files are the task's data, and not its settings, or a few more of a series that training read."""

    def series(file: File) -> tuple[PurePath, str]:
        path = PurePath(file.path)
        return path.parent, re.sub(r"\d+", "0", path.name)

    def size(file: File) -> float:
        return len(file.content) if file.where == "kept" else np.inf

    changed = {series(file) for file in (*dropped, *new)}
    is_one_series = len(dropped) > 1 and bool({series(file) for file in dropped} & {series(file) for file in new})
    shares_data = any(series(file) in changed or size(file) >= max(map(size, new)) for file in shared)
    return not (is_one_series or shares_data)


def _overlap(one: bytes, other: bytes) -> bool:
    """Whether two text files share rows: all of the shorter one in a run, or many that could not recur by chance."""
    if b"\0" in one or b"\0" in other:
        return False
    shorter, longer = sorted(([line.strip() for line in each.splitlines()] for each in (one, other)), key=len)
    rows = shorter[1:]  # the first line may be a header
    if len(rows) < 3:
        return False
    if len(set(rows)) > 1 and b"\n".join([b"", *rows, b""]) in b"\n".join([b"", *longer, b""]):
        return True
    telling = {row for row in rows if len(row) >= 12}
    is_distinct = len(telling) > 0.9 * len(rows) and len(set(longer)) > 0.9 * len(longer)
    return is_distinct and len(telling & set(longer)) > 0.1 * len(rows)


def _why_not_by_episodes(trained: pd.DataFrame, tested: pd.DataFrame) -> Reason | None:
    """Each table has a row for each of the same seeds, under its scenario."""
    is_alike = trained.shape == tested.shape
    if is_alike and np.array_equal(trained, tested, equal_nan=True) and len(trained.drop_duplicates()) > 1:
        return _SAME_FILES
    common = tested.index.intersection(trained.index).unique()
    if common.empty:
        return None
    if trained.shape[1] != tested.shape[1] or len(common) < 3:
        return _SAME_NAMES

    # Each part may number its own scenarios from 0. Then only what the task shows in them can tell the parts apart.
    of_the_data = [column for column in trained if _is_of_the_data(trained[column]) and _is_of_the_data(tested[column])]
    before, after = (each[of_the_data].groupby(level=0).mean() for each in (trained, tested))
    changed = [column for column in of_the_data if _is_unrelated(before[column][common], after[column][common])]
    if not changed:
        return _SAME_NAMES

    # The same rows may have come under other numbers.
    fewest = min(trained.index.value_counts().median(), tested.index.value_counts().median())
    noise = [max(_noise(trained[column]), _noise(tested[column])) for column in changed]
    tolerance = 4 * np.array(noise) * np.sqrt(2 / fewest) + 1e-6 * before[changed].abs().max().to_numpy()
    distances, _ = spatial.KDTree(before[changed] / tolerance).query(after[changed] / tolerance, p=np.inf)
    return _INCLUDES if (distances <= 1).sum() > _RECURRING * min(len(before), len(after)) else None


def _noise(values: pd.Series) -> float:
    """The standard deviation within a scenario. It is NaN if too few scenarios came twice."""
    within = values.groupby(level=0).std().dropna()
    return float(np.sqrt(np.mean(within**2))) if len(within) >= 3 else np.nan


def _is_of_the_data(values: pd.Series) -> bool:
    return bool(np.isfinite(values).all() and _noise(values) < _NOISE * values.std())


def _is_unrelated(before: pd.Series, after: pd.Series) -> bool:
    if before.nunique() < 3 or after.nunique() < 3:
        return False
    return bool(max(abs(before.corr(after)), abs(before.rank().corr(after.rank()))) < _CORRELATED)


def _openings(task: Task) -> pd.DataFrame:
    """The first observation and the first cost of some episodes, indexed by their scenarios.

    Every episode has the same actions, and these numbers come before any can have an effect that lasts.
    """
    scenarios, episodes = random_episodes(task, _FEWEST_EPISODES)
    return pd.DataFrame([[*each.obs[0], each.costs[0]] for each in episodes], list(map(str, scenarios)), dtype=float)
