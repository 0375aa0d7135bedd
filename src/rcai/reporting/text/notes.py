"""The report's warnings: what is doubtful or absent in its rows, and how to mend that."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd

from rcai.hints import command
from rcai.limits import COST
from rcai.notices import Notice
from rcai.progress import counted
from rcai.reporting.text.commands import flag, robustness_commands
from rcai.reporting.text.documents import METRIC_NAMES, metric_name
from rcai.stats.comparisons import Unmatched
from rcai.stats.formatting import PLAIN, Words, listed, number, telling_apart
from rcai.stats.metrics import Measures
from rcai.stats.names import labelled, policy_name
from rcai.stats.suboptimal import Defeat
from rcai.stats.summary import FEW_EFFECTIVE, FEW_IN, FEW_IN_TAIL, FEW_RARE, Cell
from rcai.stats.variants import has_eta
from rcai.store.files import StrPath
from rcai.store.folder import Variant


def kept_with(variants: Iterable[Variant]) -> list[Notice]:
    """What was found wrong with these variants' tasks or code, each notice under the name of its variant."""
    return [Notice(each.kind, each.fact, each.cure, variant.name) for variant in variants for each in variant.notices]


def few_episodes(cells: Sequence[Cell]) -> Iterator[Notice]:
    """What † stands for in the rows of tasks that name no scenarios."""
    cells = [cell for cell in cells if not cell.scenarios]
    if not cells:
        return
    tail, metrics = cells[0].tail, cells[0].measures.names
    if thin := [cell.evaluation.episodes for cell in cells if cell.is_thin("cvar")]:
        fact = (
            f"† A CVaR of {min(thin):,} episodes a seed averages only the worst {tail * min(thin):g}. "
            f"With fewer than {FEW_IN_TAIL}, that is too few episodes for a verdict."
        )
        enough = math.ceil(round(FEW_IN_TAIL / tail, 6))
        yield Notice("thin-tail", fact, f"Evaluate with --episodes {enough} or more, or raise --tail.")
    if "evar" in metrics and any(cell.is_thin("evar") for cell in cells):
        fact = f"† With fewer than {FEW_IN['evar']} episodes in a seed's tail, an EVaR is too mild for a verdict."
        yield Notice("thin-evar", fact, "Evaluate more episodes, or raise --tail.")
    if "entropic" in metrics and any(cell.is_thin("entropic") for cell in cells):
        fact = (
            f"† Fewer than {FEW_EFFECTIVE} episodes a seed dominate this entropic risk, so the true value is likely "
            "more extreme, and it gets no verdict."
        )
        yield Notice("thin-entropic", fact, "Evaluate more episodes, or use a --risk-eta nearer to 0.")
    rare = [
        f"the {METRIC_NAMES[metric]} of {policy_name(cell.variant, cell.eta)}{_where(cell.label)}"
        for metric in metrics
        for cell in cells
        if cell.rare_error(metric) and not cell.is_thin(metric)
    ]
    if rare:
        fact = (
            f"† Fewer than {FEW_RARE} rare episodes, over all seeds, dominate the error of {listed(rare, 3, '; ')}. "
            "Such an interval is unreliable, and a verdict is withheld unless the difference dwarfs that error."
        )
        yield Notice("rare-episodes", fact, "Raise --episodes.")


def _where(setting: str) -> str:
    return "" if setting == "nominal" else f" ({setting})"


def dependent_episodes(dir: StrPath, cells: Sequence[Cell]) -> Iterator[Notice]:
    """The rows whose seeds are not known to have met independent episodes."""
    if unseeded := dict.fromkeys(cell.variant.name for cell in cells if cell.ignores_seed):
        fact = (
            f"The task of {listed(list(unseeded))} does not follow its seeds, so rcai cannot tell that the episodes "
            "are independent, nor pair them. Those rows get no verdict, and their intervals may be too narrow."
        )
        yield Notice("unseeded-episodes", fact, "Have reset(seed=...) set all that the task draws, and train again.")
    shared = {cell.evaluation.path: cell.evaluation for cell in cells if not (cell.own_episodes or cell.ignores_seed)}
    if shared:
        names = list(dict.fromkeys(evaluation.variant.name for evaluation in shared.values()))
        fact = (
            f"The seeds of {listed(names)} may all have met the same episodes. Those rows' intervals are widened "
            "for the luck of those episodes, and they get no verdict."
        )
        commands = listed(robustness_commands(dir, list(shared.values())), 5, " && ")
        yield Notice("shared-episodes", fact, f"Renew them, without training, with {commands}")


def far_seeds(table: pd.DataFrame, variants: Mapping[str, Variant], words: Words) -> Iterator[Notice]:
    """A notice for each variant that has outlying seeds. A seed is named once for each η, where it is furthest."""
    furthest = table.iloc[(table["median"] - table["mean"]).abs().argsort()[::-1]]
    for variant, rows in furthest.drop_duplicates(["variant", "eta", "seed"]).groupby("variant"):
        seeds = []
        for row in rows.to_dict("records"):
            at_eta = f" at η = {number(row['eta'])}" if has_eta(variants[variant]) else ""
            like = telling_apart(row["mean"], row["median"])
            seeds.append(
                f"seed {row['seed']}{at_eta}{_where(row['setting'])} has a mean {words.noun} of "
                f"{words.amount(row['mean'], like)}, where the median seed has {words.amount(row['median'], like)}"
            )
        fact = f"Far from the other seeds of {variant}: {listed(seeds, 5, '; ')}."
        yield Notice("far-seeds", fact, "Such a seed counts like any other. See the training curves from rcai plot.")


def beaten(defeats: Sequence[Defeat], among: Sequence[Variant] = ()) -> Iterator[Notice]:
    """A notice for each variant whose agents lost. Policies are named by what sets them apart `among` these."""
    short = {variant.name: variant for variant in labelled(among)}
    for name, variant in {defeat.cell.variant.name: defeat.cell.variant for defeat in defeats}.items():
        sentences = [_defeat(defeat, short) for defeat in defeats if defeat.cell.variant.name == name]
        cure = "Raise --steps, or try another --algo."
        if variant.settings.get("epsilon") is not None:
            cure = f"Its fixed ε also pays for acting at random, so try a lower --epsilon. {cure}"
        fact = (
            f"Beaten on its own objective: {listed(sentences, 5, '; ')}. Such an agent is short of its optimum, "
            "unless its rival has losses too rare for these episodes to meet."
        )
        yield Notice("beaten", fact, cure)


def _defeat(defeat: Defeat, short: Mapping[str, Variant]) -> str:
    cell, (eta, tail), rival, seeds, *values = defeat
    words = cell.measures.words if cell.measures.signal == COST else PLAIN
    measure = metric_name("cvar" if tail else "entropic" if eta else "mean", Measures(words=words))
    ours, theirs = (words.amount(value, telling_apart(*values)) for value in values)
    which = f"{len(seeds)} of {counted(len(cell.seeds), 'seed')} ({listed([str(seed) for seed in seeds])})"
    loser, winner = (policy_name(short.get(each.variant.name, each.variant), each.eta) for each in (cell, rival))
    return f"{loser} loses to {winner} on {which}, where its {measure} is {ours} against {theirs}"


def edits(groups: Sequence[Sequence[Variant]]) -> Iterator[Notice]:
    for group in groups:
        names = listed([variant.name for variant in group])
        yield Notice("edited-learner", f"{names} differ only in an edit of the learner {group[0].settings['algo']}.")


def unmatched(dir: StrPath, rows: Sequence[Unmatched], eta: float, agents: pd.DataFrame) -> list[Notice]:
    """Why rows have no baseline to be compared with. `agents` holds the baselines' agents."""
    groups: dict[tuple[str, str], list[Unmatched]] = {}
    for row in rows:
        groups.setdefault((row.baseline.name, row.reason), []).append(row)
    return [_unmatched(dir, group, eta, agents[agents.variant == name]) for (name, _), group in groups.items()]


def _unmatched(dir: StrPath, rows: Sequence[Unmatched], eta: float, agents: pd.DataFrame) -> Notice:
    cell, baseline, reason, episodes = rows[0]
    names = listed(list(dict.fromkeys(row.cell.variant.name for row in rows)))
    if reason == "task":
        is_same_name = cell.variant.env == baseline.env
        other = "another version of the task, or other arguments of it" if is_same_name else "another task"
        fact = f"No verdict for {names}: the baseline {baseline.name} is for {other} ({baseline.env})."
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
        fact += f" was not evaluated in the same way, as at {cell.label} with {cell.evaluation.way}."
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
        train = command(dir, "train", *flag("like", baseline.name), "--eta", number(eta), "--seeds", seeds)
        cure = f"Train one with {train} and then repeat rcai robustness."
    else:
        cure = f"Give --baseline-eta one of {listed([number(each) for each in agents.eta.unique()])}."
    return Notice("no-baseline", f"{fact} does not exist.", cure)


def not_compared(variants: Sequence[Variant]) -> Iterator[Notice]:
    """A notice on the variants that have no second η, and so nothing of their own to be compared with."""
    if variants:
        names = listed([variant.name for variant in variants])
        cure = "Train another η, or name" if all(map(has_eta, variants)) else "Name"
        fact = f"No verdict for {names}: there is nothing to compare with."
        yield Notice("not-compared", fact, f"{cure} another variant as --baseline.")


def absent(variant: str, missing: int, total: int) -> Notice:
    """The notice that so many of a variant's agents have no rows at some setting."""
    fact = (
        f"{missing} of the {total} agents of {variant} are unfinished or not yet evaluated at every setting, "
        "and are left out there."
    )
    return Notice("absent-agents", fact, "Finish training, then repeat rcai robustness.")


def removed(tables: Sequence[str]) -> Iterator[Notice]:
    for name in tables:
        fact = f"The table {name} was deleted, since the rows behind it have changed."
        yield Notice("stale-table", fact, "Repeat the command that made it.")
