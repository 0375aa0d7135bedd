"""The sentences of a report: what it found, why it cannot tell, and how to read its tables."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from rcai.limits import COST
from rcai.notices import Notice
from rcai.progress import counted
from rcai.reporting import commands
from rcai.reporting.text.tables import difference
from rcai.stats.analysis import Analysis
from rcai.stats.diagnostics import RANDOM, more_steps
from rcai.stats.formatting import listed, number
from rcai.stats.metrics import Measures
from rcai.stats.names import baseline_name, labelled, policy_name
from rcai.stats.summary import by_variant
from rcai.store.episodes import EvaluationProtocol
from rcai.store.folder import Variant

_MOST_FINDINGS = 8
_RESOLVED = ("better", "worse")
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


def verdicts(analysis: Analysis) -> list[str]:
    """A count of the verdicts, a sentence for each policy that has one, and a count of the seeds that diverged."""
    if not analysis.cells:
        return []
    variants = {variant.name: variant for variant in labelled(list(analysis.variants.values()))}
    sentences = _verdicts(analysis.comparisons, variants, analysis.measures)
    diverged = analysis.summary[analysis.summary.diverged > 0]
    worst = diverged.sort_values("diverged").drop_duplicates(["variant", "eta"], keep="last").sort_index()
    lost = [
        f"{row.diverged} of {row.seeds} for {policy_name(variants[row.variant], row.eta)}" for row in worst.itertuples()
    ]
    return [*sentences, f"Some seeds diverged: {listed(lost, 5, '; ')}."] if lost else sentences


def _verdicts(comparisons: pd.DataFrame, variants: Mapping[str, Variant], measures: Measures) -> list[str]:
    """A count of the verdicts, and then a sentence for each row that has one."""
    if comparisons.empty:
        return ["Nothing was compared, so there is no verdict."]
    counts = comparisons.verdict.value_counts()
    tally = "; ".join(f"{counts[verdict]} {words}" for verdict, words in _OUTCOMES.items() if verdict in counts)
    sentences = [f"Of {counted(len(comparisons), 'comparison')}: {tally}."]
    if not comparisons.verdict.isin(_RESOLVED).any():
        return [*sentences, "No difference was shown. That does not show that there is none."]

    several_protocols = len(comparisons.groupby(list(EvaluationProtocol._fields))) > 1
    groups = comparisons.groupby(["variant", *EvaluationProtocol._fields, "setting", "eta"], sort=False)
    found = [rows for _, rows in groups if rows.verdict.isin(_RESOLVED).any()]
    # Where not all fit, good news and bad get equal room.
    bad = [i for i, rows in enumerate(found) if (rows.verdict == "worse").any()]
    good = [i for i in range(len(found)) if i not in bad]
    in_turn = [i for pair in itertools.zip_longest(good, bad) for i in pair if i is not None]
    sentences += [_finding(found[i], variants, measures, several_protocols) for i in sorted(in_turn[:_MOST_FINDINGS])]
    if len(found) > _MOST_FINDINGS:
        sentences.append(f"The tables have {len(found) - _MOST_FINDINGS} more rows with a verdict.")
    return sentences + caveats(comparisons)


def _finding(rows: pd.DataFrame, variants: Mapping[str, Variant], measures: Measures, name_the_protocol: bool) -> str:
    """A sentence with the verdicts on one policy at one setting."""
    first = rows.iloc[0]
    subject = policy_name(variants[first.variant], first.eta)
    against = baseline_name(variants[first.variant], variants[first.baseline], first.baseline_eta)
    where = "" if first.setting == "nominal" else f", at {first.setting}"
    where += f", with {EvaluationProtocol.of(first)}" if name_the_protocol or first.env_args else ""
    clauses = []
    for row in rows.to_dict("records"):
        centre, interval = difference(row, measures.words_for(row["metric"]))
        size = f" ({centre}, interval {interval})" if interval != "n/a" else ""
        verb = "has" if row["verdict"].endswith(("seeds", "episodes", "scenarios")) else "is"
        clauses.append(f"its {measures.name_of(row['metric'])} {verb} {row['verdict']}{size}")
    return f"{subject} against {against}{where}: {', and '.join(clauses)}."


def caveats(comparisons: pd.DataFrame) -> list[Notice]:
    """What goes with the verdicts, wherever they are shown."""
    shares = comparisons.unseen_share[comparisons.verdict.isin(_RESOLVED)].dropna()
    return [Notice("unseen-seeds", unseen_seeds(shares.max()))] if len(shares) else []


def unseen_seeds(share: float) -> str:
    """The caveat that up to this `share` of seeds could fail, though none of those that were trained did."""
    percent = f"{share:.0%}" if share > 0.01 else f"{share:.2%}"
    return (
        f"Training may also fail in ways that did not occur here: with this many runs, up to {percent} of seeds could "
        "end far worse than any of these, and no test would show it."
    )


def cannot_tell(analysis: Analysis) -> list[str]:
    """Why no benefit was shown, where that is no evidence that there is none; and what to do next."""
    comparisons = analysis.comparisons
    if comparisons.empty:
        return []
    if (comparisons.verdict == "unseeded episodes").all():
        return [
            "Cannot tell, since the task does not follow its seeds. "
            "Next: have reset(seed=...) set all that the task draws."
        ]
    gained = set(comparisons.variant[comparisons.verdict == "better"])
    failed = [
        cell
        for pair in analysis.pairs
        if pair.candidate.variant.name not in gained
        for cell in pair
        if (cell.variant.name, cell.eta) in analysis.unlearned
    ]
    if failed:
        cell = failed[0]
        fault = analysis.unlearned[cell.variant.name, cell.eta]
        advice = "Unless no action can change the outcome, train longer" if fault == RANDOM else "Train longer"
        longer = commands.training_more(analysis.folder.path, cell.variant, len(cell.seeds), more_steps(cell.variant))
        return [
            f"Cannot tell what {listed(list(by_variant(failed)), 3)} would do once trained: at least half the seeds of "
            f"{policy_name(cell.variant, cell.eta)} are {fault}. {advice}: {longer}"
        ]
    return [] if comparisons.verdict.isin(_RESOLVED).any() else _way_to_a_verdict(analysis)


def _way_to_a_verdict(analysis: Analysis) -> list[str]:
    """What the comparison that is nearest to a verdict still lacks, with the commands that supply it."""
    dir, comparisons = analysis.folder.path, analysis.comparisons
    row = comparisons[comparisons.verdict != "unseeded episodes"].sort_values("seeds_needed", kind="stable").iloc[0]
    pair = analysis.pairs[row.name // len(analysis.measures.asked)]
    evaluations, training = [cell.evaluation for cell in pair], []
    if row.verdict == "shared episodes":
        reason = "Cannot tell, since the seeds may have shared their episodes."
    elif row.verdict == "too few scenarios" or (row.scenarios and row.seeds_needed == math.inf):
        scenarios = counted(row.scenarios, "scenario")
        return [
            f"Cannot tell from {scenarios}. Their luck alone could explain the difference. The task needs more data."
        ]
    elif row.verdict == "too few episodes":
        reason = "Cannot tell, for too few episodes."
        evaluations = [replace(each, episodes=max(1000, 10 * int(row.episodes))) for each in evaluations]
    elif trained := {cell.variant.name: cell.variant for cell in pair if cell.variant.is_trained}:
        have = min(row.seeds, row.baseline_seeds)
        reason = f"Cannot tell from {counted(have, 'seed')}."
        seeds = math.ceil(min(row.seeds_needed, max(10, 4 * have)))
        training = [commands.training_more(dir, variant, seeds) for variant in trained.values()]
    else:
        return []
    return [f"{reason} Next: {' && '.join(training + commands.evaluating(evaluations, dir))}"]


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
            "A difference is the row's value minus its baseline's. Agents with the same seed met the same episodes, "
            f"and are compared in pairs. Holm's correction for {counted(len(comparisons), 'comparison')} widens the "
            "intervals. It holds the chance of any false verdict to 5%, if these seeds show all the ways in which "
            "training can end.",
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
