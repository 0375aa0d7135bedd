"""A tabular problem from a CSV file with a row per transition."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rcai.errors import InputError, unknown
from rcai.exact.outcomes import Outcomes
from rcai.solving.spreadsheet import Sheet, read_sheet

Label = int | str

MAX_OUTCOMES = 20_000_000
_ROUNDING = 1e-5
_HEADINGS = {
    "state": ("s", "from", "from state", "state from", "current state", "idstatefrom"),
    "action": ("a", "idaction"),
    "next state": ("s'", "next", "to", "to state", "state to", "new state", "idstateto"),
    "probability": ("p", "prob", "transition probability"),
    "cost": ("c", "costs"),
    "reward": ("r", "rewards"),
    "done": ("terminal", "terminated", "is terminal"),
}
_REQUIRED = ("state", "action", "next state", "probability")
_DITTO_MARKS = frozenset(('"', "''", "“", "”", "„", "〃"))
_TRUTHS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y", "x"), True)
_TRUTHS |= dict.fromkeys(("0", "0.0", "false", "f", "no", "n", ""), False)


@dataclass(frozen=True)
class TransitionTable:
    outcomes: Outcomes
    """It has one state more than `states`: the end, which costs nothing."""
    states: list[Label]
    """Those with actions, and then the terminal ones."""
    acting: int
    """How many of `states` have actions."""
    actions: list[Label]
    notes: list[str]
    signals: dict[str, np.ndarray]
    """Those that were asked for, each laid out as the costs are."""


def read_transitions(path: Path, terminal: Sequence[Label], signals: Sequence[str] = ()) -> TransitionTable:
    """An episode ends on reaching a `terminal` state, or after a row that is marked done."""
    # A signal info.KEY may also be headed just KEY, unless that has another meaning.
    sheet = read_sheet(path, {name: (name.removeprefix("info."),) for name in signals} | _HEADINGS, _REQUIRED)
    for name in set(signals) - sheet.columns.keys():
        others = f" Its other columns are {', '.join(sheet.ignored)}." if sheet.ignored else ""
        raise InputError(f"{path} has no column headed {name}.{others}")
    _check_filled(sheet)
    probabilities, costs, *amounts = _numbers(sheet, signals)
    done = _done(sheet)
    label_of = _labels([*sheet.columns["state"], *sheet.columns["next state"]])
    origins, targets = ([label_of[text] for text in sheet.columns[name]] for name in ("state", "next state"))
    action_of = _labels(sheet.columns["action"])
    actions = _ordered(list(action_of.values()))

    every = _ordered([*origins, *targets])
    ends = {find_state(given, every, "terminal state") for given in terminal}
    listed = set(origins)
    for row, target in enumerate(targets):
        if target not in listed and target not in ends and not done[row] and probabilities[row] > 0:
            raise sheet.fault(
                row,
                f"the next state '{target}' has no rows of its own. "
                "Check its spelling; or if episodes end there, name it with --terminal.",
            )
    acting = [state for state in every if state in listed and state not in ends]
    if not acting:
        raise InputError(f"Every state of {path} is terminal. Name only those where an episode ends.")
    states = acting + [state for state in every if state not in listed or state in ends]

    rows_of: dict[tuple[Label, Label], list[int]] = {}
    for row, (origin, written) in enumerate(zip(origins, sheet.columns["action"], strict=True)):
        if origin not in ends:
            rows_of.setdefault((origin, action_of[written]), []).append(row)
    shape = (len(states) + 1, len(actions), max(map(len, rows_of.values())))
    if math.prod(shape) > MAX_OUTCOMES:
        raise InputError(f"{path} is too large: states × actions × most rows of one action is over {MAX_OUTCOMES:,}.")

    # An action without rows is forbidden. A terminal state has one action, which leads to the end for free.
    end = len(states)
    successors, p, c = np.full(shape, end), np.zeros(shape), np.zeros(shape)
    extra = np.zeros((len(signals), *shape))
    p[..., 0], c[..., 0] = 1.0, np.inf
    c[len(acting) :, 0, 0] = 0.0
    state_index = {state: i for i, state in enumerate(states)}
    action_index = {action: i for i, action in enumerate(actions)}
    for (state, action), rows in rows_of.items():
        total = probabilities[rows].sum()
        if abs(total - 1) > _ROUNDING:
            raise sheet.fault(
                rows[0],
                f"the probabilities of state '{state}' and action '{action}' sum to {total:.8g}, not 1. "
                "Look for a missing or repeated row, and write thirds as 1/3.",
            )
        place = state_index[state], action_index[action], slice(len(rows))
        successors[place] = [end if done[row] else state_index[targets[row]] for row in rows]
        p[place] = probabilities[rows] / total
        c[place] = costs[rows]
        for own, values in zip(extra, amounts, strict=True):
            own[place] = values[rows]

    outcomes = Outcomes(successors, p[None], c[None])
    if stuck := outcomes.stuck():
        raise InputError(f"{path}: every action of state '{states[stuck[1]]}' can cost inf. Allow at least one.")
    named = {name: own[None] for name, own in zip(signals, extra, strict=True)}
    return TransitionTable(outcomes, states, len(acting), actions, _notes(sheet, states), named)


def find_state(given: Label, states: Sequence[Label], role: str) -> Label:
    """The state that a user means by `given`, which may be a number typed as text."""
    by_text = {str(state): state for state in states}
    if str(given) in by_text:
        return by_text[str(given)]
    if len(states) > 20:
        raise InputError(f"Unknown {role} '{given}'. Spell it as the file does.")
    raise unknown(role, str(given), by_text)


def _check_filled(sheet: Sheet) -> None:
    if ("cost" in sheet.columns) == ("reward" in sheet.columns):
        raise InputError(f"{sheet.path} must have a column headed cost or one headed reward, and not both.")
    for name, cells in sheet.columns.items():
        if name != "done" and "" in cells:
            raise sheet.fault(
                cells.index(""), f"the {name} is empty. Fill it in, or delete a row that is no transition."
            )
        for mark in _DITTO_MARKS.intersection(cells):
            raise sheet.fault(cells.index(mark), f"the {name} is a ditto mark. Write it out.")


def _numbers(sheet: Sheet, signals: Sequence[str]) -> list[np.ndarray]:
    """Each row's probability, cost and signals."""
    name, sign = ("cost", 1) if "cost" in sheet.columns else ("reward", -1)
    probabilities, amounts, *extra = map(np.array, sheet.numbers(["probability", name, *signals]))
    for signal, row in np.argwhere(~np.isfinite(np.reshape(extra, (len(signals), len(amounts))))):
        raise sheet.fault(int(row), f"{signals[signal]} must be finite.")
    for row in np.flatnonzero((probabilities < 0) | (probabilities > 1 + _ROUNDING)):
        text = sheet.columns["probability"][row]
        raise sheet.fault(int(row), f"the probability '{text}' is not between 0 and 1. A percentage needs its % sign.")
    for row in np.flatnonzero(sign * amounts == -np.inf):
        raise sheet.fault(int(row), f"the {name} is an infinite gain. To forbid an action, leave its rows out.")
    return [probabilities, sign * amounts + 0.0, *extra]


def _done(sheet: Sheet) -> list[bool]:
    cells = sheet.columns.get("done", [""] * len(sheet.lines))
    for row, text in enumerate(cells):
        if text.lower() not in _TRUTHS:
            raise sheet.fault(row, f"done is '{text}'. Write true or false, or 1 or 0.")
    return [_TRUTHS[text.lower()] for text in cells]


def _labels(texts: Sequence[str]) -> dict[str, Label]:
    """Whole numbers if all are, so that 3 and 3.0 are one label; and else the text."""
    whole = {text: re.fullmatch(r"(0|[-−]?[1-9]\d{0,17})([.,]0{1,2})?", text) for text in dict.fromkeys(texts)}
    if all(whole.values()):
        return {text: int(found[1].replace("−", "-")) for text, found in whole.items() if found}
    return {text: text for text in whole}


def _ordered(labels: Sequence[Label]) -> list[Label]:
    """Each label once: numbers in order, and text as it first appears."""
    distinct = list(dict.fromkeys(labels))
    return sorted(distinct) if isinstance(distinct[0], int) else distinct


def _notes(sheet: Sheet, states: Sequence[Label]) -> list[str]:
    notes = []
    if "reward" in sheet.columns:
        notes.append("Rewards were negated: the values are costs, and lower is better.")
    if sheet.ignored:
        notes.append(f"These columns were not used: {', '.join(sheet.ignored)}.")
    spellings: dict[str, Label] = {}
    for state in states:
        first = spellings.setdefault(unicodedata.normalize("NFKC", str(state)).casefold().strip("#. "), state)
        if first != state:
            return [*notes, f"'{first}' and '{state}' were read as two states. If they are one, spell them alike."]
    return notes
