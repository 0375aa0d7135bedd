"""The report's tables for a paper of one column or two."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from rcai.notices import Notice
from rcai.reporting.text.documents import WORD_COLUMNS, TextTable

_ROWS_PER_FLOAT = 36
_FLOATS_AT_ONCE = 12  # LaTeX holds only so many that it has not yet placed
_PREAMBLE = r"""% For \input, with \usepackage{booktabs,graphicx}.
% \rcaifit shrinks a table that is wider than the page.
\providecommand{\rcaifit}[1]{\setbox0=\hbox{#1}%
  \ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{#1}\else#1\fi\else#1\fi}
"""

_GREEK = {
    letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + "$"
    for letter in "αβγδζηθικλμνξπρστυφχψω"
}
_SYMBOLS = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$", "∞": r"$\infty$", "†": r"$\dagger$", "−": "$-$", "×": r"$\times$", "–": "--", "’": "'"}
    | {"ε": r"$\varepsilon$"}
    | _GREEK
)
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"


def _character(character: str) -> str:
    """What pdfLaTeX can set without further packages; any other character by its number."""
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    accented = ord(character) < 0x180 and unicodedata.normalize("NFD", character)[-1] in _ACCENTS
    if character.isascii() or accented or character in "ßæÆøØłŁ":
        return character
    return f"(U+{ord(character):04X})"


def _text(words: str) -> str:
    with_minus = re.sub(r"(?<![\w-])-(?=[\d∞])", "−", words)
    pieces = re.split(r"(?<=-)(?=-)", with_minus)  # two hyphens would join into a dash
    return "{}".join("".join(map(_character, piece)) for piece in pieces)


def document(tables: Sequence[TextTable], notes: Sequence[Notice]) -> str:
    """The tables, and then the notices without their cures, which a paper's reader has no use for."""
    floats = []
    for i, (table, label) in enumerate(_labelled(tables), 1):
        floats.append(_float(table, label))
        if i % _FLOATS_AT_ONCE == 0:
            floats.append("\\clearpage\n")
    items = [rf"\item {_text(note.finding)}" for note in notes]
    return "\n".join([_PREAMBLE, *floats, r"\begin{itemize}\raggedright", *items, r"\end{itemize}", ""])


def _labelled(tables: Sequence[TextTable]) -> Iterator[tuple[TextTable, str]]:
    """Pieces that fit a page. A label comes from the title without its remark in brackets."""
    uses: Counter[str] = Counter()
    for table in tables:
        name = "-".join(re.findall(r"[a-z0-9]+", table.title.rsplit(" (", 1)[0].replace("η", "eta").lower()))
        for first in range(0, len(table.rows), _ROWS_PER_FLOAT):
            uses[name] += 1
            title = table.title + (", continued" if first else "")
            piece = TextTable(title, table.header, table.rows[first : first + _ROWS_PER_FLOAT])
            yield piece, f"tab:{name}" + (f":{uses[name]}" if uses[name] > 1 else "")


def _float(table: TextTable, label: str) -> str:
    alignment = "".join("l" if name in WORD_COLUMNS else "r" for name in table.header)
    header, *rows = (" & ".join(map(_text, row)) + r" \\" for row in (table.header, *table.rows))
    lines = [
        r"\begin{table*}[tp]",
        r"\centering",
        rf"\caption{{{_text(table.title)}}}",
        rf"\label{{{label}}}",
        r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\rcaifit{{\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join([*lines, ""])
