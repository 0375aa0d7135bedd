"""A report as HTML, Markdown and LaTeX. The layout of each is a Jinja template in templates/.

Every value that a template writes loses the folders of its absolute paths, and is escaped for that language.
"""

import functools
import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rcai import __version__
from rcai.notices import Notice
from rcai.reporting.text.overview import Overview
from rcai.reporting.text.tables import WORD_COLUMNS, TextTable

MAX_FIGURES = 8
"""The most figures in a section of the page."""
_ROWS_PER_FLOAT = 36
_FOLDERS = re.compile(r"""(?:^|(?<=[\s"'`=(\[])|(?<=gym:))(?:/|[A-Za-z]:\\)(?:[^\s/\\"']+[/\\]+)+""")
"""The folders of an absolute path in a sentence or a command."""
_LATEX_DELIMITERS: dict[str, Any] = {
    "block_start_string": "<%",
    "block_end_string": "%>",
    "variable_start_string": "<<",
    "variable_end_string": ">>",
    "comment_start_string": "<#",
    "comment_end_string": "#>",
}
_GREEK = {
    letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + "$"
    for letter in "αβγδζηθικλμνξπρστυφχψω"
}
_SYMBOLS = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$", "∞": r"$\infty$", "†": r"$\dagger$", "−": "$-$", "×": r"$\times$", "–": "--", "’": "'"}
    | {"ε": r"$\varepsilon$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "€": r"\texteuro{}", "£": r"\pounds{}"}
    | _GREEK
)
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"


class Picture(NamedTuple):
    """A figure as the page holds it."""

    title: str
    caption: str
    svg: str
    """The image, in base 64. As an image it can run nothing, whatever the names in it."""
    inches: float


class Page(NamedTuple):
    """All that the documents show."""

    tasks: list[str]
    conclusion: list[str]
    next: tuple[str, str]
    """A reason, and a command."""
    overviews: list[Overview]
    findings: list[str]
    """The verdicts that the conclusion has no room for, and the answers of earlier searches."""
    certificates: list[str]
    worst: list[TextTable]
    tables: list[TextTable]
    settings: list[TextTable]
    doubts: list[Notice]
    """The warnings that stay in sight."""
    notes: list[Notice]
    """The other warnings."""
    method: list[Notice]
    """How to read the tables."""
    commands: list[str]
    pictures: dict[str, list[Picture]]
    """By their section: "worst", "figures" or "episodes"."""


class PathShortener:
    """Shortens every absolute path in a text to its last part: /home/ann/task.py becomes task.py.

    A path with spaces can be told from its sentence only if it is known. So `sources` are the settings and
    arguments from which the text's paths come, at any depth of dictionaries and lists.
    """

    def __init__(self, *sources: Any) -> None:
        paths = [Path(text.removeprefix("gym:")) for text in _texts(sources)]
        folders = {f"{path.parent}{os.sep}" for path in paths if path.is_absolute() and len(path.parts) > 2}
        self._folders = sorted(folders, key=len, reverse=True)

    def __call__(self, value: Any) -> Any:
        """A text, a notice or a list of those, with its paths shortened."""
        if isinstance(value, list):
            return [self(each) for each in value]
        if isinstance(value, Notice):
            return Notice(value.kind, self(value.fact), self(value.cure), self(value.subject))
        for folder in self._folders:
            value = re.sub(rf"(?<![\w./]){re.escape(folder)}", "", value)
        return _FOLDERS.sub("", value)


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, Mapping):
            yield from _texts(value.values())
        elif isinstance(value, list | tuple):
            yield from _texts(value)
        elif isinstance(value, str | Path):
            yield str(value)


def render(page: Page, shorten: PathShortener) -> dict[str, bytes]:
    """The three documents, by the names of their files."""
    values = page._asdict() | {"floats": _floats(page, shorten), "shorten": shorten, "version": __version__}
    values |= {"word_columns": WORD_COLUMNS, "max_figures": MAX_FIGURES}
    return {f"report.{kind}": _template(kind).render(values).encode() for kind in ("md", "tex", "html")}


@functools.cache
def _template(kind: str) -> Any:
    import jinja2  # `plot` imports this file too, and need not wait for that

    escape: Callable[[str], str] = {"md": _as_markdown, "tex": _as_latex}.get(kind, str)

    @jinja2.pass_context
    def finalize(context: Any, value: Any) -> Any:
        return value if hasattr(value, "__html__") else escape(context["shorten"](str(value)))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rcai.reporting.text"),
        autoescape=kind == "html",
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **(_LATEX_DELIMITERS if kind == "tex" else {}),
    )
    return environment.get_template(f"report.{kind}.jinja")


def _as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", text)


def _as_latex(text: str) -> str:
    with_minus = re.sub(r"(?<![\w-])-(?=[\d∞])", "−", text)
    pieces = re.split(r"(?<=-)(?=-)", with_minus)  # two hyphens would join into a dash
    return "{}".join("".join(map(_latex_character, piece)) for piece in pieces)


def _latex_character(character: str) -> str:
    """What pdfLaTeX can set without further packages; any other character by its number."""
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    accented = ord(character) < 0x180 and unicodedata.normalize("NFD", character)[-1] in _ACCENTS
    if character.isascii() or accented or character in "ßæÆøØłŁ":
        return character
    return f"(U+{ord(character):04X})"


def _floats(page: Page, shorten: PathShortener) -> Iterator[tuple[TextTable, str, Overview | None, int]]:
    """The tables in pieces that fit a page, each with a label, any overview that it is of, and its first row."""
    uses: Counter[str] = Counter()
    tables = [each.table() for each in page.overviews] + page.worst + page.tables
    for table, overview in itertools.zip_longest(tables, page.overviews):
        name = "-".join(re.findall(r"[a-z0-9]+", shorten(table.title).rsplit(" (", 1)[0].replace("η", "eta").lower()))
        name = "policies" if overview else name
        size = _ROWS_PER_FLOAT // 3 if overview else _ROWS_PER_FLOAT  # its rows have several lines
        for first in range(0, len(table.rows), size):
            uses[name] += 1
            title = table.title + (", continued" if first else "")
            piece = TextTable(title, table.header, table.rows[first : first + size])
            yield piece, f"tab:{name}" + (f":{uses[name]}" if uses[name] > 1 else ""), overview, first
