"""What a report warns of. To add a kind of warning, write one function here and mark it `@check`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from rcai.errors import InputError
from rcai.hints import command
from rcai.limits import COST
from rcai.notices import Notice, kinds
from rcai.progress import counted
from rcai.reporting import commands
from rcai.reporting.conclusions import unseen_seeds
from rcai.simulation.notes import unnamed_scenarios
from rcai.stats.diagnostics import limit_warnings, mixed_code
from rcai.stats.formatting import listed, number, telling_apart
from rcai.stats.metrics import METRIC_NAMES, Measures
from rcai.stats.names import labelled, policy_name
from rcai.stats.races import race_warnings
from rcai.stats.statistics import FEW_RARE
from rcai.stats.suboptimal import Defeat, defeats
from rcai.stats.summary import FEW_EFFECTIVE, FEW_IN, Cell, by_variant
from rcai.stats.variants import grouped, has_eta
from rcai.store.batches import BatchStore, read_table
from rcai.store.episodes import Evaluation
from rcai.store.files import StrPath
from rcai.store.folder import Folder, Variant, identity_of

if TYPE_CHECKING:  # `plot` and `robustness` import this file, and these load scipy.stats, which is slow
    from rcai.reporting.text.overview import Overview
    from rcai.stats.analysis import Analysis
    from rcai.stats.matching import Unmatched

Check = Callable[["Analysis"], Iterable[Notice]]
_CHECKS: list[Check] = []
_MINOR = {"stale-table", "not-compared", "edited-learner", "far-seeds", "signal-not-stored", "unused-names"}
_MINOR |= {"few-scenarios", "few-episodes", "thin-tail", "thin-evar", "thin-entropic", "rare-episodes"}
"""These kinds cast no doubt on a verdict, or only explain a † or a verdict that is withheld."""


def check(function: Check) -> Check:
    """Have every report show the notices that this function finds. They appear in the order of this file."""
    _CHECKS.append(function)
    return function


def warnings_of(analysis: Analysis) -> list[Notice]:
    """The notices of all the checks."""
    return [notice for each in _CHECKS for notice in each(analysis)]


def undermines(notice: Notice) -> bool:
    """Whether a warning stays in sight of the conclusion. A new kind does, until it is listed as minor."""
    return notice.kind not in _MINOR


@check
def _faults_of_tasks(analysis: Analysis) -> Iterator[Notice]:
    """What `train` or `add` found wrong with a variant's task or code."""
    for variant in analysis.variants.values():
        yield from (Notice(each.kind, each.fact, each.cure, variant.name) for each in variant.notices)


@check
def _faults_of_data(analysis: Analysis) -> Iterator[Notice]:
    """What `robustness` found of the data that it was given, such as inputs far from those of training."""
    for evaluation in {cell.evaluation.path: cell.evaluation for cell in analysis.cells}.values():
        yield from evaluation.notices


@check
def _diverged_seeds(analysis: Analysis) -> Iterator[Notice]:
    policies = grouped(analysis.cells, lambda cell: policy_name(cell.variant, cell.eta))
    worst = {name: max(cells, key=lambda cell: cell.diverged) for name, cells in policies.items()}
    if lost := [f"{cell.diverged} of {len(cell.seeds)} for {name}" for name, cell in worst.items() if cell.diverged]:
        yield Notice("diverged", f"Some seeds diverged, and are left out of every mean: {listed(lost, 5, '; ')}.")


@check
def _unseen_seeds(analysis: Analysis) -> Iterator[Notice]:
    comparisons = analysis.comparisons
    if len(shares := comparisons.unseen_share[comparisons.verdict.isin(("better", "worse"))].dropna()):
        yield Notice("unseen-seeds", unseen_seeds(shares.max()))


@check
def _unseeded_episodes(analysis: Analysis) -> Iterator[Notice]:
    if names := _names(cell for cell in analysis.cells if cell.ignores_seed and not cell.scenarios):
        fact = (
            f"The task of {names} does not follow its seeds, so rcai can neither pair its episodes nor tell that they "
            "are independent. Those rows get no verdict, and their intervals may be too narrow."
        )
        yield Notice("unseeded-episodes", fact, "Have reset(seed=...) set all that the task draws, and train again.")


@check
def _shared_episodes(analysis: Analysis) -> Iterator[Notice]:
    if cells := [cell for cell in analysis.cells if not (cell.independent_seeds or cell.ignores_seed)]:
        fact = (
            f"The seeds of {_names(cells)} may all have met the same episodes. Those rows get no verdict, and their "
            "intervals are widened for the luck of those episodes."
        )
        evaluations = {cell.evaluation.path: cell.evaluation for cell in cells}
        again = listed(commands.evaluating(list(evaluations.values()), analysis.folder.path), 5, " && ")
        yield Notice("shared-episodes", fact, f"Evaluate them again, which needs no training, with {again}")


@check
def _drawn_scenarios(analysis: Analysis) -> Iterator[Notice]:
    if names := _names(cell for cell in analysis.cells if cell.scenarios and not cell.evaluation.is_repeatable):
        fact = f"An earlier release drew the scenarios of {names} at random, so those rows meet no newer ones."
        yield Notice("drawn-scenarios", fact, "Repeat rcai robustness, which now plays each equally often.")


@check
def _replayed_data(analysis: Analysis) -> list[Notice]:
    replaying = [cell.variant for cell in analysis.cells if cell.evaluation.repeats]
    return [unnamed_scenarios(each.env) for each in replaying if "unnamed-scenarios" not in kinds(each.notices)]


@check
def _few_scenarios(analysis: Analysis) -> Iterator[Notice]:
    """What † stands for in the rows of tasks that name their scenarios."""
    for lacking, cure in (("scenarios", "Evaluate on more data."), ("episodes", "Raise --episodes.")):
        cells = [cell for cell in analysis.cells if cell.scenarios and cell.lacking == lacking]
        if estimates := _estimates(cells, Cell.rests_on_few):
            fact = f"† Too few {lacking} lie behind {estimates}. "
            fact += "Such an interval is unreliable, and a verdict may be withheld."
            yield Notice(f"few-{lacking}", fact, cure)


@check
def _few_episodes(analysis: Analysis) -> Iterator[Notice]:
    """What † stands for in the rows of tasks that name no scenarios."""
    cells = [cell for cell in analysis.cells if not cell.scenarios]
    tail = analysis.measures.tail
    thin = {metric for metric in analysis.measures.names for cell in cells if cell.is_thin(metric)}
    if "cvar" in thin:
        episodes = min(cell.evaluation.episodes for cell in cells)
        fact = (
            f"† With {episodes:,} episodes a seed, the CVaR averages only the worst {tail * episodes:g}. "
            f"That is too few episodes for a verdict, which needs {FEW_IN['cvar']} in the tail."
        )
        enough = math.ceil(round(FEW_IN["cvar"] / tail, 6))
        yield Notice("thin-tail", fact, f"Evaluate with --episodes {enough} or more, or raise --tail.")
    if "evar" in thin:
        fact = f"† With fewer than {FEW_IN['evar']} episodes in a seed's tail, an EVaR is too mild for a verdict."
        yield Notice("thin-evar", fact, "Evaluate more episodes, or raise --tail.")
    if "entropic" in thin:
        fact = (
            f"† Fewer than {FEW_EFFECTIVE} episodes a seed dominate this entropic risk, so the true value is likely "
            "more extreme, and it gets no verdict."
        )
        yield Notice("thin-entropic", fact, "Evaluate more episodes, or use a --risk-eta nearer to 0.")
    if estimates := _estimates(cells, lambda cell, metric: cell.rare_error(metric) > 0 and not cell.is_thin(metric)):
        fact = (
            f"† Fewer than {FEW_RARE} rare episodes, over all seeds, make up most of the error of {estimates}. "
            "Such an interval is unreliable, and a verdict is withheld unless the difference dwarfs that error."
        )
        yield Notice("rare-episodes", fact, "Raise --episodes.")


@check
def _missing_baselines(analysis: Analysis) -> Iterator[Notice]:
    agents = analysis.agents
    for (name, _), rows in grouped(analysis.unmatched, lambda row: (row.baseline.name, row.reason)).items():
        yield _unmatched(analysis.folder.path, rows, analysis.baseline_eta, agents[agents.variant == name])


def _unmatched(dir: StrPath, rows: Sequence[Unmatched], eta: float, agents: pd.DataFrame) -> Notice:
    """Why rows that share a baseline and a reason were not compared. `agents` are those of the baseline."""
    cell, baseline, reason, episodes = rows[0]
    names = listed(list(dict.fromkeys(row.cell.variant.name for row in rows)))
    if reason == "task":
        is_same_name = cell.variant.env == baseline.env
        other = "another version of the task, or other arguments of it" if is_same_name else "another task"
        fact = f"No verdict for rows of {names}: the baseline {baseline.name} is for {other} ({baseline.env})."
        return Notice("baseline-of-other-task", fact)
    if reason == "episodes":
        fact = (
            f"No verdict for rows of {names} that have another number of episodes than the baseline {baseline.name}, "
            f"such as {cell.evaluation.episodes:,} against {episodes:,}."
        )
        most = max(max(row.cell.evaluation.episodes, row.baseline_episodes) for row in rows)
        return Notice("baseline-of-other-episodes", fact, f"Repeat rcai robustness for both with --episodes {most}.")

    fact = f"Some rows of {names} have no verdict, since the baseline {policy_name(baseline, eta)}"
    if reason == "conditions":
        differing = [name for name, value in cell.variant.parameters.items() if baseline.parameters.get(name) != value]
        fact += f" was not evaluated in the same way, as at {cell.label} with {cell.evaluation.protocol}."
        fact += f" Their tasks differ in {listed(differing)}." if differing else ""
        cure = "Evaluate both with one rcai robustness, and give --vary for any parameter that differs."
        return Notice("baseline-of-other-conditions", fact, cure)
    if (agents.eta == eta).any():
        cure = f"Evaluate it with {command(dir, 'robustness')}"
        return Notice("baseline-not-evaluated", f"{fact} has not been evaluated.", cure)
    if eta and not has_eta(baseline):
        return Notice("baseline-without-eta", f"{fact} has no η.", "Leave --baseline-eta out.")
    if baseline.is_trained:
        seeds = max(2, agents.seed.nunique())
        train = command(dir, "train", like=baseline.name, eta=eta, seeds=seeds)
        cure = f"Train one with {train} and then repeat rcai robustness."
    else:
        cure = f"Give --baseline-eta one of {listed([number(each) for each in agents.eta.unique()])}."
    return Notice("no-baseline", f"{fact} does not exist.", cure)


@check
def _nothing_to_compare(analysis: Analysis) -> Iterator[Notice]:
    """The variants that have no second η, and so nothing of their own to be compared with."""
    considered = {cell.variant.name for pair in analysis.pairs for cell in pair}
    considered |= {variant.name for row in analysis.unmatched for variant in (row.cell.variant, row.baseline)}
    if cells := [cell for cell in analysis.cells if not cell.variant.is_exact and cell.variant.name not in considered]:
        cure = "Train another η, or name" if all(has_eta(cell.variant) for cell in cells) else "Name"
        fact = f"No verdict for {_names(cells)}: there is nothing to compare with."
        yield Notice("not-compared", fact, f"{cure} another variant as --baseline.")


@check
def _edited_learners(analysis: Analysis) -> Iterator[Notice]:
    """The variants that differ only in an edit of a user's learner."""
    of_users = [variant for variant in analysis.variants.values() if variant.config.algo_hash]
    for group in grouped(of_users, lambda each: identity_of(each.settings | {"algo_hash": None})).values():
        if len({variant.identity for variant in group}) > 1:
            names = listed([variant.name for variant in group])
            yield Notice("edited-learner", f"{names} differ only in an edit of the learner {group[0].config.algo}.")


@check
def _suboptimal_agents(analysis: Analysis) -> Iterator[Notice]:
    if analysis.measures.signal == COST:
        yield from beaten(defeats(analysis.cells), list(analysis.variants.values()))


@check
def _outlying_seeds(analysis: Analysis) -> Iterator[Notice]:
    """The trained seeds whose mean cost is far from the median seed's. Each is named where it is furthest."""
    if analysis.measures.signal != COST:
        return
    words = analysis.measures.words
    outliers = [(cell, *outlier) for cell in analysis.cells if cell.variant.is_trained for outlier in cell.outliers()]
    clauses: dict[str, dict[tuple[float, int], str]] = {}
    for cell, seed, mean, median in sorted(outliers, key=lambda outlier: -abs(outlier[2] - outlier[3])):
        at_eta = f" at η = {number(cell.eta)}" if has_eta(cell.variant) else ""
        like = telling_apart(mean, median)
        clause = (
            f"seed {seed}{at_eta}{_where(cell)} has a mean {words.noun} of {words.amount(mean, like)}, "
            f"where the median seed has {words.amount(median, like)}"
        )
        clauses.setdefault(cell.variant.name, {}).setdefault((cell.eta, seed), clause)
    for name, seeds in sorted(clauses.items()):
        fact = f"Far from the other seeds of {name}: {listed(list(seeds.values()), 5, '; ')}."
        yield Notice("far-seeds", fact, "Such a seed counts like any other. See the training curves from rcai plot.")


@check
def _unevaluated_agents(analysis: Analysis) -> Iterator[Notice]:
    if not analysis.cells:
        evaluate = command(analysis.folder.path, "robustness")
        yield Notice("not-evaluated", "Nothing has been evaluated yet.", f"Run {evaluate}")
        return
    evaluated = by_variant(analysis.cells)
    for name, total in analysis.agents.groupby("variant", sort=False).size().items():
        by_evaluation = grouped(evaluated.get(name, ()), lambda cell: cell.evaluation.path).values()
        fewest = min((sum(len(cell.seeds) for cell in cells) for cells in by_evaluation), default=0)
        if fewest < total:
            fact = (
                f"{total - fewest} of the {total} agents of {name} are unfinished or not yet evaluated at every "
                "setting, and are left out there."
            )
            yield Notice("absent-agents", fact, "Finish training, then repeat rcai robustness.")


@check
def _training(analysis: Analysis) -> Iterator[Notice]:
    """What `train` warned of, found again for all the agents that each variant now has."""
    yield from analysis.training_warnings
    for variant in analysis.variants.values():
        if variant.is_trained and (variant.config.limit or variant.config.stages):
            agents = read_table(analysis.folder, "agents", [variant])
            yield from limit_warnings(variant, agents, analysis.measures.cost_words)
            yield from race_warnings(variant, agents, analysis.measures.cost_words)
        if variant.is_trained and (mixed := mixed_code(variant, BatchStore(analysis.folder, variant).all())):
            yield mixed


def _names(cells: Iterable[Cell]) -> str:
    return listed(list(by_variant(cells)))


def _where(cell: Cell) -> str:
    return f" ({cell.label})" if cell.setting else ""


def _estimates(cells: Sequence[Cell], is_doubtful: Callable[[Cell, str], bool]) -> str:
    """Name the first few doubtful estimates, as in "the CVaR of v at η = 0"."""
    names = [
        f"the {METRIC_NAMES[metric]} of {policy_name(cell.variant, cell.eta)}{_where(cell)}"
        for cell in cells
        for metric in cell.measures.names
        if is_doubtful(cell, metric)
    ]
    return listed(list(dict.fromkeys(names)), 3, "; ")


def sampled_actions(dir: StrPath, overviews: Sequence[Overview]) -> Iterator[Notice]:
    """A notice if the first screen shows a certified agent with other actions than it will take."""
    views = (view for overview in overviews for view in overview.cells.values())
    certified = {policy for overview in overviews for policy in overview.certified}
    cells = [cell for view in views for policy, cell in view.items() if policy in certified and cell.variant.is_trained]
    if sampled := [cell.evaluation.protocol for cell in cells if not cell.evaluation.protocol.deterministic]:
        fact = "The table shows the certified policy with sampled actions, which its certificate and export never take."
        again = (
            command(dir, "robustness", deterministic=True, env_args=each.arguments) for each in dict.fromkeys(sampled)
        )
        yield Notice("sampled-actions", fact, f"To see it as it will act, run {' && '.join(again)}")


# The rest are notices that other commands give too.


def beaten(defeats: Sequence[Defeat], among: Sequence[Variant] = ()) -> Iterator[Notice]:
    """A notice for each variant whose agents lost. Policies are named by what sets them apart `among` these."""
    short = {variant.name: variant for variant in labelled(among)}
    for name, variant in {defeat.cell.variant.name: defeat.cell.variant for defeat in defeats}.items():
        sentences = [_defeat(defeat, short) for defeat in defeats if defeat.cell.variant.name == name]
        cure = "Raise --steps, or try another --algo."
        if variant.config.epsilon is not None:
            cure = f"Its fixed ε also pays for acting at random, so try a lower --epsilon. {cure}"
        fact = (
            f"Beaten on its own objective: {listed(sentences, 5, '; ')}. Such an agent is short of its optimum, "
            "unless its rival has losses too rare for these episodes to meet."
        )
        yield Notice("beaten", fact, cure)


def _defeat(defeat: Defeat, short: Mapping[str, Variant]) -> str:
    cell, (eta, tail), rival, seeds, *values = defeat
    words = cell.measures.cost_words
    measure = Measures(words=words).name_of("cvar" if tail else "entropic" if eta else "mean")
    ours, theirs = (words.amount(value, telling_apart(*values)) for value in values)
    which = f"{len(seeds)} of {counted(len(cell.seeds), 'seed')} ({listed([str(seed) for seed in seeds])})"
    loser, winner = (policy_name(short.get(each.variant.name, each.variant), each.eta) for each in (cell, rival))
    return f"{loser} loses to {winner} on {which}, where its {measure} is {ours} against {theirs}"


def with_signal(
    folder: Folder, evaluations: Sequence[Evaluation], signal: str
) -> tuple[list[Evaluation], list[Notice]]:
    """The evaluations that stored a signal, and a notice on the rest. It refuses if none did."""
    having = [each for each in evaluations if each.has(signal)]
    lacking = [replace(each, recorded=(signal,)) for each in evaluations if not each.has(signal)]
    if not lacking:
        return having, []
    cure = f"If the task has it, store it with {listed(commands.evaluating(lacking, folder.path), 3, ' && ')}"
    if not having:
        raise InputError(f"No evaluation has the signal {signal}. {cure}")
    names = list(dict.fromkeys(each.variant.name for each in lacking))
    fact = f"Some evaluations of {listed(names)} lack the signal {signal}, and are left out."
    return having, [Notice("signal-not-stored", fact, cure)]
