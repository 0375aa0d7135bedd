"""The one command that a report suggests.

The order of work is a rule, agents, a backtest, a limit, a certificate and an export. The command is the one that
follows the furthest of these, unless a doubt about the comparisons has a cure.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from rcai.hints import command
from rcai.limits import COST
from rcai.notices import Notice
from rcai.progress import counted
from rcai.reporting import commands
from rcai.reporting.text.overview import Overview, is_held_out
from rcai.stats.diagnostics import RANDOM, more_steps
from rcai.stats.formatting import listed
from rcai.stats.names import policy_name
from rcai.stats.summary import Cell, by_variant
from rcai.store.certificates import Attempt
from rcai.store.folder import Variant

if TYPE_CHECKING:  # it loads scipy.stats, for which `plot` and `robustness` need not wait
    from rcai.stats.analysis import Analysis

RESOLVED = ("better", "worse")
_PLACEHOLDER = "HELD_OUT_DATA"


class Step(NamedTuple):
    """What to do next and why, in sentences, and the command that does it. That is empty where none would."""

    reason: str
    command: str = ""


def next_step(
    analysis: Analysis,
    overviews: Sequence[Overview],
    tried: Sequence[tuple[str, Attempt]],
    warnings: Sequence[Notice],
    is_answered: bool,
) -> Step:
    """The step after the work that the first of the `overviews` shows.

    `tried` holds the attempts at a certificate of agents that are still there, each with its variant's name.
    If a search `is_answered`, it has weighed the doubts about the comparisons already.
    """
    dir, words = analysis.folder.path, asdict(analysis.measures.cost_words)
    evaluated, signal = by_variant(analysis.cells), analysis.measures.signal
    acting = [name for name in dict.fromkeys(analysis.agents.variant) if not analysis.variants[name].is_results]
    if (waiting := [name for name in acting if name not in evaluated]) or not overviews:
        evaluate = command(dir, "robustness", signal=None if signal == COST else signal, **words)
        return Step(f"Evaluate {listed(waiting, 3) or 'the policies'}.", evaluate)

    cells = [cell for view in overviews[0].cells.values() for cell in view.values()]
    trained = {cell.variant.name: cell.variant for cell in cells if cell.variant.is_trained}
    tried = [(name, attempt) for name, attempt in tried if name in by_variant(cells)]
    test_args = _test_args(cells, [attempt for _, attempt in tried])
    if tried and (tried[-1][0] in trained or not trained) and (step := _after_attempts(analysis, tried, test_args)):
        return step

    playable = [cell for cell in cells if not cell.variant.is_results] or cells
    if not trained:
        return Step(
            "Train agents, to see whether they do better.", command(dir, "train", **_task(playable[-1].variant))
        )
    limited = [name for name, variant in trained.items() if variant.config.limit]
    if not (limited or is_answered) and (step := _unlearned(analysis)):
        return step
    tested = by_variant(filter(is_held_out, cells))
    if test_args and (trained.keys() - tested.keys()):
        reason = "Backtest every policy on data that it did not train on." + _how_to_name(test_args)
        return Step(reason, command(dir, "robustness", env_args=test_args, deterministic=bool(limited), **words))
    failing = {each.subject for each in warnings if each.kind == "limit-never-kept"}
    if keeping := [name for name in limited if name not in failing]:
        alike = [name for name in keeping if trained[name].config.limit == trained[keeping[-1]].config.limit]
        reason = "Certify the limit. Every attempt is counted." + _how_to_name(test_args)
        return Step(reason, command(dir, "certify", variant=alike, test_args=test_args, **words))
    if limited:
        return _longer(analysis, trained[limited[-1]], "No agent keeps its limit. Unless no policy can, train longer.")
    step = None if is_answered else _without_verdict(analysis)
    return step or _limit(analysis, [cell for cell in playable if not cell.variant.is_exact])


def _test_args(cells: Sequence[Cell], attempts: Sequence[Attempt]) -> dict[str, Any]:
    """The arguments that give held-out data: the folder's, or a placeholder if the task names scenarios, or none."""
    known = [attempt.test_args for attempt in attempts if attempt.held_out]
    known += [cell.evaluation.protocol.arguments for cell in cells if is_held_out(cell) and cell.scenarios]
    if known or not any(cell.scenarios for cell in cells):
        return known[0] if known else {}
    return {commands.data_argument(cells[0].variant): _PLACEHOLDER}


def _how_to_name(test_args: dict[str, Any]) -> str:
    return " Put in the task's argument that chooses other data." if _PLACEHOLDER in test_args.values() else ""


def _after_attempts(analysis: Analysis, tried: Sequence[tuple[str, Attempt]], test_args: dict[str, Any]) -> Step | None:
    """What follows the last attempt at a certificate. It is None if that failed, and there is a newer policy to try."""
    dir, (name, attempt) = analysis.folder.path, tried[-1]
    variant = analysis.variants[name]
    if attempt.holds and test_args and not attempt.held_out:
        reason = "The certificate says nothing of other data, so certify on held-out data." + _how_to_name(test_args)
        options = {"limit": attempt.limits, "variant": name, "test_args": test_args}
        return Step(reason, command(dir, "certify", **options, **asdict(analysis.measures.cost_words)))
    if not variant.is_trained:
        return None
    if attempt.holds:
        export = command(dir, "export", best=True, variant=name, output="policy.c")
        rows = analysis.comparisons
        found = set(rows.verdict[(rows.variant == name) & ~rows.trained_on.astype(bool)])
        is_behind = "worse" in found and "better" not in found
        return Step(f"Export the certified policy{', unless you prefer its baseline' * is_behind}.", export)
    if any(each.config.limit and each.name not in dict(tried) for each in analysis.variants.values()):
        return None
    reason = "The last attempt at a certificate failed, and trying until one passes is no certificate."
    if variant.config.limit:
        return _longer(analysis, variant, f"{reason} Train a better policy, or test on more data.")
    return Step(f"{reason} Train under that limit.", command(dir, "train", **_task(variant), limit=attempt.limits))


def _limit(analysis: Analysis, cells: Sequence[Cell]) -> Step:
    """Training under a limit that some policy is known to keep on the training task."""
    measures = analysis.measures
    cells = [cell for cell in cells if not cell.evaluation.protocol.env_args] or cells
    tails = [tail for cell in cells if math.isfinite(tail := cell.estimate("cvar").centre)]
    variant = next(cell.variant for cell in cells if cell.variant.is_trained)
    if not tails:
        return Step(
            "Every seed diverged. See the warnings, and the training curves.", command(analysis.folder.path, "plot")
        )
    reason = "To bound the risk, train under a limit. This one asks for the best tail in the table; put in your own."
    limit = f"cvar({measures.signal}, {measures.tail:g}) <= {float(f'{min(tails):.3g}'):g}"
    return Step(reason, command(analysis.folder.path, "train", **_task(variant), limit=limit))


def _task(variant: Variant) -> dict[str, Any]:
    """The options of `train` or `add` that name a variant's task."""
    names = ("env", "env_args", "env_params", "horizon", "truncate_at_limit", "hazard", "float64")
    return {name: variant.settings.get(name) for name in names}


def _longer(analysis: Analysis, variant: Variant, reason: str) -> Step:
    seeds = len({seed for _, seed in variant.requested_agents})
    return Step(reason, commands.training_more(analysis.folder.path, variant, seeds, more_steps(variant)))


def _unlearned(analysis: Analysis) -> Step | None:
    """Longer training, where no benefit was shown of agents that have yet to learn."""
    comparisons = analysis.comparisons
    gained = set(comparisons.variant[comparisons.verdict == "better"])
    compared = (cell for pair in analysis.pairs if pair.candidate.variant.name not in gained for cell in pair)
    if failed := [cell for cell in compared if (cell.variant.name, cell.eta) in analysis.unlearned]:
        cell = failed[0]
        fault = analysis.unlearned[cell.variant.name, cell.eta]
        advice = "Unless no action can change the outcome, train longer." if fault == RANDOM else "Train longer."
        reason = (
            f"Cannot tell what {listed(list(by_variant(failed)), 3)} would do once trained: at least half the seeds of "
            f"{policy_name(cell.variant, cell.eta)} are {fault}."
        )
        return _longer(analysis, cell.variant, f"{reason} {advice}")
    return None


def _without_verdict(analysis: Analysis) -> Step | None:
    """If there is no verdict, what the comparison that is nearest to one lacks. No command supplies scenarios."""
    dir, comparisons = analysis.folder.path, analysis.comparisons
    if comparisons.verdict.isin(RESOLVED).any():
        return None
    if comparisons.empty:
        variant = next(each for each in analysis.variants.values() if each.is_trained)
        adding = command(dir, "add", "FILE.py:FUNCTION", **_task(variant))
        return Step("Add a simple rule, so that there is something to compare with.", adding)
    if (comparisons.verdict == "unseeded episodes").all():
        return Step("Cannot tell, since the task ignores its seeds. Have reset(seed=...) set all that the task draws.")
    row = comparisons[comparisons.verdict != "unseeded episodes"].sort_values("seeds_needed", kind="stable").iloc[0]
    pair = analysis.pairs[row.name // len(analysis.measures.asked)]
    evaluations, training = [cell.evaluation for cell in pair], []
    if row.verdict == "shared episodes":
        reason = "Cannot tell, since the seeds may have shared their episodes. Evaluate them again."
    elif row.verdict == "too few episodes" or row.unit == "episode":
        reason = "Cannot tell, for too few episodes. Evaluate more."
        evaluations = [replace(each, episodes=max(1000, 10 * int(row.episodes))) for each in evaluations]
    elif row.verdict == "too few scenarios" or (row.scenarios and not math.isfinite(row.seeds_needed)):
        return None
    else:
        have = min(row.seeds, row.baseline_seeds)
        reason = f"Cannot tell from {counted(have, 'seed')}. Train more."
        seeds = math.ceil(min(row.seeds_needed, max(10, 4 * have)))
        trained = {cell.variant.name: cell.variant for cell in pair if cell.variant.is_trained}
        training = [commands.training_more(dir, variant, seeds) for variant in trained.values()]
    return Step(reason, " && ".join(training + commands.evaluating(evaluations, dir)))
