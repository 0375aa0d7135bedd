"""Tell whether a task's observations on test data lie far from those on its training data.

Both tasks are played with random actions, so what is found holds whatever the policy.
"""

import math

import numpy as np

from rcai.evaluation.rollouts import random_episodes
from rcai.notices import Notice
from rcai.progress import counted
from rcai.simulation.records import names_of
from rcai.simulation.task import Task
from rcai.stats.formatting import amount

_FEWEST_EPISODES = 20
_FAR = 0.4
"""The Kolmogorov–Smirnov distance of two normal distributions whose means are one standard deviation apart."""
_OUTSIDE = 0.1
"""An input is also far if this share of its test values lie outside its whole range in training."""
_LEVEL = 1e-3
_SHOWN = 2


def shifted_inputs(training_task: Task, test_task: Task, data: str) -> list[Notice]:
    """A notice if any input is far from what it was in training. `data` names the test data."""
    (before, earlier), (after, later) = _observations(training_task), _observations(test_task)
    if before.shape[1] != after.shape[1] or not (len(before) and len(after)):
        return []

    # The steps of an episode are alike, so luck is judged by the number of episodes.
    surprise = math.log(2 * before.shape[1] / _LEVEL)
    far = max(_FAR, math.sqrt(surprise / 2 * (1 / earlier + 1 / later)))
    distances = np.array([_distance(*columns) for columns in zip(before.T, after.T, strict=True)])
    outside = ((after < before.min(0)) | (after > before.max(0))).mean(0)
    excess = np.maximum(distances / far, outside / max(_OUTSIDE, surprise / min(earlier, later)))
    shifted = [i for i in np.argsort(-excess, kind="stable") if excess[i] >= 1]
    if not shifted:
        return []

    names = names_of(test_task)[0]
    facts = [
        f"The median of {names[f'obs_{i}']} is {_typical(after[:, i])}, and was {_typical(before[:, i])}."
        for i in shifted[:_SHOWN]
    ]
    fact = (
        f"With {data}, {len(shifted)} of the {counted(len(distances), 'input')} moved far from the training data, "
        f"so a policy may act badly there. {' '.join(facts)} Each range holds 90% of the steps."
    )
    return [Notice("shifted-inputs", fact, "Train on data that is more like it, or observe relative quantities.")]


def _typical(values: np.ndarray) -> str:
    low, median, high = map(amount, np.quantile(values, [0.05, 0.5, 0.95]))
    return f"{median} ({low} to {high})"


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    """The greatest gap between two samples' distribution functions."""
    values = np.concatenate([one, other])
    below = [np.searchsorted(np.sort(sample), values, "right") / len(sample) for sample in (one, other)]
    return float(np.abs(below[0] - below[1]).max())


def _observations(task: Task) -> tuple[np.ndarray, int]:
    """The finite observations [steps, inputs] of some episodes, and how many of those episodes are independent."""
    scenarios, episodes = random_episodes(task, _FEWEST_EPISODES)
    obs = np.concatenate([each.obs for each in episodes])
    return obs[np.isfinite(obs).all(1)], len(set(scenarios))
