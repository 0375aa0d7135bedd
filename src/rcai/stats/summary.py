"""From episodes to one estimate for each seed, and from seeds to a row for each variant, setting and η."""

import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rcai.deferred import special
from rcai.limits import COST, SCENARIO
from rcai.notices import kinds
from rcai.split import is_held_back
from rcai.stats import statistics
from rcai.stats.formatting import setting_label
from rcai.stats.metrics import METRICS, Measures, PerSeed, per_seed
from rcai.stats.statistics import Luck
from rcai.stats.variants import grouped, task_played
from rcai.store.episodes import WEIGHT, Evaluation, varied_names
from rcai.store.folder import Variant

FEW_IN = {"cvar": 5, "var": 5, "evar": 25}
"""A seed's tail must hold at least this many episodes."""
FEW_EFFECTIVE = 10
"""A seed's entropic risk must rest on at least this many."""
FEW_SCENARIOS = 20
_VALUES_AT_ONCE = 1_000_000
_COLUMNS_KEPT = 8


class Estimate(NamedTuple):
    """A value with the ends of its 95% interval."""

    centre: float
    low: float
    high: float


class _Reader:
    """Reads the columns of evaluations, and keeps the last few, since the cells of one evaluation all need them."""

    def __init__(self) -> None:
        self._evaluations: dict[Path, Evaluation] = {}
        self._load = lru_cache(_COLUMNS_KEPT)(self._read)

    def _read(self, path: Path, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        evaluation = self._evaluations[path]
        if name not in (SCENARIO, WEIGHT):
            return evaluation.load(name)
        etas, seeds, _ = self._load(path, COST)
        return etas, seeds, evaluation.weights() if name == WEIGHT else evaluation.scenario_codes()

    def column(self, cell: "Cell", name: str) -> np.ndarray:
        self._evaluations[cell.evaluation.path] = cell.evaluation
        etas, seeds, values = self._load(cell.evaluation.path, name)
        return values[(etas == cell.eta) & np.isin(seeds, cell.seeds)]


@dataclass(frozen=True, eq=False)
class Cell:
    """The seeds of one variant and η in one evaluation. It is one row of a summary, and one point of a figure."""

    evaluation: Evaluation
    setting: dict[str, float]
    """The value of each parameter that was varied on this task, by any variant."""
    eta: float
    seeds: np.ndarray
    metrics: PerSeed
    """What `per_seed` gives. NaN where the seed diverged."""
    measures: Measures
    scenarios: int = 0
    """How many different scenarios its episodes replayed, if the task names them."""
    sign: int = 1
    """This is -1 once `shown` has turned the `metrics` into rewards."""
    scenario_key: int = 0
    """Equal for cells that replayed the same scenarios."""
    agent: int | None = None
    """The seed, if the cell stands for that one agent and not for its learner."""
    reader: _Reader = field(default_factory=_Reader, repr=False)

    @property
    def tail(self) -> float:
        """The share of worst episodes that the CVaR averages."""
        return self.measures.tail

    @property
    def independent(self) -> int:
        """How many of a seed's episodes count as independent."""
        return min(self.evaluation.episodes, self.scenarios or self.evaluation.episodes)

    @property
    def lacking(self) -> str:
        """What an estimate that rests on too little needs more of. Episodes that only repeat scenarios do not help."""
        met_all = self.scenarios <= self.evaluation.episodes and "partial-pass" not in kinds(self.evaluation.notices)
        return "scenarios" if self.scenarios and met_all else "episodes"

    @property
    def ignores_seed(self) -> bool:
        """Whether the task was found not to follow the seeds that it is reset with."""
        return "ignores-seed" in kinds(self.variant.notices)

    @property
    def independent_seeds(self) -> bool:
        """Whether each seed is known to have met independent episodes. Without that there is no verdict."""
        return self.evaluation.own_episodes and not self.ignores_seed

    @property
    def variant(self) -> Variant:
        """The variant that was evaluated."""
        return self.evaluation.variant

    @property
    def is_one_policy(self) -> bool:
        """Whether it is a fixed policy, which has at most one training seed."""
        return not self.variant.is_trained or len(self.seeds) == 1

    @cached_property
    def task(self) -> Hashable:
        """A key for the task, the data and the parameters that it was evaluated on."""
        return task_played(self.evaluation)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that its task was built with."""
        return {**self.variant.config.env_args, **self.evaluation.protocol.arguments}

    @property
    def way(self) -> tuple[int, bool, int] | None:
        """Its evaluation seed, its kind of actions and the rule of its episodes. Added results have none."""
        protocol = self.evaluation.protocol
        way = protocol.eval_seed, protocol.deterministic, self.evaluation.episode_rule
        return None if self.variant.is_results else way

    @property
    def conditions(self) -> Hashable:
        """Where and how the cell was evaluated."""
        return self.task, self.way

    def meets(self, other: "Cell") -> bool:
        """Whether the two can be compared."""
        is_alike = self.task == other.task and self.evaluation.episode_rule == other.evaluation.episode_rule
        return is_alike and (self.way == other.way or None in (self.way, other.way))

    @property
    def is_on_training_data(self) -> bool:
        """Whether its agents were trained on the scenarios that they replay here."""
        is_held_out = self.evaluation.protocol.env_args and "not-held-out" not in kinds(self.evaluation.notices)
        return self.variant.is_trained and self.scenarios > 0 and not is_held_out

    @property
    def alive(self) -> np.ndarray:
        """Which seeds did not diverge."""
        return ~np.isnan(self.metrics["mean"])

    @property
    def diverged(self) -> int:
        """How many seeds diverged."""
        return int((~self.alive).sum())

    @property
    def label(self) -> str:
        """The setting as text, such as "length=1.5"."""
        return setting_label(self.setting)

    def identity(self) -> dict[str, Any]:
        """The columns that tell this cell's row from the others."""
        return {
            "variant": self.variant.name,
            "env": self.variant.env,
            **self.evaluation.protocol._asdict(),
            "setting": self.label,
            "eta": self.eta,
        }

    def on(self, seeds: Collection[int]) -> "Cell":
        """This cell, with only these seeds."""
        kept = np.isin(self.seeds, list(seeds))
        return replace(
            self, seeds=self.seeds[kept], metrics={name: values[kept] for name, values in self.metrics.items()}
        )

    def of_agent(self, seed: int) -> "Cell":
        """The cell of one agent, taken as a fixed policy."""
        return replace(self.on([seed]), agent=seed)

    def values(self, signal: str = COST) -> tuple[np.ndarray, np.ndarray]:
        """A stored signal, and the episodes' weights. Both are [seeds, episodes]. Scenarios come as their codes."""
        return self.reader.column(self, signal), self.reader.column(self, WEIGHT)

    def shown(self, variant: Variant) -> "Cell":
        """This cell as a figure shows it: under the name of `variant`, and as rewards if those are asked for."""
        metrics = dict(self.metrics)
        if self.measures.words.rewards:
            signed = [name + part for name in set(METRICS) - {"chance"} for part in ("", "_corrected", "_effects")]
            metrics |= {name: 0 - self.metrics[name] for name in signed if name in metrics}
            metrics |= {"lowest": -self.metrics["highest"], "highest": -self.metrics["lowest"]}
        sign = -1 if self.measures.words.rewards else 1
        return replace(self, evaluation=replace(self.evaluation, variant=variant), metrics=metrics, sign=sign)

    def estimate(self, metric: str) -> Estimate:
        """The mean over surviving seeds. Its 95% interval holds those of the plain and the corrected estimate.

        One seed of a learner has no interval. One seed of a fixed policy has that of its scenarios or episodes.
        """
        centres, halves = statistics.mean_interval(np.stack([self.metrics[metric], self.corrected(metric)], 1))
        if len(self.seeds) == 1 and (self.agent is not None or not self.variant.is_trained):
            error, carriers = (self.metrics[f"{metric}_{part}"][0] for part in ("error", "carriers"))
            episodes = Luck(error, carriers, self.evaluation.episodes)
            margin = self.shared_margin(metric) if self.scenarios else episodes.margin()
            halves = np.full(2, margin if self.independent > 1 else np.nan)
        else:
            halves = np.maximum(halves, statistics.count_margin(*self._rare(metric)))
            halves = np.hypot(halves, self.shared_margin(metric))
        halves += self.jump(metric)
        found = Estimate(float(centres[0]), float((centres - halves).min()), float((centres + halves).max()))
        if metric == "mean" or not np.isfinite(found).all():
            return found
        return self._as_a_chance(found) if metric == "chance" else self._beyond_the_mean(found, metric)

    def _beyond_the_mean(self, found: Estimate, metric: str) -> Estimate:
        """A CVaR, an EVaR or ρ_η lies on one side of the mean, so its interval stops where the mean's does."""
        if metric == "var":
            return found
        is_seeking = metric == "entropic" and (self.measures.risk_eta or 0) < 0
        mean = self.estimate("mean")
        if (self.sign > 0) != is_seeking:
            return found._replace(low=min(max(found.low, mean.low), found.centre))
        return found._replace(high=max(min(found.high, mean.high), found.centre))

    def _as_a_chance(self, found: Estimate) -> Estimate:
        """A chance's interval also holds the exact one of all seeds' count, which has a width even at 0."""
        trials = self.scenarios or self.evaluation.episodes * (self.alive.sum() if self.independent_seeds else 1)
        events = found.centre * trials
        low = 1 - statistics.chance_bound(trials - events, trials, statistics.ALPHA / 2)
        high = statistics.chance_bound(events, trials, statistics.ALPHA / 2)
        return Estimate(found.centre, max(0.0, min(found.low, low)), min(1.0, max(found.high, high)))

    def shared_margin(self, metric: str) -> float:
        """The 95% margin of the luck that all seeds share, which their spread cannot show.

        That is the luck of the data's scenarios, or of one set of episodes if all seeds met it.
        """
        if self.scenarios:
            return Luck.of(self.effects(metric), self.scenarios).margin()
        if self.independent_seeds:
            return 0.0
        error, _ = statistics.mean_interval(self.metrics[f"{metric}_error"])
        return float(special.ndtri(1 - statistics.ALPHA / 2) * error)

    def effects(self, metric: str) -> np.ndarray:
        """How far each scenario moves the mean over surviving seeds."""
        return np.nansum(self.metrics[f"{metric}_effects"], 0) / max(self.alive.sum(), 1)

    def jump(self, metric: str) -> float:
        """How far a VaR may be off because the cost jumps near the tail's edge."""
        return float(self.metrics["var_jump"][self.alive].mean()) if metric == "var" and self.alive.any() else 0.0

    def corrected(self, metric: str) -> np.ndarray:
        """Each seed's estimate, allowing for the bias of a small sample. A mean or a chance has none."""
        return self.metrics.get(f"{metric}_corrected", self.metrics[metric])

    def is_thin(self, metric: str) -> bool:
        """Whether each seed's estimate averages too few episodes or scenarios to mean much."""
        if 0 < self.scenarios < FEW_SCENARIOS or self.independent < fewest_for(metric, self.tail):
            return True
        if metric == "entropic":
            effective, _ = statistics.mean_interval(self.metrics["effective_episodes"])
            return bool(effective / self.evaluation.episodes < min(FEW_EFFECTIVE / self.independent, 1 / 2))
        return False

    def rare_error(self, metric: str) -> float:
        """The estimate's standard error, if a few rare episodes account for most of it; else 0."""
        return self._rare(metric)[0] if metric in self.metrics else 0.0

    def _rare(self, metric: str) -> tuple[float, float]:
        """`rare_error`, and how many episodes of all seeds carry it."""
        variances = self.metrics[f"{metric}_error"][self.alive] ** 2
        if not variances.any():
            return 0.0, 1.0
        shares = variances / variances.sum()
        carriers = 1 / (shares**2 / self.metrics[f"{metric}_carriers"][self.alive]).sum()
        averaged = len(variances) * self.evaluation.episodes * (self.tail if metric in FEW_IN else 1)
        rare = carriers < statistics.rare_below(averaged)
        dominant = variances.mean() > self.metrics[metric][self.alive].var() / 4
        return math.sqrt(variances.sum()) / len(variances) if rare and dominant else 0.0, carriers

    def rests_on_few(self, metric: str) -> bool:
        """Whether the metric is marked † in tables."""
        return self.is_thin(metric) or self.rare_error(metric) > 0

    def outliers(self) -> list[tuple[int, float, float]]:
        """Each seed whose mean cost is far from the others', with that mean and the median seed's."""
        seeds, means = self.seeds[self.alive], self.metrics["mean"][self.alive]
        # Where seeds agree almost exactly, a gap must also matter beside what random actions change.
        negligible = 0.002 * self.variant.chosen.get("random_cost_std", 0.0)
        far = statistics.far_from_the_rest(means, self.metrics["mean_error"][self.alive], negligible)
        return [(int(seed), mean, float(np.median(means))) for seed, mean in zip(seeds[far], means[far], strict=True)]


def fewest_for(metric: str, tail: float) -> int:
    """The independent episodes that put enough of them in the tail."""
    return math.ceil(round(FEW_IN.get(metric, 0) / tail, 6))


def by_variant(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    """The cells, grouped by the name of their variant."""
    return grouped(cells, lambda cell: cell.variant.name)


def cells_of(
    evaluations: Sequence[Evaluation], measures: Measures | None = None, to_choose: bool = False
) -> list[Cell]:
    """A cell for each η of each evaluation. The default `measures` are the mean and the CVaR of the cost.

    With `to_choose`, the estimates rest on the scenarios that training held back, if there are any.
    """
    measures, reader = measures or Measures(), _Reader()
    by_env = grouped(evaluations, lambda evaluation: evaluation.variant.env)
    names = {env: varied_names(group) for env, group in by_env.items()}
    cells = []
    for evaluation in evaluations:
        etas, seeds, costs = evaluation.load(measures.signal)
        scenarios = evaluation.scenario_codes() if SCENARIO in evaluation.recorded else None
        weights = evaluation.weights() if evaluation.has_weights else None
        if to_choose and scenarios is not None:
            kept, weights = episodes_to_choose_by(evaluation)
            costs, scenarios = costs[:, kept], scenarios[:, kept]
        pieces = np.array_split(np.arange(len(costs)), min(len(costs), 1 + costs.size // _VALUES_AT_ONCE))
        parts = [per_seed(costs[rows], _rows(scenarios, rows), measures, _rows(weights, rows)) for rows in pieces]
        metrics = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        setting = {name: evaluation.value(name) for name in names[evaluation.variant.env]}
        for eta in np.unique(etas).tolist():
            chosen = etas == eta
            at_eta = {name: values[chosen] for name, values in metrics.items()}
            met = np.empty(0) if scenarios is None else np.unique(scenarios[chosen[:, None] & np.isfinite(scenarios)])
            cell = Cell(evaluation, setting, eta, seeds[chosen], at_eta, measures, len(met))
            cells.append(replace(cell, scenario_key=hash(met.tobytes()), reader=reader))
    return cells


def episodes_to_choose_by(evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray]:
    """Mark the episodes of held-back scenarios, or all if there are none, and give their weights [agents, kept].

    Passes give all agents the same scenarios.
    """
    weights = evaluation.weights()
    kept = np.zeros(weights.shape[1], bool)
    if (first_held := evaluation.variant.chosen.get("first_held_back")) is not None and SCENARIO in evaluation.recorded:
        scenarios = evaluation.load(SCENARIO)[2]
        places, names = pd.factorize(scenarios.ravel())
        is_held = np.array([*(is_held_back(name, first_held) for name in names), False])
        kept = is_held[places].reshape(scenarios.shape).any(0)
    if not kept.any():
        return ~kept, weights
    return kept, weights[:, kept] / weights[:, kept].mean(1, keepdims=True)


def _rows(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[rows]


def summarise(cells: Sequence[Cell]) -> pd.DataFrame:
    """A row for each cell, over its surviving seeds. An estimate's 95% interval is in `<estimate>_low` and `_high`."""
    rows = []
    for cell in cells:
        row = cell.identity() | {
            "seeds": len(cell.seeds),
            "diverged": cell.diverged,
            "episodes": cell.evaluation.episodes,
            "scenarios": cell.scenarios,
        }
        estimates = {name: cell.estimate(name) for name in cell.measures.names} | {"iqm": _interquartile(cell)}
        for name, (centre, low, high) in estimates.items():
            row |= {name: centre, f"{name}_low": low, f"{name}_high": high}
        if "entropic" in estimates:
            row["effective_episodes"] = float(statistics.mean_interval(cell.metrics["effective_episodes"])[0])
        row |= {f"{name}_few_episodes": cell.rests_on_few(name) for name in cell.measures.names}
        row["own_episodes"] = cell.independent_seeds
        rows.append(with_setting(row, cell))
    return pd.DataFrame(rows)


def _interquartile(cell: Cell) -> Estimate:
    centre, half = statistics.interquartile_mean(cell.metrics["mean"])
    half = math.hypot(half, cell.shared_margin("mean"))
    return Estimate(centre, centre - half, centre + half)


def with_setting(row: dict[str, Any], cell: Cell) -> dict[str, Any]:
    """`row` with a column for each parameter that was varied."""
    return row | {f"env_{name}" if name in row else name: value for name, value in cell.setting.items()}
