"""The sentences with which a report begins: what it found, and where it cannot tell."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from rcai.notices import Notice
from rcai.progress import counted
from rcai.reporting.text.commands import robustness_commands, train_like_command
from rcai.reporting.text.documents import metric_name
from rcai.reporting.text.tables import difference
from rcai.stats.comparisons import Pair
from rcai.stats.diagnostics import RANDOM, Unlearned, more_steps
from rcai.stats.formatting import listed
from rcai.stats.metrics import Measures
from rcai.stats.names import baseline_name, policy_name
from rcai.store.episodes import Way
from rcai.store.files import StrPath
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


def conclusion(
    summary: pd.DataFrame, comparisons: pd.DataFrame, variants: Mapping[str, Variant], measures: Measures
) -> list[str]:
    """The verdicts as sentences, and a count of the seeds that diverged."""
    worst = summary[summary.diverged > 0].sort_values("diverged").drop_duplicates(["variant", "eta"], keep="last")
    lost = [
        f"{row.diverged} of {row.seeds} of {policy_name(variants[row.variant], row.eta)}"
        for row in worst.sort_index().itertuples()
    ]
    return _verdicts(comparisons, variants, measures) + ([f"Seeds diverged: {listed(lost, 5, '; ')}."] if lost else [])


def _verdicts(comparisons: pd.DataFrame, variants: Mapping[str, Variant], measures: Measures) -> list[str]:
    """A count of the verdicts, and then a sentence for each row that has one."""
    if comparisons.empty:
        return ["Nothing was compared, so there is no verdict."]
    counts = comparisons.verdict.value_counts()
    tally = "; ".join(f"{counts[verdict]} {words}" for verdict, words in _OUTCOMES.items() if verdict in counts)
    sentences = [f"Of {counted(len(comparisons), 'comparison')}: {tally}."]
    if not comparisons.verdict.isin(_RESOLVED).any():
        return [*sentences, "No difference was shown, which is no evidence that there is none."]

    several_ways = len(comparisons.groupby(list(Way._fields))) > 1
    groups = comparisons.groupby(["variant", *Way._fields, "setting", "eta"], sort=False)
    found = [rows for _, rows in groups if rows.verdict.isin(_RESOLVED).any()]
    # Where not all fit, good news and bad get equal room.
    bad = [i for i, rows in enumerate(found) if (rows.verdict == "worse").any()]
    good = [i for i in range(len(found)) if i not in bad]
    in_turn = [i for pair in itertools.zip_longest(good, bad) for i in pair if i is not None]
    sentences += [_finding(found[i], variants, measures, several_ways) for i in sorted(in_turn[:_MOST_FINDINGS])]
    if len(found) > _MOST_FINDINGS:
        sentences.append(f"The tables have {len(found) - _MOST_FINDINGS} more rows with a verdict.")
    return sentences + caveats(comparisons)


def caveats(comparisons: pd.DataFrame) -> list[Notice]:
    """What goes with the verdicts, wherever they are shown."""
    shares = comparisons.unseen_share[comparisons.verdict.isin(_RESOLVED)].dropna()
    return [Notice("unseen-seeds", unseen_seeds(shares.max()))] if len(shares) else []


def _finding(rows: pd.DataFrame, variants: Mapping[str, Variant], measures: Measures, name_the_way: bool) -> str:
    """A sentence with the verdicts on one policy at one setting."""
    first = rows.iloc[0]
    subject = policy_name(variants[first.variant], first.eta)
    against = baseline_name(variants[first.variant], variants[first.baseline], first.baseline_eta)
    where = "" if first.setting == "nominal" else f", at {first.setting}"
    where += f", with {Way.of(first)}" if name_the_way or first.env_args else ""
    clauses = []
    for row in rows.to_dict("records"):
        centre, interval = difference(row, measures.words)
        size = f" ({centre}, interval {interval})" if interval != "n/a" else ""
        verb = "has" if row["verdict"].endswith(("seeds", "episodes", "scenarios")) else "is"
        clauses.append(f"its {metric_name(row['metric'], measures)} {verb} {row['verdict']}{size}")
    return f"{subject} against {against}{where}: {', and '.join(clauses)}."


def unseen_seeds(share: float) -> str:
    """The caveat that up to this `share` of seeds could fail, though none of those that were trained did."""
    percent = f"{share:.0%}" if share > 0.01 else f"{share:.2%}"
    return (
        f"With this many seeds, up to {percent} of seeds could still end far worse than any of these, "
        "and no test would show it."
    )


def cannot_tell(
    dir: StrPath, pairs: Sequence[Pair], comparisons: pd.DataFrame, unlearned: Mapping[str, Sequence[Unlearned]]
) -> list[Notice]:
    """Why no benefit was shown, where that is no evidence that there is none; and what to do next.

    `comparisons` are those of `pairs`, in their order.
    """
    if comparisons.empty:
        return []
    if (comparisons.verdict == "unseeded episodes").all():
        fact = "Cannot tell, since the task does not follow its seeds."
        return [Notice("cannot-tell", fact, "Next: have reset(seed=...) set all that the task draws.")]
    gained = set(comparisons.variant[comparisons.verdict == "better"])
    failed = {
        cell.variant.name: (cell, each.fault)
        for pair in pairs
        if pair.candidate.variant.name not in gained
        for cell in pair
        for each in unlearned.get(cell.variant.name, ())
        if each.eta == cell.eta
    }
    if failed:
        cell, fault = next(iter(failed.values()))
        fact = (
            f"Cannot tell what {listed(list(failed), 3)} would do once trained: at least half the seeds of "
            f"{policy_name(cell.variant, cell.eta)} are {fault}."
        )
        advice = "Unless no action can change the outcome, train longer" if fault == RANDOM else "Train longer"
        longer = train_like_command(dir, cell.variant, len(cell.seeds), more_steps(cell.variant))
        return [Notice("cannot-tell", fact, f"{advice}: {longer}")]
    if comparisons.verdict.isin(_RESOLVED).any():
        return []

    # The advice is for the comparison that is nearest to a verdict.
    row = comparisons[comparisons.verdict != "unseeded episodes"].sort_values("seeds_needed", kind="stable").iloc[0]
    pair = pairs[row.name * len(pairs) // len(comparisons)]
    evaluations = [cell.evaluation for cell in pair]
    if row.verdict == "shared episodes":
        return [
            _next("Cannot tell, since the seeds may have shared their episodes.", robustness_commands(dir, evaluations))
        ]
    if row.verdict == "too few scenarios" or (row.scenarios and row.seeds_needed == math.inf):
        fact = f"Cannot tell from {counted(row.scenarios, 'scenario')}. Their luck alone could explain the difference."
        return [Notice("cannot-tell", fact, "The task needs more data.")]
    if row.verdict == "too few episodes":
        longer_ones = [dataclasses.replace(each, episodes=max(1000, 10 * row.episodes)) for each in evaluations]
        return [_next("Cannot tell, for too few episodes.", robustness_commands(dir, longer_ones))]
    have = min(row.seeds, row.baseline_seeds)
    seeds = math.ceil(min(row.seeds_needed, max(10, 4 * have)))
    trained = {cell.variant.name: cell.variant for cell in pair if cell.variant.is_trained}
    commands = [train_like_command(dir, variant, seeds) for variant in trained.values()]
    commands += robustness_commands(dir, evaluations)
    return [_next(f"Cannot tell from {counted(have, 'seed')}.", commands)] if trained else []


def _next(fact: str, commands: Sequence[str]) -> Notice:
    return Notice("cannot-tell", fact, f"Next: {' && '.join(commands)}")


class Finding(NamedTuple):
    """The conclusion of an earlier command, such as `frontier`."""

    conclusion: str
    variants: list[Variant]
    table: str
    is_checked: bool
    """Whether that command checked that the agents had learned, and that it had enough episodes to tell."""

    def __str__(self) -> str:
        tasks = listed(list(dict.fromkeys(variant.env for variant in self.variants)))
        names = listed([variant.name for variant in self.variants])
        found = f"Found earlier for {tasks} ({names}; {self.table}), on rows that have not changed: {self.conclusion}"
        if self.is_checked:
            return found
        return f"{found} It was not checked then that the agents had learned. Repeat rcai frontier to check."
