"""The report's sentences: what it found, how, and what to beware of."""

import math
import re
from collections.abc import Mapping, Sequence

import pandas as pd

from rcai.analysis.amounts import amount, telling_apart
from rcai.analysis.beaten import Defeat
from rcai.analysis.comparisons import Unmatched
from rcai.analysis.likeness import has_eta
from rcai.analysis.metrics import Measures
from rcai.analysis.names import labelled, policy_name
from rcai.analysis.summary import FEW_EFFECTIVE, FEW_IN_TAIL, FEW_RARE, METRICS, Cell, number
from rcai.analysis.words import PLAIN
from rcai.hints import command
from rcai.limits import COST
from rcai.progress import counted
from rcai.render.commands import flag, robustness_commands
from rcai.render.documents import METRIC_NAMES, Note, listed, metric_name
from rcai.store.files import StrPath
from rcai.store.folder import Variant


def few_episodes(cells: Sequence[Cell]) -> list[Note]:
    """What each † stands for."""
    notes, tail = [], cells[0].tail
    if thin := [cell.evaluation.episodes for cell in cells if cell.is_thin("cvar")]:
        fact = (
            f"† A CVaR of {min(thin):,} episodes a seed averages only the worst {tail * min(thin):g}. "
            f"With fewer than {FEW_IN_TAIL}, that is too few episodes for a verdict."
        )
        enough = math.ceil(round(FEW_IN_TAIL / tail, 6))
        notes.append(Note(fact, f"Evaluate with --episodes {enough} or more, or raise --tail."))
    if any(cell.is_thin("entropic") for cell in cells):
        fact = (
            f"† Fewer than {FEW_EFFECTIVE} episodes a seed dominate this entropic risk, so the true value is likely "
            "more extreme, and it gets no verdict."
        )
        notes.append(Note(fact, "Evaluate more episodes, or use a --risk-eta nearer to 0."))
    rare = [
        f"the {METRIC_NAMES[metric]} of {policy_name(cell.variant, cell.eta)}{_where(cell.label)}"
        for metric in METRICS
        for cell in cells
        if cell.rare_error(metric) and not cell.is_thin(metric)
    ]
    if rare:
        fact = (
            f"† Fewer than {FEW_RARE} rare episodes, over all seeds, dominate the error of {listed(rare, 3, '; ')}. "
            "Such an interval is unreliable, and a verdict is withheld unless the difference dwarfs that error."
        )
        notes.append(Note(fact, "Raise --episodes."))
    return notes


def _where(setting: str) -> str:
    return "" if setting == "nominal" else f" ({setting})"


def shared_episodes(dir: StrPath, cells: Sequence[Cell]) -> list[Note]:
    old = {cell.evaluation.path: cell.evaluation for cell in cells if not cell.evaluation.own_episodes}
    if not old:
        return []
    names = list(dict.fromkeys(part.variant.name for part in old.values()))
    fact = (
        f"All seeds of {listed(names)} were evaluated on one shared set of episodes. Those rows' "
        "intervals are widened for the luck of that set, and they get no verdict."
    )
    commands = robustness_commands(dir, list(old.values()))
    return [Note(fact, f"Renew them, without training, with {listed(commands, 5, ' && ')}")]


def far_seeds(table: pd.DataFrame, variants: Mapping[str, Variant]) -> list[Note]:
    """One note for each variant. A seed is named once for each η, where it is furthest."""
    notes = []
    furthest = table.iloc[(table["median"] - table["mean"]).abs().argsort()[::-1]]
    for variant, rows in furthest.drop_duplicates(["variant", "eta", "seed"]).groupby("variant"):
        at_eta = " at η = {}" if has_eta(variants[variant]) else ""
        seeds = [
            f"seed {row['seed']}{at_eta.format(number(row['eta']))}{_where(row['setting'])} "
            + _against_the_median(row["mean"], row["median"])
            for row in rows.to_dict("records")
        ]
        fact = f"Far from the other seeds of {variant}: {listed(seeds, 5, '; ')}. Such a seed counts like any other."
        notes.append(Note(fact, "See the training curves from rcai plot."))
    return notes


def _against_the_median(mean: float, median: float) -> str:
    like = telling_apart(mean, median)
    own, usual = (amount(cost, min(abs(cost), like)) for cost in (mean, median))
    return f"costs {own}, where the median seed costs {usual}"


def beaten(defeats: Sequence[Defeat], among: Sequence[Variant] = ()) -> list[Note]:
    """One note for each variant. Policies are named by what sets them apart `among` these."""
    short = {variant.name: variant for variant in labelled(among)}
    sentences: dict[str, list[str]] = {}
    for defeat in defeats:
        sentences.setdefault(defeat.cell.variant.name, []).append(_defeat(defeat, short))
    variants = {defeat.cell.variant.name: defeat.cell.variant for defeat in defeats}
    notes = []
    for name, own in sentences.items():
        cure = "Raise --steps, or try another --algo."
        if variants[name].settings.get("epsilon") is not None:
            cure = f"Its fixed ε also pays for acting at random, so try a lower --epsilon. {cure}"
        fact = (
            f"Beaten on its own objective: {listed(own, 5, '; ')}. Such an agent is short of its optimum, "
            "unless its rival has losses too rare for these episodes to meet."
        )
        notes.append(Note(fact, cure))
    return notes


def _defeat(defeat: Defeat, short: Mapping[str, Variant]) -> str:
    cell, (eta, tail), rival, seeds, *values = defeat
    words = cell.measures.words if cell.measures.signal == COST else PLAIN
    measure = metric_name("cvar" if tail else "entropic" if eta else "mean", Measures(words=words))
    like = telling_apart(*values)
    own, theirs = (words.with_unit(amount(words.shown(value), min(abs(value), like))) for value in values)
    which = f"{len(seeds)} of {counted(len(cell.seeds), 'seed')} ({listed([str(seed) for seed in seeds])})"
    loser, winner = (policy_name(short.get(each.variant.name, each.variant), each.eta) for each in (cell, rival))
    return f"{loser} loses to {winner} on {which}, where its {measure} is {own} against {theirs}"


def edits(groups: Sequence[Sequence[Variant]]) -> list[Note]:
    return [
        Note(f"{listed([v.name for v in group])} differ only in an edit of the learner {group[0].settings['algo']}.")
        for group in groups
    ]


def unmatched(dir: StrPath, rows: Sequence[Unmatched], eta: float, agents: pd.DataFrame) -> list[Note]:
    """Why rows have no verdict. `agents` holds those of the baselines."""
    groups: dict[tuple[str, str], list[Unmatched]] = {}
    for row in rows:
        groups.setdefault((row.baseline.name, row.reason), []).append(row)
    return [_unmatched(dir, group, eta, agents[agents.variant == name]) for (name, _), group in groups.items()]


def _unmatched(dir: StrPath, rows: Sequence[Unmatched], eta: float, agents: pd.DataFrame) -> Note:
    cell, baseline, reason, episodes = rows[0]
    names = listed(list(dict.fromkeys(row.cell.variant.name for row in rows)))
    if reason == "task":
        other = (
            "another version of the task, or other arguments of it"
            if cell.variant.env == baseline.env
            else "another task"
        )
        return Note(f"No verdict for {names}: the baseline {baseline.name} is for {other} ({baseline.env}).")
    if reason == "episodes":
        fact = (
            f"No verdict for rows of {names} that have another number of episodes than the baseline {baseline.name}, "
            f"such as {cell.evaluation.episodes:,} against {episodes:,}."
        )
        most = max(max(row.cell.evaluation.episodes, row.baseline_episodes) for row in rows)
        return Note(fact, f"Repeat rcai robustness for both with --episodes {most}.")

    fact = f"Some rows of {names} have no verdict, for want of the baseline η = {number(eta)} of {baseline.name}"
    if reason == "conditions":
        differing = [name for name, value in cell.variant.parameters.items() if baseline.parameters.get(name) != value]
        fact += f" at the same parameters, evaluated in the same way, such as {cell.label} with {cell.evaluation.way}."
        fact += f" Their tasks differ in {listed(differing)}." if differing else ""
        return Note(fact, "Evaluate both with one rcai robustness, and give --vary for any parameter that differs.")
    if (agents.eta == eta).any():
        return Note(f"{fact}.", f"Evaluate it with {command(dir, 'robustness')}")
    if eta and not has_eta(baseline):
        return Note(f"{fact}, which has no η.", "Leave --baseline-eta out.")
    if not baseline.is_trained:
        return Note(f"{fact}.", f"Give --baseline-eta one of {listed([number(own) for own in agents.eta.unique()])}.")
    seeds = max(2, agents.seed.nunique())
    train = command(dir, "train", *flag("like", baseline.name), "--eta", number(eta), "--seeds", seeds)
    return Note(f"{fact}.", f"Train one with {train} and then repeat rcai robustness.")


def not_compared(variants: Sequence[Variant]) -> list[Note]:
    """For variants that have only the baseline's η, or none, so that nothing of their own can be set against it."""
    if not variants:
        return []
    fact = f"No verdict for {listed([variant.name for variant in variants])}: there is no other η to compare."
    cure = "Train another η, or name" if all(map(has_eta, variants)) else "Name"
    return [Note(fact, f"{cure} another variant as --baseline.")]


def absent(variant: str, missing: int, total: int) -> Note:
    fact = (
        f"{missing} of the {total} agents of {variant} are unfinished or not yet evaluated at every setting, "
        "and are left out there."
    )
    return Note(fact, "Finish training, then repeat rcai robustness.")


def removed(names: Sequence[str]) -> list[Note]:
    cure = "Repeat the command that made it."
    return [Note(f"The table {name} was deleted, since the rows behind it have changed.", cure) for name in names]


def from_warning(warning: str) -> Note:
    """A warning's cure begins with its first sentence that names a flag or a command."""
    sentences = re.split(r"(?<=\.) ", warning)
    advising = [i for i, sentence in enumerate(sentences) if i and re.search(r"--[a-z]|\brcai [a-z]", sentence)]
    cut = min(advising, default=len(sentences))
    return Note(" ".join(sentences[:cut]), " ".join(sentences[cut:]))
