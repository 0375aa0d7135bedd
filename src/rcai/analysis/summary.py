"""From episodes to one figure per seed, and from seeds to a row per variant, setting and η."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from rcai.analysis import statistics
from rcai.errors import InputError, exactly, unknown
from rcai.risk import entropic_risk
from rcai.store.episodes import Evaluation, varied_names
from rcai.store.folder import Variant

METRICS = ("mean", "cvar", "entropic")
TAIL = 0.05
RISK_ETA = 0.01
FEW_IN_TAIL = 5
"""A seed's CVaR must average at least this many episodes."""
FEW_EFFECTIVE = 10
"""A seed's entropic risk must rest on at least this many."""
FEW_RARE = 20
"""Where rare episodes decide a figure, all seeds together must have met this many."""
_RARE_SHARE = 0.05
_VALUES_AT_ONCE = 1_000_000


class Estimate(NamedTuple):
    centre: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Cell:
    """The seeds of one variant, way of evaluating, setting and η."""

    evaluation: Evaluation
    setting: dict[str, float]
    """The value of each parameter that was varied on this task, by any variant."""
    eta: float
    seeds: np.ndarray
    metrics: dict[str, np.ndarray]
    """What `_per_seed` gives, each [seeds]. NaN where the seed diverged."""
    tail: float = TAIL
    risk_eta: float = RISK_ETA

    @property
    def variant(self) -> Variant:
        return self.evaluation.variant

    @property
    def alive(self) -> np.ndarray:
        return ~np.isnan(self.metrics["mean"])

    @property
    def diverged(self) -> int:
        return int((~self.alive).sum())

    @property
    def label(self) -> str:
        return setting_label(self.setting)

    def identity(self) -> dict[str, Any]:
        return {
            "variant": self.variant.name,
            "env": self.variant.env,
            **self.evaluation.way._asdict(),
            "setting": self.label,
            "eta": self.eta,
        }

    def on(self, seeds: Collection[int]) -> "Cell":
        """The same, of these seeds alone."""
        kept = np.isin(self.seeds, list(seeds))
        return replace(self, seeds=self.seeds[kept], metrics={name: own[kept] for name, own in self.metrics.items()})

    def estimate(self, metric: str) -> Estimate:
        """The mean over surviving seeds. Its 95% interval holds those of the plain and the corrected figure."""
        centres, halves = statistics.mean_interval(np.stack([self.metrics[metric], self.corrected(metric)], 1))
        halves = np.maximum(np.hypot(halves, self.shared_margin(metric)), statistics.count_margin(*self._rare(metric)))
        return Estimate(float(centres[0]), float((centres - halves).min()), float((centres + halves).max()))

    def shared_margin(self, metric: str) -> float:
        """The 95% margin of the luck in one set of episodes, if all seeds met it. Their spread cannot show that."""
        if self.evaluation.own_episodes:
            return 0.0
        error, _ = statistics.mean_interval(self.metrics[f"{metric}_error"])
        return float(special.ndtri(1 - statistics.ALPHA / 2) * error)

    def corrected(self, metric: str) -> np.ndarray:
        """Each seed's figure, allowing for the bias of a small sample. A mean has none."""
        return self.metrics["mean" if metric == "mean" else f"{metric}_corrected"]

    def is_thin(self, metric: str) -> bool:
        """Whether each seed's figure averages too few episodes to mean much."""
        episodes = self.evaluation.episodes
        if metric == "cvar":
            return round(self.tail * episodes, 9) < FEW_IN_TAIL
        if metric == "entropic":
            effective, _ = statistics.mean_interval(self.metrics["effective_episodes"])
            return bool(effective < min(FEW_EFFECTIVE, episodes / 2))
        return False

    def rare_error(self, metric: str) -> float:
        """The figure's standard error, if a few rare episodes account for most of it; else 0."""
        return self._rare(metric)[0]

    def _rare(self, metric: str) -> tuple[float, float]:
        """`rare_error`, and how many episodes of all seeds carry it."""
        variances = self.metrics[f"{metric}_error"][self.alive] ** 2
        if not variances.any():
            return 0.0, 1.0
        shares = variances / variances.sum()
        carriers = 1 / (shares**2 / self.metrics[f"{metric}_carriers"][self.alive]).sum()
        averaged = len(variances) * self.evaluation.episodes * (self.tail if metric == "cvar" else 1)
        rare = carriers < min(FEW_RARE, _RARE_SHARE * averaged)
        dominant = variances.mean() > self.metrics[metric][self.alive].var() / 4
        return math.sqrt(variances.sum()) / len(variances) if rare and dominant else 0.0, carriers

    def rests_on_few(self, metric: str) -> bool:
        return self.is_thin(metric) or self.rare_error(metric) > 0


def check_figures(metrics: Sequence[str], tail: float, risk_eta: float) -> None:
    for name in metrics:
        if name not in METRICS:
            raise unknown("metric", name, METRICS)
    if not 0 < tail <= 1:
        raise InputError(
            f"tail is the share of episodes that CVaR averages: above 0 and at most 1, not {exactly(tail)}."
        )
    if not math.isfinite(risk_eta):
        raise InputError("risk_eta must be finite.")


def number(value: float) -> str:
    """η or a parameter, as it was typed."""
    return f"{value:.12g}"


def setting_label(setting: dict[str, float]) -> str:
    return ", ".join(f"{name}={number(value)}" for name, value in setting.items()) or "nominal"


def cells_of(evaluations: Sequence[Evaluation], tail: float = TAIL, risk_eta: float = RISK_ETA) -> list[Cell]:
    envs = {evaluation.variant.env for evaluation in evaluations}
    names = {env: varied_names([e for e in evaluations if e.variant.env == env]) for env in envs}
    cells = []
    for evaluation in evaluations:
        etas, seeds, costs = evaluation.load()
        pieces = np.array_split(costs, min(len(costs), 1 + costs.size // _VALUES_AT_ONCE))
        parts = [_per_seed(piece, tail, risk_eta) for piece in pieces]
        metrics = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        setting = {name: evaluation.value(name) for name in names[evaluation.variant.env]}
        for eta in np.unique(etas).tolist():
            chosen = etas == eta
            own = {name: values[chosen] for name, values in metrics.items()}
            cells.append(Cell(evaluation, setting, eta, seeds[chosen], own, tail, risk_eta))
    return cells


def _per_seed(costs: np.ndarray, tail: float, risk_eta: float) -> dict[str, np.ndarray]:
    """Figures [seeds] of costs [seeds, episodes]. A seed with any non-finite episode counts as diverged here."""
    finite = np.isfinite(costs).all(1)
    costs = np.where(finite[:, None], costs, 0.0)
    metrics = {
        "mean": costs.mean(1),
        "lowest": costs.min(1),
        "highest": costs.max(1),
        "effective_episodes": statistics.effective_episodes(costs, risk_eta),
    }
    risks = {"cvar": partial(statistics.cvar, tail=tail), "entropic": partial(entropic_risk, eta=risk_eta)}
    for name, risk in risks.items():
        metrics[name] = risk(costs)
        metrics[f"{name}_corrected"] = statistics.corrected(risk, costs)

    # To first order, each figure is a constant plus the mean of these terms.
    edge = np.quantile(costs, 1 - tail, axis=1, method="lower", keepdims=True)
    terms = {
        "mean": costs,
        "cvar": np.maximum(costs - edge, 0) / tail,
        "entropic": np.expm1(risk_eta * (costs - metrics["entropic"][:, None])) / risk_eta if risk_eta else costs,
    }
    for name in METRICS:
        metrics[f"{name}_error"], metrics[f"{name}_carriers"] = statistics.episode_error(terms[name])
    return {name: np.where(finite, values, np.nan) for name, values in metrics.items()}


def summarise(cells: Sequence[Cell]) -> pd.DataFrame:
    """Each figure is over the surviving seeds, with its 95% interval in `<figure>_low` and `_high`."""
    rows = []
    for cell in cells:
        row = cell.identity() | {
            "seeds": len(cell.seeds),
            "diverged": cell.diverged,
            "episodes": cell.evaluation.episodes,
        }
        estimates = {name: cell.estimate(name) for name in METRICS} | {"iqm": _interquartile(cell)}
        for name, (centre, low, high) in estimates.items():
            row |= {name: centre, f"{name}_low": low, f"{name}_high": high}
        row["effective_episodes"] = float(statistics.mean_interval(cell.metrics["effective_episodes"])[0])
        row |= {f"{name}_few_episodes": cell.rests_on_few(name) for name in METRICS}
        row["own_episodes"] = cell.evaluation.own_episodes
        rows.append(with_setting(row, cell))
    return pd.DataFrame(rows)


def _interquartile(cell: Cell) -> Estimate:
    centre, half = statistics.interquartile_mean(cell.metrics["mean"])
    half = math.hypot(half, cell.shared_margin("mean"))
    return Estimate(centre, centre - half, centre + half)


def far_seeds(cells: Sequence[Cell]) -> pd.DataFrame:
    """A row for each trained seed whose mean cost is far from the median of its fellows."""
    rows = []
    for cell in cells:
        if cell.variant.is_trained:
            means, errors = cell.metrics["mean"][cell.alive], cell.metrics["mean_error"][cell.alive]
            # Where seeds agree almost exactly, a gap must also matter beside what random actions change.
            negligible = 0.002 * cell.variant.chosen.get("random_cost_std", 0.0)
            far = statistics.far_from_the_rest(means, errors, negligible)
            for seed, mean in zip(cell.seeds[cell.alive][far], means[far], strict=True):
                rows.append(cell.identity() | {"seed": int(seed), "mean": mean, "median": np.median(means)})
    return pd.DataFrame(rows, columns=["variant", "setting", "eta", "seed", "mean", "median"])


def with_setting(row: dict[str, Any], cell: Cell) -> dict[str, Any]:
    """`row` with a column for each varied parameter."""
    return row | {f"env_{name}" if name in row else name: value for name, value in cell.setting.items()}


def fewest_evaluated(cells: Sequence[Cell]) -> dict[str, int]:
    """For each variant, how many agents its least complete evaluation has."""
    counts: dict[str, Counter[Path]] = {}
    for cell in cells:
        counts.setdefault(cell.variant.name, Counter())[cell.evaluation.path] += len(cell.seeds)
    return {name: min(own.values()) for name, own in counts.items()}
