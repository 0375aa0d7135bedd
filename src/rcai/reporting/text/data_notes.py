"""The report's notices on its method, and on tasks that replay data."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from rcai.limits import COST
from rcai.notices import Notice
from rcai.progress import counted
from rcai.reporting.text.documents import METRIC_NAMES, metric_name
from rcai.stats.formatting import listed, number
from rcai.stats.metrics import Measures
from rcai.stats.names import policy_name
from rcai.stats.summary import Cell


def method(cells: Sequence[Cell], comparisons: pd.DataFrame, untrained: Sequence[str]) -> Iterator[Notice]:
    """How to read the tables. `untrained` names the controllers and exact policies."""
    yield Notice("columns", " ".join(_meanings(cells[0].measures)))
    if scenarios := [cell.scenarios for cell in cells if cell.scenarios]:
        yield Notice(
            "scenarios",
            f"The episodes replay as few as {counted(min(scenarios), 'scenario')}. Intervals and verdicts allow for "
            "the luck of those, taken as independent draws, so they speak of other data of the same kind.",
        )
    if untrained:
        yield Notice(
            "seeds-of-fixed-policies",
            f"For a policy that was not trained ({listed(untrained)}), a seed is one seed's set of episodes.",
        )
    if comparisons.p_value.notna().any():
        yield Notice(
            "differences",
            "A difference is the row's figure minus its baseline's. Equal seeds met the same episodes, and are "
            f"compared in pairs. Holm's correction for {counted(len(comparisons), 'comparison')} "
            "widens the intervals, and holds the chance of any false verdict to 5%, if every kind of seed occurred.",
        )
    if comparisons.test.str.contains("rank").any():
        yield Notice(
            "ranks",
            "Ranks are compared where seeds diverged, which rank worst, or where the seeds do not vary. "
            "The difference is then a median over seeds.",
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
        yield f"Every figure is of {measures.signal}, summed over an episode."
    yield "Each figure is over the seeds that did not diverge, with its 95% interval over seeds."
    yield "IQM is the mean without the best and the worst quarter of the seeds."
    yield f"CVaR is the mean of the worst {percent} of a seed's episodes."
    if measures.risk_eta is not None:
        yield f"The entropic risk is taken at η = {number(measures.risk_eta)} in every row."
    if "var" in measures.names:
        yield f"VaR is the value at the edge of that worst {percent}."
    if "evar" in measures.names:
        yield "EVaR is the entropic value at risk of that share, which is never milder than the CVaR."
    if "chance" in measures.names:
        yield f"The last column is the {metric_name('chance', measures)}."


def few_scenarios(cells: Sequence[Cell]) -> Iterator[Notice]:
    """What † stands for in the rows of tasks that name their scenarios."""
    for lacking, cure in (("scenarios", "Evaluate on more data."), ("episodes", "Raise --episodes.")):
        figures = [
            f"the {METRIC_NAMES[metric]} of {policy_name(cell.variant, cell.eta)}"
            for cell in cells
            for metric in cell.measures.names
            if cell.scenarios and cell.lacking == lacking and cell.rests_on_few(metric)
        ]
        if figures:
            fact = (
                f"† Too few {lacking} lie behind {listed(list(dict.fromkeys(figures)), 3, '; ')}. "
                "Such an interval is unreliable, and a verdict may be withheld."
            )
            yield Notice(f"few-{lacking}", fact, cure)


def unnamed_scenarios(tasks: Iterable[str]) -> list[Notice]:
    """A notice for each of these tasks, which replay data without naming their scenarios."""
    return [
        Notice(
            "unnamed-scenarios",
            f"{task} reads a data file, and its episodes repeat. If it replays that data, an interval or bound "
            "holds for this file alone, and is too narrow for other data.",
            'Have its step return info["scenario"], which names the piece of data that the episode replays.',
        )
        for task in dict.fromkeys(tasks)
    ]
