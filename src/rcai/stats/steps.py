"""Recorded steps as arrays, and which of their quantities tell the most."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

BAND = (0.1, 0.5, 0.9)
FEWEST = 5
"""A band needs this many values, where there are so many."""
_BINS = 12

Paths = dict[str, np.ndarray]
"""For each quantity [episodes, steps], with NaN after an episode's end."""


def paths_of(rows: pd.DataFrame, episodes: Sequence[Sequence[int]], steps: int) -> Paths:
    """The paths of each (seed, episode). `cost` and the signals become sums so far, constant after the end."""
    wanted = pd.MultiIndex.from_tuples([tuple(each) for each in episodes])
    place = wanted.get_indexer(pd.MultiIndex.from_frame(rows[["seed", "episode"]]))
    rows, place = rows[place >= 0], place[place >= 0]
    paths = {}
    for column in rows.filter(regex=r"^(step|cost|obs_\d+|action_\d+|info_.*)$"):
        is_sum = column == "cost" or column.startswith("info_")
        values = np.full((len(wanted), steps), 0.0 if is_sum else np.nan, np.float64 if is_sum else np.float32)
        values[place, rows.step] = rows[column]
        paths[column] = values.cumsum(1) if is_sum else values
    return paths


def is_flag(values: np.ndarray) -> bool:
    """Whether a quantity takes just two values. Its median would then hide how often it takes each."""
    return len(np.unique(values[np.isfinite(values)])) == 2


def is_clock(values: np.ndarray) -> bool:
    """Whether a quantity is one straight line in every episode, as a constant or a count of the steps is."""
    step, seen = np.nonzero(np.isfinite(values))[1], values[np.isfinite(values)].astype(np.float64)
    if not len(seen) or not step.any():
        return not len(seen) or seen.min() == seen.max()
    slope = (seen[step.argmax()] - seen[0]) / step.max()
    return bool(np.abs(seen[0] + slope * step - seen).max() <= 1e-4 * np.ptp(seen))


def band(values: np.ndarray, is_mean: bool = False) -> np.ndarray:
    """[3, columns]: each column's 10%, median and 90%, or else its mean thrice. NaN where it has too few values."""
    ordered, counts = np.sort(values, 0), np.isfinite(values).sum(0)  # NaN sorts last
    if is_mean:
        found = np.tile(np.nansum(values, 0) / np.maximum(counts, 1), (3, 1))
    else:
        found = np.take_along_axis(ordered, np.round(np.outer(BAND, counts - 1)).astype(int), 0)
    return np.where(counts >= min(FEWEST, len(values)), found, np.nan)


def difference(one: np.ndarray, other: np.ndarray) -> float:
    """The mean gap between two sets of paths on the same episodes, in standard deviations."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return float(np.nan_to_num(np.nanmean(np.abs(one - other)) / np.nanstd([one, other])))


def oddness(paths: np.ndarray, usual: np.ndarray) -> float:
    """How far some paths stray from the usual mean at each step: the root mean square, in standard deviations."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        gaps = paths - np.nanmean(usual, 0)
        return float(np.nan_to_num(np.sqrt(np.nanmean(gaps**2)) / np.nanstd(np.vstack([usual, paths]))))


def bins_of(x: np.ndarray) -> np.ndarray:
    """A bin for each x. Edges are at equal counts and at equal widths, so that rare extremes get bins of their own."""
    edges = np.unique(x)
    if len(edges) > 3 * _BINS:
        by_count = np.quantile(x, np.arange(_BINS) / _BINS)
        by_width, width = np.linspace(x.min(), x.max(), _BINS, endpoint=False, retstep=True)
        edges = np.union1d(by_count, by_width[np.abs(by_width[:, None] - by_count).min(1) > width / 2])
    return np.searchsorted(edges, x, "right") - 1


def response(x: np.ndarray, y: np.ndarray, is_mean: bool) -> tuple[np.ndarray, np.ndarray]:
    """The median x of each bin, and the `band` of y there. A bin with too few values has NaN, and so breaks a line."""
    bins = bins_of(x)
    found = np.full((bins.max() + 1, 4), np.nan)
    for each in np.flatnonzero(np.bincount(bins) >= min(FEWEST, len(x) // 20 + 1)):
        found[each] = np.median(x[bins == each]), *band(y[bins == each, None], is_mean)[:, 0]
    return found[:, 0], found[:, 1:].T


def movers(policies: Iterable[Paths], action: str, candidates: Sequence[str], count: int) -> list[str]:
    """In turn, the candidate whose bins explain most of what is left of the action's variance, over all policies."""
    left, bins = [], []
    for paths in policies:
        alive = np.isfinite(paths[action])
        left.append(paths[action][alive].astype(np.float64) - paths[action][alive].mean())
        bins.append({name: bins_of(paths[name][alive]) for name in candidates})

    def explained(name: str) -> list[np.ndarray]:
        pairs = zip(left, (each[name] for each in bins), strict=True)
        return [(np.bincount(index, y) / np.maximum(np.bincount(index), 1))[index] for y, index in pairs]

    chosen: list[str] = []
    for _ in range(min(count, len(candidates))):
        rest = [name for name in candidates if name not in chosen]
        chosen.append(max(rest, key=lambda name: sum(np.mean(part**2) for part in explained(name))))
        left = [y - part for y, part in zip(left, explained(chosen[-1]), strict=True)]
    return chosen
