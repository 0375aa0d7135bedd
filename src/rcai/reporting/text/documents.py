"""Numbers, tables and notes as text, and their Markdown. Users' words are escaped, so they stay words."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rcai.limits import COST
from rcai.progress import counted
from rcai.stats.metrics import Measures
from rcai.store.episodes import Way

WORD_COLUMNS = ("variant", "setting", "verdict", "metric", "test", "name", "value", "data", "limit", "outcome")
"""Columns of these names are set to the left, and others to the right."""
METRIC_NAMES = {
    "mean": "mean",
    "cvar": "CVaR",
    "entropic": "entropic risk",
    "var": "VaR",
    "evar": "EVaR",
    "chance": "chance",
}


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def metric_name(metric: str, measures: Measures) -> str:
    """A metric in words, such as "CVaR", "mean of info.cost" or "chance of cost > 500"."""
    if metric == "chance":
        threshold = measures.words.with_unit(f"{measures.words.shown(measures.threshold or 0):.12g}")
        return f"chance of {measures.noun} {'<' if measures.words.rewards else '>'} {threshold}"
    if measures.noun == COST:
        return METRIC_NAMES[metric]
    return f"mean {measures.noun}" if metric == "mean" else f"{METRIC_NAMES[metric]} of {measures.noun}"


def quantity(measures: Measures) -> str:
    """What a title or a caption begins with."""
    return measures.noun.capitalize() if measures.signal == COST else measures.signal


def heading(what: str, variant: str, way: Way, episodes: int | None = None) -> str:
    count = "" if episodes is None else f"{counted(episodes, 'episode')} a seed, "
    return f"{what} {variant} ({count}{way})"


def markdown(title: str, conclusion: Sequence[str], tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    """The text of report.md."""

    def text(words: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", words)

    lines = [f"# {title}", ""]
    for sentence in conclusion:
        lines += [text(sentence), ""]
    for table in tables:
        rows = [[text(cell) for cell in row] for row in (table.header, *table.rows)]
        rows.insert(1, ["---"] * len(table.header))
        lines += [f"## {text(table.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join([*lines, "## Notes", "", *(f"- {text(note)}" for note in notes), ""])
