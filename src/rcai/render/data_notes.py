"""The report's sentences on its method, and its warnings about tasks that replay data."""

from collections.abc import Iterable, Sequence

import pandas as pd

from rcai.analysis.metrics import Measures
from rcai.analysis.names import policy_name
from rcai.analysis.summary import FEW_IN, Cell, number
from rcai.limits import COST
from rcai.progress import counted
from rcai.render.documents import METRIC_NAMES, Note, listed, metric_name


def method(cells: Sequence[Cell], comparisons: pd.DataFrame, untrained: Sequence[str]) -> list[Note]:
    measures = cells[0].measures
    notes = [_meanings(measures)]
    if scenarios := [cell.scenarios for cell in cells if cell.scenarios]:
        notes.append(
            f"The episodes replay as few as {counted(min(scenarios), 'scenario')}. Intervals and verdicts allow for "
            "the luck of those, taken as independent draws, so they speak of other data of the same kind."
        )
    if untrained:
        notes.append(f"For a policy that was not trained ({listed(untrained)}), a seed is one seed's set of episodes.")
    if len(comparisons):
        notes.append(
            "A difference is the row's figure minus its baseline's. Equal seeds met the same episodes, and are "
            f"compared in pairs. Holm's correction for {counted(len(comparisons), 'comparison')} "
            "widens the intervals, and holds the chance of any false verdict to 5%, if every kind of seed occurred."
        )
    if comparisons.test.str.contains("rank").any():
        notes.append(
            "Ranks are compared where seeds diverged, which rank worst, or where the seeds do not vary. "
            "The difference is then a median over seeds."
        )
    return [Note(note) for note in notes]


def _meanings(measures: Measures) -> str:
    percent = f"{100 * measures.tail:g}%"
    further = {
        "var": f"VaR is the value at the edge of that worst {percent}.",
        "evar": "EVaR is the entropic value at risk of that share, which is never milder than the CVaR.",
        "chance": f"The last column is the {metric_name('chance', measures)}.",
    }
    sentences = [
        "Higher is better." if measures.words.rewards else "Lower is better.",
        *[f"Every figure is of {measures.signal}, summed over an episode."] * (measures.signal != COST),
        "Each figure is over the seeds that did not diverge, ± its 95% interval over seeds.",
        f"CVaR is the mean of the worst {percent} of a seed's episodes, and entropic risk "
        f"is taken at η = {number(measures.risk_eta)} in every row.",
    ]
    return " ".join(sentences + [further[name] for name in measures.names if name in further])


def warnings(cells: Sequence[Cell]) -> list[Note]:
    notes = unnamed_scenarios(cell.variant.env for cell in cells if cell.evaluation.repeats)
    few = [
        f"the {METRIC_NAMES[metric]} of {policy_name(cell.variant, cell.eta)}"
        for cell in cells
        for metric in cell.measures.names
        if cell.scenarios and cell.rests_on_few(metric)
    ]
    if few:
        fact = (
            f"† Too few scenarios or episodes carry {listed(list(dict.fromkeys(few)), 3, '; ')}. "
            "Such an interval is unreliable, and a verdict may be withheld."
        )
        notes.append(Note(fact, "Evaluate on more data, with several --episodes for each scenario."))
    if "evar" in cells[0].measures.names and any(cell.is_thin("evar") and not cell.scenarios for cell in cells):
        fact = f"† With fewer than {FEW_IN['evar']} episodes in a seed's tail, an EVaR is too low, and gets no verdict."
        notes.append(Note(fact, "Evaluate more episodes, or raise --tail."))
    return notes


def unnamed_scenarios(tasks: Iterable[str]) -> list[Note]:
    cure = 'Have its step return info["scenario"], the number of the piece of data that the episode replays.'
    return [
        Note(
            f"{task} reads a data file, and its episodes repeat. If it replays that data, an interval or bound "
            "holds for this file alone, and is too narrow for other data.",
            cure,
        )
        for task in dict.fromkeys(tasks)
    ]
