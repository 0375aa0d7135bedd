"""Read results that were computed elsewhere: a CSV file with a cost or a reward for each scenario of a task."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from rcai.errors import InputError
from rcai.spreadsheet import Sheet, number_in, read_sheet
from rcai.usercode.telling import some_of

_HEADINGS = {"scenario": ("scenarios", "info_scenario"), "cost": ("costs",), "reward": ("rewards",)}
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|avg|median|min|max|std|all)\b.*", re.IGNORECASE)
_SCALED = re.compile(r"\b(k|m|bn|[km](usd|eur))\b|000|thousand|million", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+(?=\d)")
_EXCEL_EPOCH = pd.Timestamp("1899-12-30")

Reading = Callable[[str], Hashable]
"""One way to read a scenario's name. It gives None for a name that cannot be read so."""


def read_results(path: Path, scenarios: Sequence[int | str]) -> np.ndarray:
    """The cost of each of a task's `scenarios`. The file must have just one row for each."""
    sheet = read_sheet(path, _HEADINGS, ("scenario", "cost or reward"))
    names = [str(each) for each in scenarios]
    amounts = [name for name in ("cost", "reward") if name in sheet.columns]
    for heading in filter(_SCALED.search, (sheet.headings[name] for name in amounts)):
        raise InputError(
            f"{path} has the heading '{heading}', and rcai converts no units. "
            "Give the numbers in the task's own units, and leave the scale out of the heading."
        )
    labels = sheet.columns["scenario"]
    places = _places(sheet, names)
    last = max((row for row, place in enumerate(places) if place is not None), default=0)

    def is_aside(row: int) -> bool:
        """Whether it is a note without a number, or a row of totals. That may lack a name only at the file's end."""
        is_total = _SUMMARY.fullmatch(labels[row]) if labels[row] else row > last
        return bool(is_total) or not any(sheet.columns[name][row] for name in amounts)

    rows = [row for row, place in enumerate(places) if place is not None or not is_aside(row)]
    sheet, places = sheet.only(rows), [places[row] for row in rows]
    _check_each_once(sheet, places, names)

    costs = np.array(sheet.numbers(amounts)) * [[1 if name == "cost" else -1] for name in amounts] + 0.0
    for row in np.flatnonzero(~np.isfinite(costs).all(0)):
        raise sheet.fault(int(row), f"the {amounts[0]} is infinite. Give a finite number.")
    for row in np.flatnonzero(~np.isclose(costs[0], costs[-1], rtol=1e-6, atol=0)):
        raise sheet.fault(int(row), "the cost is not minus the reward. Keep only the column that is the whole result.")
    return costs[0][np.argsort(np.array(places))]


def _places(sheet: Sheet, names: Sequence[str]) -> list[int | None]:
    """The place in `names` of each row's scenario, by the reading of the whole column that finds the most of them."""
    labels = sheet.columns["scenario"]
    month_first, day_first = (cache(partial(_date, is_day_first=each)) for each in (False, True))
    numbers = [partial(number_in, point=mark) for mark in ".,"]
    kinds: list[list[Reading]] = [[str], [str.casefold], [*numbers], [month_first, day_first]]
    best: list[int | None] = [None] * len(labels)
    for readings in kinds:
        found = [_matched(names, ours, labels, theirs) for ours in readings for theirs in readings]
        most, *others = sorted(found, key=_count, reverse=True)
        if _count(most) == len(names):
            for other in (other for other in others if _count(other) == len(names) and other != most):
                row = next(row for row in range(len(labels)) if most[row] != other[row])
                either = " or ".join(names[place] for place in (most[row], other[row]) if place is not None)
                raise sheet.fault(row, f"'{labels[row]}' could be {either}. Write the scenarios as the task does.")
            return most
        best = max(best, most, key=_count)
    return best


def _matched(names: Sequence[str], ours: Reading, labels: Sequence[str], theirs: Reading) -> list[int | None]:
    places = {key: place for place, key in enumerate(map(ours, names)) if key is not None}
    return [places.get(theirs(label)) for label in labels]


def _count(places: list[int | None]) -> int:
    return len(set(places) - {None})


def _date(text: str, is_day_first: bool) -> pd.Timestamp | None:
    """A date as a spreadsheet may rewrite it. `is_day_first` says how to read one such as 03/01/2017."""
    if re.fullmatch(r"\d{5}", text):
        return _EXCEL_EPOCH + pd.Timedelta(days=int(text))
    if found := _DAY_AND_MONTH.match(text):
        month, day = found.group(2, 1) if is_day_first else found.groups()
        if int(month) > 12:  # pandas would take it for the day
            return None
        text = f"{month}/{day}/{text[found.end() :]}"
    try:
        return pd.Timestamp(text.removeprefix("'")).tz_localize(None) if re.search(r"\d", text) else None
    except (ValueError, OverflowError):
        return None


def _check_each_once(sheet: Sheet, places: Sequence[int | None], names: Sequence[str]) -> None:
    """A mean over other scenarios than a policy's would mislead, and a gap often means that all names are shifted."""
    counts = Counter(places)
    rows = zip(sheet.columns["scenario"], sheet.lines, places, strict=True)
    faults = {
        "Unknown to the task": [f"'{label}' on line {line}" for label, line, place in rows if place is None],
        "Missing": [name for place, name in enumerate(names) if not counts[place]],
        "Repeated": [name for place, name in enumerate(names) if counts[place] > 1],
    }
    if told := [f"{fault}: {some_of(listed)}." for fault, listed in faults.items() if listed]:
        raise InputError(
            f"{sheet.path} must have one row for each of the task's {len(names):,} scenarios. {' '.join(told)} "
            'Name them as info["scenario"] does, and check that --env-arg names the data that the results are of.'
        )
