"""From episodes to one figure per seed, and from seeds to a row per variant, setting and η."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rcai.analysis import statistics
from rcai.risk import entropic_risk
from rcai.store.episodes import Evaluation, varied_names

METRICS = ("mean", "cvar", "entropic")
TAIL = 0.05
RISK_ETA = 0.01
_VALUES_AT_ONCE = 1_000_000


@dataclass(frozen=True, eq=False)
class Cell:
    """The seeds of one variant, way of evaluating, setting and η."""

    evaluation: Evaluation
    setting: dict[str, float]
    """The value of each parameter that was varied on this task, by any variant."""
    eta: float
    seeds: np.ndarray
    metrics: dict[str, np.ndarray]
    """Per seed: each of METRICS, and "effective_episodes". NaN where the seed diverged."""

    @property
    def diverged(self) -> int:
        return int(np.isnan(self.metrics["mean"]).sum())

    @property
    def label(self) -> str:
        return setting_label(self.setting)

    def identity(self) -> dict[str, Any]:
        variant, way = self.evaluation.variant, self.evaluation.way
        return {
            "variant": variant.name,
            "env": variant.env,
            **way._asdict(),
            "setting": self.label,
            "eta": self.eta,
        }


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
        metrics = np.concatenate([_per_seed(piece, tail, risk_eta) for piece in pieces], axis=1)
        setting = {name: evaluation.value(name) for name in names[evaluation.variant.env]}
        for eta in np.unique(etas).tolist():
            chosen = dict(zip((*METRICS, "effective_episodes"), metrics[:, etas == eta], strict=True))
            cells.append(Cell(evaluation, setting, eta, seeds[etas == eta], chosen))
    return cells


def _per_seed(costs: np.ndarray, tail: float, risk_eta: float) -> np.ndarray:
    """A seed with any non-finite episode counts as diverged at this setting."""
    finite = np.isfinite(costs).all(1)
    costs = np.where(finite[:, None], costs, 0.0)
    metrics = (
        costs.mean(1),
        statistics.cvar(costs, tail),
        entropic_risk(costs, risk_eta),
        statistics.effective_episodes(costs, risk_eta),
    )
    return np.where(finite, metrics, np.nan)


def summarise(cells: Sequence[Cell]) -> pd.DataFrame:
    """Each figure is over the surviving seeds, with its 95% interval in `<figure>_low` and `_high`."""
    rows = []
    for cell in cells:
        row = cell.identity() | {
            "seeds": len(cell.seeds),
            "diverged": cell.diverged,
            "episodes": cell.evaluation.episodes,
        }
        estimates: dict[str, Any] = {name: statistics.mean_interval(cell.metrics[name]) for name in METRICS}
        for name, (centre, half) in (estimates | {"iqm": statistics.interquartile_mean(cell.metrics["mean"])}).items():
            row |= {
                name: float(centre),
                f"{name}_low": float(centre - half),
                f"{name}_high": float(centre + half),
            }
        row["effective_episodes"] = float(statistics.mean_interval(cell.metrics["effective_episodes"])[0])
        rows.append(with_setting(row, cell))
    return pd.DataFrame(rows)


def with_setting(row: dict[str, Any], cell: Cell) -> dict[str, Any]:
    """`row` with a column for each varied parameter."""
    return row | {f"env_{name}" if name in row else name: value for name, value in cell.setting.items()}
