"""The report's sentences on signals, on the further metrics, and on tasks that replay data."""

from collections.abc import Iterable, Sequence

from rcai.analysis.metrics import Measures
from rcai.analysis.names import policy_name
from rcai.analysis.summary import FEW_IN, Cell, number
from rcai.limits import COST
from rcai.progress import counted
from rcai.render.documents import METRIC_NAMES, Note, listed


def method(measures: Measures, cells: Sequence[Cell]) -> list[Note]:
    percent = f"{100 * measures.tail:g}%"
    meanings = {
        "var": f"VaR is the least value that at most {percent} of a seed's episodes pass.",
        "evar": f"EVaR is the entropic value at risk of the worst {percent}, which is never below the CVaR.",
        "chance": f"The chance is the share of episodes above {number(measures.threshold or 0)}.",
    }
    sentences = [meanings[name] for name in measures.names if name in meanings]
    if measures.signal != COST:
        sentences.insert(0, f"Every figure is of {measures.signal}, summed over an episode, and not of the cost.")
    if scenarios := [cell.scenarios for cell in cells if cell.scenarios]:
        sentences.append(
            f"The episodes replay as few as {counted(min(scenarios), 'scenario')}. Intervals and verdicts allow for "
            "the luck of those, taken as independent draws, so they speak of other data of the same kind."
        )
    return [Note(" ".join(sentences))] if sentences else []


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
