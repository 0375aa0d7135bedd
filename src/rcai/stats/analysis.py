"""From a folder's evaluations to its summary and verdicts. A report is written from this one object."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from rcai.notices import Notice
from rcai.stats.comparisons import Pair, judge
from rcai.stats.diagnostics import Diagnosis
from rcai.stats.matching import Unmatched, match
from rcai.stats.metrics import Measures
from rcai.stats.summary import Cell, cells_of, summarise
from rcai.stats.variants import grouped
from rcai.store.batches import read_table
from rcai.store.certificates import attempts
from rcai.store.episodes import Evaluation
from rcai.store.folder import Folder, Variant


@dataclass(frozen=True)
class Analysis:
    """What the evaluations and training logs of some variants show.

    Attributes:
        variants: The variants by name, with the baseline among them.
        cells: The seeds of each variant, setting and η.
        certified: A cell of its own for each certified agent, where its variant has other seeds too.
        pairs: The cells of both kinds, each with its baseline. A cell may be in several pairs.
        unmatched: The cells that have none, with the reason.
        summary: A row for each cell, as in summary.parquet.
        comparisons: A row for each pair and metric, in that order, as in comparisons.parquet.
        agents: The variant, η and seed of every agent, whether or not it was evaluated.
        training_warnings: What the training logs warn of.
        unlearned: How the agents failed, for each variant and η at which half the seeds or more did not learn.
    """

    folder: Folder
    variants: dict[str, Variant]
    measures: Measures
    baseline_eta: float
    cells: list[Cell]
    certified: list[Cell]
    pairs: list[Pair]
    unmatched: list[Unmatched]
    summary: pd.DataFrame
    comparisons: pd.DataFrame
    agents: pd.DataFrame
    training_warnings: list[Notice]
    unlearned: dict[tuple[str, float], str]

    def rows_of(self, pair: int) -> pd.DataFrame:
        """The comparisons of the pair with this index."""
        metrics = len(self.measures.asked)
        return self.comparisons.iloc[pair * metrics : (pair + 1) * metrics]

    def pair_of(self, cell: Cell) -> int | None:
        """The index of the pair that says most about a cell.

        A baseline that other variants share comes before the cell's own η = 0, and a test before none.
        """

        def order(pair: int) -> tuple[bool, bool]:
            is_own = self.pairs[pair].baseline.variant.name == cell.variant.name
            return is_own, bool(self.rows_of(pair).low.isna().all())

        return min(self._pairs_by_candidate.get(cell, ()), key=order, default=None)

    @cached_property
    def _pairs_by_candidate(self) -> dict[Cell, list[int]]:
        return grouped(range(len(self.pairs)), lambda pair: self.pairs[pair].candidate)


def analyse(
    folder: Folder,
    variants: Sequence[Variant],
    evaluations: Sequence[Evaluation],
    measures: Measures,
    baseline: Variant | None,
    baseline_eta: float,
) -> Analysis:
    """Summarise the evaluations, and compare each with `baseline_eta` of `baseline`, or else with the usual ones."""
    cells = cells_of(evaluations, measures)
    holding = {attempt.fingerprint for attempt in attempts(folder) if attempt.holds}
    certified = [agent for cell in cells if not cell.is_one_policy for agent in _agents_among(cell, holding)]
    pairs, unmatched = match(cells, certified, baseline, baseline_eta)
    summary = summarise(cells).assign(cvar_tail=measures.tail, signal=measures.signal)
    if measures.threshold is not None:
        summary["threshold"] = measures.threshold
    if measures.risk_eta is not None:
        summary["risk_eta"] = measures.risk_eta
        summary["dominated"] = [cell.is_thin("entropic") for cell in cells]

    training_warnings: list[Notice] = []
    unlearned: dict[tuple[str, float], str] = {}
    for variant in variants:  # one log is in memory at a time
        if variant.is_trained:
            diagnosis = Diagnosis(variant, read_table(folder, "training", [variant]), measures.cost_words)
            training_warnings += diagnosis.warnings()
            unlearned |= {(variant.name, eta): fault for eta, fault in diagnosis.unlearned().items()}

    return Analysis(
        folder=folder,
        variants={variant.name: variant for variant in variants},
        measures=measures,
        baseline_eta=baseline_eta,
        cells=cells,
        certified=certified,
        pairs=pairs,
        unmatched=unmatched,
        summary=summary,
        comparisons=judge(pairs, measures.asked).assign(signal=measures.signal),
        agents=read_table(folder, "agents", variants).reindex(columns=["variant", "eta", "seed"]),
        training_warnings=training_warnings,
        unlearned=unlearned,
    )


def _agents_among(cell: Cell, fingerprints: set[str]) -> list[Cell]:
    """A cell for each of the agents that have one of these fingerprints."""
    known = cell.evaluation.ended.fingerprints if cell.evaluation.ended else {}
    return [cell.of_agent(seed) for seed in cell.seeds.tolist() if known.get((cell.eta, seed)) in fingerprints]
