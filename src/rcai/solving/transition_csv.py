"""Read a tabular problem from a CSV file that has one row for each transition."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rcai.errors import InputError
from rcai.exact.outcomes import Outcomes
from rcai.notices import Notice
from rcai.solving.problems import Label, Options, TabularProblem, find_state
from rcai.spreadsheet import Sheet, read_sheet

MAX_OUTCOMES = 20_000_000
_ROUNDING = 1e-5
"""The probabilities of one state and action must sum to 1 within this tolerance."""
_HEADINGS = {
    "state": ("s", "from", "from state", "state from", "current state", "idstatefrom"),
    "action": ("a", "idaction"),
    "next state": ("s'", "next", "to", "to state", "state to", "new state", "idstateto"),
    "probability": ("p", "prob", "transition probability"),
    "cost": ("c", "costs"),
    "reward": ("r", "rewards"),
    "done": ("terminal", "terminated", "is terminal"),
}
"""Each column's name, and the other headings that it may have."""
_REQUIRED = ("state", "action", "next state", "probability")
_DITTO_MARKS = frozenset(('"', "''", "“", "”", "„", "〃"))
_TRUTH_VALUES = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y", "x"), True)
_TRUTH_VALUES |= dict.fromkeys(("0", "0.0", "false", "f", "no", "n", ""), False)


def read_transitions(path: Path, options: Options, terminal: Sequence[Label], signals: Sequence[str]) -> TabularProblem:
    """Read and check the file, with the columns of any `signals` that limits name.

    An episode ends when it reaches one of the `terminal` states, or after a row that is marked as done.
    """
    # A signal info.KEY may also be headed just KEY, unless that has another meaning.
    sheet = read_sheet(path, {name: (name.removeprefix("info."),) for name in signals} | _HEADINGS, _REQUIRED)
    for name in set(signals) - sheet.columns.keys():
        others = f" Its other columns are {', '.join(sheet.ignored)}." if sheet.ignored else ""
        raise InputError(f"{path} has no column headed {name}, which a limit names.{others}")
    _check_filled(sheet)
    probabilities, costs, *amounts = _numbers(sheet, signals)
    done = _done(sheet)
    label_of = _labels([*sheet.columns["state"], *sheet.columns["next state"]])
    origins, targets = ([label_of[text] for text in sheet.columns[name]] for name in ("state", "next state"))
    action_of = _labels(sheet.columns["action"])
    actions = _ordered(list(action_of.values()))

    all_states = _ordered([*origins, *targets])
    terminal_states = {find_state(given, all_states, "terminal state") for given in terminal}
    with_rows = set(origins)
    for row, target in enumerate(targets):
        if target not in with_rows and target not in terminal_states and not done[row] and probabilities[row] > 0:
            raise sheet.fault(
                row,
                f"the next state '{target}' has no rows of its own. "
                "Check its spelling; or if episodes end there, name it with --terminal.",
            )
    non_terminal = [state for state in all_states if state in with_rows and state not in terminal_states]
    if not non_terminal:
        raise InputError(f"Every state of {path} is terminal. Name only those where an episode ends.")
    states = non_terminal + [state for state in all_states if state not in with_rows or state in terminal_states]

    rows_of: dict[tuple[Label, Label], list[int]] = {}
    for row, (origin, written) in enumerate(zip(origins, sheet.columns["action"], strict=True)):
        if origin not in terminal_states:
            rows_of.setdefault((origin, action_of[written]), []).append(row)
    shape = (len(states) + 1, len(actions), max(map(len, rows_of.values())))
    if math.prod(shape) > MAX_OUTCOMES:
        raise InputError(
            f"{path} is too large to solve. Its states, times its actions, times the most rows of any one state and "
            f"action, come to more than {MAX_OUTCOMES:,}. Merge states, or drop unlikely outcomes."
        )

    # One more state stands for the end. An action without rows is forbidden, and a terminal state ends for free.
    end = len(states)
    successors, p, c = np.full(shape, end), np.zeros(shape), np.zeros(shape)
    signal_arrays = np.zeros((len(signals), *shape))
    p[..., 0], c[..., 0] = 1.0, np.inf
    c[len(non_terminal) :, 0, 0] = 0.0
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
        for signal_array, column in zip(signal_arrays, amounts, strict=True):
            signal_array[place] = column[rows]

    outcomes = Outcomes(successors, p[None], c[None])
    if dead_end := outcomes.dead_end():
        raise InputError(f"{path}: every action of state '{states[dead_end[1]]}' can cost inf. Allow at least one.")
    named = {name: array[None] for name, array in zip(signals, signal_arrays, strict=True)}
    return TabularProblem(outcomes, None, options, states, len(non_terminal), actions, _notices(sheet, states), named)


def _check_filled(sheet: Sheet) -> None:
    """Refuse a sheet with an empty cell or a ditto mark, or without exactly one column of costs or rewards."""
    if ("cost" in sheet.columns) == ("reward" in sheet.columns):
        raise InputError(f"{sheet.path} must have a column headed cost or one headed reward, and not both.")
    for name, cells in sheet.columns.items():
        if name != "done" and "" in cells:
            raise sheet.fault(
                cells.index(""), f"the {name} is empty. Fill it in, or delete the row if it is not a transition."
            )
        for mark in _DITTO_MARKS.intersection(cells):
            raise sheet.fault(cells.index(mark), f"the {name} is a ditto mark. Write it out.")


def _numbers(sheet: Sheet, signals: Sequence[str]) -> list[np.ndarray]:
    """Return the column of probabilities, the column of costs, and then the column of each signal."""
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
    """Return whether the episode ends after each row."""
    cells = sheet.columns.get("done", [""] * len(sheet.lines))
    for row, text in enumerate(cells):
        if text.lower() not in _TRUTH_VALUES:
            raise sheet.fault(row, f"done is '{text}'. Write true or false, or 1 or 0.")
    return [_TRUTH_VALUES[text.lower()] for text in cells]


def _labels(texts: Sequence[str]) -> dict[str, Label]:
    """Return the label of each text. If all are whole numbers the labels are integers, so 3 and 3.0 are one label."""
    whole = {text: re.fullmatch(r"(0|[-−]?[1-9]\d{0,17})([.,]0{1,2})?", text) for text in dict.fromkeys(texts)}
    if all(whole.values()):
        return {text: int(found[1].replace("−", "-")) for text, found in whole.items() if found}
    return {text: text for text in whole}


def _ordered(labels: Sequence[Label]) -> list[Label]:
    """Return each label once. Numbers are sorted, and text keeps the order in which it first appears."""
    distinct = list(dict.fromkeys(labels))
    return sorted(distinct) if isinstance(distinct[0], int) else distinct


def _notices(sheet: Sheet, states: Sequence[Label]) -> list[Notice]:
    """Say where the file was read in a way that its author may not have meant."""
    notices = []
    if "reward" in sheet.columns:
        notices.append(Notice("negated-rewards", "Rewards were negated: the values are costs, and lower is better."))
    if sheet.ignored:
        notices.append(Notice("unused-columns", f"These columns were not used: {', '.join(sheet.ignored)}."))
    spellings: dict[str, Label] = {}
    for state in states:
        first = spellings.setdefault(unicodedata.normalize("NFKC", str(state)).casefold().strip("#. "), state)
        if first != state:
            fact = f"'{first}' and '{state}' were read as two states."
            notices.append(Notice("similar-states", fact, "If they are one state, spell them alike."))
            break
    return notices
