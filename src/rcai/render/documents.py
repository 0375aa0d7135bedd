"""Tables of text, and their Markdown and LaTeX. Users' words are escaped, so they stay words."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from rcai.store.episodes import Way


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def amount(value: float, like: float | None = None, sign: str = "") -> str:
    """Four significant digits of `like`, which is the value itself by default."""
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else "+∞" if value > 0 else "-∞"
    size = abs(value if like is None or not math.isfinite(like) else like)
    if size >= 1e7 or 0 < size < 1e-4:
        return f"{value:{sign}.3e}"
    return f"{value:{sign}.{max(0, 3 - math.floor(math.log10(size or 1)))}f}"


def estimate(centre: float, high: float) -> str:
    return amount(centre) if math.isnan(high) else f"{amount(centre)} ± {amount(high - centre, centre)}"


def markdown(title: str, tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    def text(words: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", words)

    lines = [f"# {title}", ""]
    for table in tables:
        rows = [[text(cell) for cell in row] for row in (table.header, *table.rows)]
        rows.insert(1, ["---"] * len(table.header))
        lines += [f"## {text(table.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join([*lines, "## Notes", "", *(f"- {text(note)}" for note in notes), ""])


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"η": r"$\eta$", "δ": r"$\delta$", "ε": r"$\varepsilon$", "±": r"$\pm$", "∞": r"$\infty$"}
    | {"†": r"$\dagger$", "−": "$-$", "×": r"$\times$"}
)


def latex(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    def text(words: str) -> str:
        return re.sub(r"(?<![\w-])-(?=[\d∞])", "−", words).translate(_LATEX)

    lines = [r"% For \input, with \usepackage{booktabs,longtable}."]
    for table in tables:
        header, *rows = (" & ".join(map(text, row)) + r" \\" for row in (table.header, *table.rows))
        lines += [
            rf"{{\footnotesize\begin{{longtable}}{{l{'r' * (len(table.header) - 1)}}}",
            rf"\caption{{{text(table.title)}}} \\",
            *(r"\toprule", header, r"\midrule\endhead", *rows, r"\bottomrule", r"\end{longtable}}", ""),
        ]
    return "\n".join([*lines, r"\begin{itemize}", *(rf"\item {text(note)}" for note in notes), r"\end{itemize}", ""])


def heading(what: str, variant: str, eval_seed: int, deterministic: bool) -> str:
    return f"{what} {variant} ({Way(eval_seed, deterministic)})"
