"""What a search leaves to use, whatever its answer: its best policy, beside the user's rule and a constant action."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rcai import hints
from rcai.limits import COST, Limit
from rcai.progress import counted
from rcai.simulation.task_settings import TaskSettings
from rcai.stats.comparisons import FixedPair
from rcai.stats.summary import Cell
from rcai.stats.variants import has_eta
from rcai.studies.answer import change, confirm, metric_phrase, setting_name
from rcai.studies.race import Candidate, negligible
from rcai.studies.search import Search


def advice(search: Search, best: Candidate, neutral: Candidate, baselines: Sequence[str]) -> Iterator[str]:
    """Paragraphs on the best seed of the `best` setting. The `baselines` are the controllers and the constant."""
    metric, name = search.asked.metric, search.name_of(best.learner)
    to_choose = search.cells(name, to_choose=True)[best.eta]
    if not to_choose.alive.any():
        return
    seed = int(to_choose.seeds[np.lexsort((to_choose.metrics["mean"], to_choose.metrics[metric]))[0]])
    agent = search.cells(name, is_held_out=True)[best.eta].of_agent(seed)
    export = hints.command(
        search.folder.path, "export", variant=name, eta=best.eta if has_eta(agent.variant) else None, seed=seed
    )
    yield f"The best policy that it learned is seed {seed} of {setting_name(agent)}. {_figures(agent, metric)}"

    for rival in _rivals(search, baselines, agent, is_held_out=True):
        yield _beside(agent, rival, metric)
    yield f"To use it: {export}"

    rules = [each for each in _rivals(search, baselines, agent) if each.variant.config.controller]
    own, of_neutral = (search.cells(search.name_of(each.learner))[each.eta] for each in (best, neutral))
    if limit := _as_a_limit(search, own, of_neutral, rules):
        yield limit


def _rivals(search: Search, baselines: Sequence[str], agent: Cell, is_held_out: bool = False) -> list[Cell]:
    """The user's best controller, if there is one, and the constant action."""
    cells = [search.cells(name, is_held_out)[0.0].on(agent.seeds) for name in baselines]
    cells.sort(key=lambda cell: np.nan_to_num(cell.metrics[search.asked.metric].mean(), nan=math.inf))
    rules = [cell for cell in cells if cell.variant.config.controller]
    return rules[:1] + [cell for cell in cells if not cell.variant.config.controller]


def _figures(agent: Cell, metric: str) -> str:
    protocol = agent.evaluation.protocol
    sample = counted(agent.scenarios, "scenario") if agent.scenarios else counted(agent.independent, "episode")
    where = f"With {protocol.data}, over {sample}" if protocol.env_args else f"Over {sample} that helped to choose it"
    values = {name: agent.metrics[name].item() for name in (metric, "mean")}
    figures = [
        f"{metric_phrase(agent, name)} is {agent.measures.words_for(name).amount(value, math.inf)}"
        for name, value in values.items()
    ]
    return f"{where}, {' and '.join(figures)}."


def _beside(agent: Cell, rival: Cell, metric: str) -> str:
    """How the agent compares with a baseline, and which of the two differences may be luck."""
    name = rival.variant.name if rival.variant.config.controller else "the best constant action"
    rows = confirm(FixedPair(agent, rival), metric)
    sentence = f"Beside {name} it {change(agent, rows.iloc[0])}, and {change(agent, rows.loc['mean'])}."
    unsure = [
        agent.measures.name_of(each)
        for each, row in rows.iterrows()
        if row.verdict not in ("better", "worse") and row.difference != 0
    ]
    if unsure:
        sentence += f" It is still uncertain which of the two has the better {' and '.join(unsure)}."
    if rows.verdict.iloc[0] == "worse":
        sentence += f" For the tail, keep {name}."
    return sentence


def _as_a_limit(search: Search, own: Cell, neutral: Cell, rules: Sequence[Cell]) -> str | None:
    """Where the least risk has a price in the mean, a user may rather want the best mean within a bound on the risk.

    The bound is what the user's rule keeps, or else half the way to the least risk.
    """
    asked, metric = search.asked, search.asked.metric
    price = own.estimate("mean").centre - min(cell.estimate("mean").centre for cell in (neutral, *rules))
    if metric == "evar" or not price > negligible(neutral, "cvar"):
        return None
    level = np.mean([cell.estimate(metric).centre for cell in rules or (own, neutral)])
    bound = float(f"{level:.3g}")
    if metric == "cvar":
        limit = Limit("cvar", COST, bound, tail=asked.tail)
    elif metric == "var":
        limit = Limit("chance", COST, asked.tail, threshold=bound)
    elif asked.threshold is not None and 0 < bound < 1:
        limit = Limit("chance", COST, bound, threshold=asked.threshold)
    else:
        return None
    task = {key: value for key, value in search.shared.items() if key in ("env", *TaskSettings.options())}
    reached = f"like that of {rules[0].variant.name}" if rules else "half-way between this setting's and that of η = 0"
    return (
        "If the risk only has to stay within a bound, your question is a limit. This seeks the best mean at a risk "
        f"{reached}: {hints.command(search.folder.path, 'train', **task, limit=str(limit))}"
    )
