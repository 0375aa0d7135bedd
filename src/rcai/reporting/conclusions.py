"""The sentences of a report: what it found, and how to read its tables."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rcai.limits import COST
from rcai.notices import Notice
from rcai.progress import counted
from rcai.reporting.next_step import RESOLVED
from rcai.reporting.text.overview import Overview, Policy, cell_name, data_name, policy_of
from rcai.reporting.text.tables import difference
from rcai.stats.formatting import listed, number
from rcai.stats.metrics import Measures
from rcai.store.folder import Variant

if TYPE_CHECKING:  # it loads scipy.stats, for which `plot` and `robustness` need not wait
    from rcai.stats.analysis import Analysis

_MOST_FINDINGS = 8
_OUTLOOKS = {
    "better": "is likely to be better",
    "worse": "is likely to be worse",
    "not resolved": "may be better or worse",
}
_OUTCOMES = {
    "better": "better than the baseline",
    "worse": "worse than the baseline",
    "not resolved": "not resolved",
    "too few seeds": "without a verdict, for too few seeds",
    "too few episodes": "without a verdict, for too few episodes",
    "too few scenarios": "without a verdict, for too few scenarios",
    "shared episodes": "without a verdict, since the seeds may have shared their episodes",
    "unseeded episodes": "without a verdict, since the task does not follow its seeds",
}


def verdicts(
    analysis: Analysis, overviews: Sequence[Overview], labels: Mapping[str, Variant]
) -> tuple[list[str], list[str]]:
    """The paragraphs on the comparison that matters most, and a paragraph on each of the next few."""
    comparisons = analysis.comparisons
    if comparisons.empty:
        return ["Nothing was compared, so there is no verdict."] if analysis.cells else [], []
    in_sight = (view.values() for overview in overviews for view in overview.cells.values())
    views = [[i for cell in cells if (i := analysis.pair_of(cell)) is not None] for cells in in_sight]
    certified = {policy for overview in overviews for policy in overview.certified}
    ranked = [i for view in views for i in sorted(view, key=lambda i: _rank(analysis, i, certified))]
    resolved = comparisons.index[comparisons.verdict.isin(RESOLVED)] // len(analysis.measures.asked)
    first, *others = dict.fromkeys([*ranked, *resolved] or [0])

    conclusion = _finding(analysis, first, labels)
    if len(analysis.pairs) > 1:
        counts = comparisons.verdict.value_counts()
        tally = "; ".join(f"{counts[verdict]} {words}" for verdict, words in _OUTCOMES.items() if verdict in counts)
        conclusion.append(f"Of all {len(comparisons):,} comparisons: {tally}.")
    if resolved.empty:
        conclusion[-1] += " No difference was shown. That does not show that there is none."
    findings = [" ".join(_finding(analysis, i, labels)) for i in others[:_MOST_FINDINGS]]
    return conclusion, findings + ["The tables have the other verdicts."] * (len(others) > _MOST_FINDINGS)


def _rank(analysis: Analysis, i: int, certified: set[Policy]) -> tuple[Any, ...]:
    """A certified agent matters most. Then come the policies that can be run, by their verdicts and the last metric."""
    cell, rows = analysis.pairs[i].candidate, analysis.rows_of(i)
    found, last = set(rows.verdict), rows.difference.iloc[-1]
    is_bad = "better" not in found, "worse" in found, math.inf if math.isnan(last) else last
    return policy_of(cell) not in certified, cell.variant.is_results, *is_bad


def _finding(analysis: Analysis, i: int, labels: Mapping[str, Variant]) -> list[str]:
    """Two paragraphs on a pair: what happened in these episodes, and then what to expect of others."""
    pair, rows, measures = analysis.pairs[i], analysis.rows_of(i).to_dict("records"), analysis.measures
    subject, against = (cell_name(cell, labels) for cell in pair)
    where = data_name(pair)
    if len({cell.way for cell in analysis.cells if cell.variant.name == pair.candidate.variant.name}) > 1:
        where += f", with {pair.candidate.evaluation.protocol._replace(env_args='')}"
    happened = f"{subject} against {against}, on {where}: {' '.join(_facts(rows, measures))}"

    expected = list(_outlook(rows, measures))
    if pair.unit != "seed":
        expected.append("This is about these policies, and not about a learner.")
        several = [cell for cell in pair if not cell.is_one_policy]
        expected += [f"{cell_name(cell, labels)} is the average of {len(cell.seeds)} agents." for cell in several]
    return [happened, " ".join(expected)]


def _facts(rows: Sequence[dict[str, Any]], measures: Measures) -> Iterator[str]:
    """What a pair's rows say of the episodes that were played. That needs no interval."""
    changes = []
    for row in rows:
        gap, size = row["difference"], difference(row, measures.words_for(row["metric"]))[0].lstrip("+-")
        change = f"was {'better' if gap < 0 else 'worse'} by {size}" if gap else "was the same"
        change = change if math.isfinite(gap) else "could not be compared, since a side diverged"
        changes.append(f"its {measures.name_of(row['metric'])} {change}")
    yield f"{', and '.join(changes)}."
    ahead, behind, tied, unpaired = (row[name] for name in ("ahead", "behind", "tied", "unpaired"))
    if total := ahead + behind + tied:
        units = counted(total, "scenario" if row["scenarios"] else row["unit"])
        yield f"It was ahead in {ahead:,} of {units}, and behind in {behind:,}."
    if unpaired:
        yield f"That leaves out {counted(unpaired, 'scenario')} that only one of them met."


def _outlook(rows: Sequence[dict[str, Any]], measures: Measures) -> Iterator[str]:
    """Whether a pair's differences should hold in other scenarios or episodes, or for other seeds."""
    clauses = []
    for row in rows:
        interval = difference(row, measures.words_for(row["metric"]))[1]
        outlook = _OUTLOOKS.get(row["verdict"], f"is {_OUTCOMES[row['verdict']]}")
        clauses.append(
            f"its {measures.name_of(row['metric'])} {outlook}" + f" (interval {interval})" * (interval != "n/a")
        )
    others = ["on average over other training seeds"] if row["unit"] == "seed" else []
    others += ["in further episodes"] if row["unit"] == "episode" else []
    others += ["in other scenarios like these"] if row["scenarios"] and not row["trained_on"] else []
    if others:
        yield f"{', '.join(others).capitalize()}, {', and '.join(clauses)}."
    if row["trained_on"]:
        yield "An agent trained on these very scenarios, so they say nothing of others."


def unseen_seeds(share: float) -> str:
    """The caveat that up to this `share` of seeds could fail, though none of those that were trained did."""
    percent = f"{share:.0%}" if share > 0.01 else f"{share:.2%}"
    return (
        f"Training may also fail in ways that did not occur here: with this many runs, up to {percent} of seeds could "
        "end far worse than any of these, and no test would show it."
    )


def method(analysis: Analysis) -> Iterator[Notice]:
    """How to read the tables."""
    cells, comparisons = analysis.cells, analysis.comparisons
    if not cells:
        return
    yield Notice("columns", " ".join(_meanings(analysis.measures)))
    if scenarios := [cell.scenarios for cell in cells if cell.scenarios]:
        yield Notice(
            "scenarios",
            f"The episodes replay as few as {counted(min(scenarios), 'scenario')}. Intervals and verdicts allow for "
            "the luck of which scenarios the data holds, so they apply to other data of the same kind. The scenarios "
            "are taken to be independent.",
        )
    if untrained := [name for name, variant in analysis.variants.items() if not variant.is_trained]:
        yield Notice(
            "seeds-of-fixed-policies",
            f"A policy that was not trained ({listed(untrained)}) has no training seeds. Each of its seeds is one set "
            "of episodes: those that the trained agents of that seed met.",
        )
    if comparisons.p_value.notna().any():
        yield Notice(
            "differences",
            "A difference is the row's value minus its baseline's. Both met the same episodes, and are compared in "
            f"pairs of seeds, scenarios or episodes. Holm's correction for {counted(len(comparisons), 'comparison')} "
            "widens the intervals. It holds the chance of any false verdict to 5%, if these seeds show all the ways in "
            "which training can end.",
        )
    if comparisons.test.str.contains("rank").any():
        yield Notice(
            "ranks",
            "Where seeds diverged or do not vary, ranks are compared in place of means, and a diverged seed ranks "
            "worst. The difference is then a median over seeds.",
        )


def _meanings(measures: Measures) -> Iterator[str]:
    """What each column holds, and which way is better."""
    percent = f"{100 * measures.tail:g}%"
    if not measures.words.rewards:
        yield "Lower is better in every column."
    elif "chance" in measures.names:
        yield "Higher is better in the columns of reward, and lower is better for the chance."
    else:
        yield "Higher is better in every column."
    if measures.signal != COST:
        yield f"Every value is of {measures.signal}, summed over an episode."
    yield "Each value is an average over the seeds that did not diverge, with its 95% interval."
    yield "IQM is the mean without the best and the worst quarter of the seeds."
    yield f"CVaR is the mean of the worst {percent} of a seed's episodes."
    if measures.risk_eta is not None:
        yield f"The entropic risk is taken at η = {number(measures.risk_eta)} in every row."
    if "var" in measures.names:
        yield f"VaR is the value at the edge of that worst {percent}."
    if "evar" in measures.names:
        yield "EVaR is the entropic value at risk of that share, which is never milder than the CVaR."
    if "chance" in measures.names:
        yield f"The last column is the {measures.name_of('chance')}."
