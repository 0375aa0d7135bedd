"""Read columns and numbers from a CSV file, in the forms in which spreadsheets save them.

What has only one reading is accepted, such as a title row or a currency sign. What could be misread is refused, with
its line.
"""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rcai.errors import InputError
from rcai.inputs import read_text

SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 100_000_000
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50
_CURRENCIES = "usd|eur|gbp|aud|cad|chf|jpy|cny|inr|dollars|euros?|[$€£¥₹]"
_PLAIN_SIGNS = str.maketrans(dict.fromkeys("−–‐‑", "-") | dict.fromkeys("$€£¥₹"))
"""A translation that turns every kind of dash into a minus, and drops currency signs."""
_NUMBER_PATTERNS = {
    point: re.compile(rf"[-+]?([1-9]\d{{0,2}}([{group} '’]\d{{3}})+|\d*)([{point}]\d*)?([eE][-+]?\d+)?")
    for point, group in (".,", ",.")
}
"""For each decimal mark, the pattern of a number whose thousands may be separated by the other mark."""


@dataclass(frozen=True)
class Sheet:
    """The cells of a CSV file as text, by column."""

    path: Path
    delimiter: str
    lines: list[int]
    """The line of the file on which each row starts."""
    columns: dict[str, list[str]]
    headings: dict[str, str]
    """The heading of each of those, as it is written."""
    ignored: list[str]
    """The headings of the columns that were not asked for."""

    def fault(self, row: int, problem: str) -> InputError:
        """Return the error for a `problem` in this row. Its message names the file and the line."""
        return InputError(f"{self.path}, line {self.lines[row]}: {problem}")

    def only(self, rows: Sequence[int]) -> "Sheet":
        """Return the sheet with just these rows."""
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, lines=[self.lines[row] for row in rows], columns=columns)

    def numbers(self, names: Sequence[str]) -> list[list[float]]:
        """Return the named columns as numbers. All of them must use the same decimal mark, a point or a comma."""
        cells = [(name, row, text) for name in names for row, text in enumerate(self.columns[name])]
        texts = {text for _, _, text in cells}
        point, comma = ({text: number_in(text, mark) for text in texts} for mark in ".,")
        for name, row, text in cells:
            if point[text] is None and comma[text] is None:
                raise self.fault(row, f"the {name} '{text}' is not a number. Write it as 0.25, -1250 or 1/4.")

        point_fits, comma_fits = None not in point.values(), None not in comma.values()
        if not point_fits and not comma_fits:
            row, text = next((row, text) for _, row, text in cells if point[text] is None)
            other = next(text for _, _, text in cells if comma[text] is None)
            raise self.fault(row, f"'{text}' has a decimal comma, but '{other}' has a point. Use one of them.")
        is_ordinary = self.delimiter == "," and not any("," in text for text in texts)
        if point_fits and comma_fits and point != comma and not is_ordinary:
            row, text = next((row, text) for _, row, text in cells if point[text] != comma[text])
            raise self.fault(
                row,
                f"'{text}' could be {point[text]:g} or {comma[text]:g}. "
                "Leave out thousands separators, or add a fourth decimal.",
            )
        values = point if point_fits else comma
        return [[values[text] or 0.0 for text in self.columns[name]] for name in names]


def number_in(text: str, point: str) -> float | None:
    """Read `text` as a number whose decimal mark is `point`. Return None if it is no such number."""
    if re.fullmatch("[$€£¥₹] ?-|- ?€", text):  # A spreadsheet's accounting format writes zero so.
        return 0.0
    text = text.translate(_PLAIN_SIGNS).strip().removeprefix("'")
    if text.lower().lstrip("+-") in ("inf", "infinity", "∞"):
        return -math.inf if text.startswith("-") else math.inf
    if "/" in text:
        fraction = re.fullmatch(r"(-?\d{1,15}) ?/ ?([1-9]\d{0,14})", text)
        return int(fraction[1]) / int(fraction[2]) if fraction else None
    divisor = 1
    if text.endswith("%"):
        text, divisor = text[:-1].strip(), 100
    if text.startswith("(") and text.endswith(")"):  # Accountants write a negative number in brackets.
        text = "-" + text[1:-1].strip()
    text = re.sub(r"^- ", "-", text)
    if not _NUMBER_PATTERNS[point].fullmatch(text):
        return None
    try:
        return float(re.sub(rf"[^-+\deE{point}]", "", text).replace(",", ".")) / divisor
    except ValueError:
        return None


def read_sheet(path: Path, headings: Mapping[str, Sequence[str]], required: Sequence[str]) -> Sheet:
    """Read the columns that `headings` names, each of which may be headed by any of its listed spellings.

    The header is the first row that has all the `required` columns, of which one may be "this or that".
    Any rows above it are taken for a title.
    """
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 10**6} MB, the limit for a CSV file.")
    text = unicodedata.normalize("NFC", read_text(path, '"CSV UTF-8"'))
    names = {_normalised(spelling): name for name, spellings in headings.items() for spelling in (name, *spellings)}
    try:
        delimiter, header_line, header = _find_header(path, text, names, required)
        _check_quotes(path, text, delimiter, len(required))
        rows = [(line, cells) for line, cells in _rows(text, delimiter) if line > header_line]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}. Check its quotes.") from error

    places: dict[str, int] = {}
    for place, heading in enumerate(header):
        if (name := names.get(_normalised(heading))) and places.setdefault(name, place) != place:
            raise InputError(f"{path} has two columns for the {name}: '{header[places[name]]}' and '{heading}'.")
    width = max(place for place, heading in enumerate(header) if heading) + 1
    shortest = min((len(cells) for _, cells in rows if len(cells) > max(places.values())), default=0)
    lines, columns = [], {name: list[str]() for name in places}
    for line, cells in rows:
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {line}: there are more cells than headings. Quote a cell that holds '{delimiter}'."
            )
        # Rows of unequal lengths were typed by hand, and a comma in a number may then lack its quotes.
        for place in places.values() if delimiter == "," and len(cells) > shortest else ():
            pair = ",".join(cells[place : place + 2])
            if place + 1 not in places.values() and re.fullmatch(r"\W*\d{1,3},\d{3}(\.\d*)?\W*", pair):
                raise InputError(f"{path}, line {line}: '{pair}' may be one number. Leave out thousands separators.")
        if cells[:width] != header[:width]:  # Files that were concatenated repeat their header.
            lines.append(line)
            for name, place in places.items():
                columns[name].append(cells[place] if place < len(cells) else "")
    if not lines:
        raise InputError(f"{path} has no rows below its header.")
    ignored = [heading for heading in header if heading and _normalised(heading) not in names]
    return Sheet(path, delimiter, lines, columns, {name: header[place] for name, place in places.items()}, ignored)


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line on which each row starts, and the row's cells as they are written."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _check_quotes(path: Path, text: str, delimiter: str, width: int) -> None:
    """Refuse a stray quote that has swallowed the next row into one cell.

    A quoted cell may rightly span lines, as a note does. It is refused only if it also holds a number and `width`
    delimiters, as a row would.
    """
    for line, cells in _records(text, delimiter):
        for cell in (cell for cell in cells if "\n" in cell):
            pieces = cell.replace("\n", delimiter).split(delimiter)
            has_number = any(number_in(piece.strip('" '), mark) is not None for piece in pieces for mark in ".,")
            if cell.count(delimiter) >= width and has_number:
                raise InputError(
                    f'{path}, line {line}: a quote (") opens a cell here that takes in the next line. '
                    "Delete the quote, or put the cell on one line."
                )


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return each row's line and cells, leaving out empty rows and comments."""
    rows = []
    for line, row in _records(text, delimiter):
        cells = [" ".join(cell.split()) for cell in row]
        is_comment = cells and cells[0].startswith("# ") and not any(cells[3:])
        if any(cells) and not is_comment:
            rows.append((line, cells))
    return rows


def _find_header(
    path: Path, text: str, names: Mapping[str, str], required: Sequence[str]
) -> tuple[str, int, list[str]]:
    """Find the delimiter that gives a row with the `required` headings. Return it, with that row's line and cells."""
    top = "\n".join(text.split("\n", _MAX_TITLE_LINES)[:_MAX_TITLE_LINES])
    fewest = list(required)
    for delimiter in _DELIMITERS:
        for line, cells in _rows(top, delimiter):
            found = {names.get(_normalised(cell)) for cell in cells}
            missing = [name for name in required if found.isdisjoint(name.split(" or "))]
            if not missing:
                return delimiter, line, cells
            fewest = min(fewest, missing, key=len)
    raise InputError(f"{path} has no column headed {', '.join(fewest)}. Its header must name {', '.join(required)}.")


def _normalised(heading: str) -> str:
    """Return a heading without its case, spacing and units. For example, "Next_State (id)" becomes "nextstate"."""
    primed = re.sub("[’′]", "'", heading.lower())
    return re.sub(rf"\(.*\)|\[.*\]|[ _](in[ _])?({_CURRENCIES})$|[^a-z0-9']", "", primed)
