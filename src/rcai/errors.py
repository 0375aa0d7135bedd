"""The two errors that reach a user as a message, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad usage or input, found before anything was changed. The command exits with 2."""


class RunError(RuntimeError):
    """Work that began could not finish, as on a full disk. The command exits with 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`; it suggests the nearest."""
    by_lowercase = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.55)
    hint = f" Did you mean '{by_lowercase[nearest[0]]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(by_lowercase.values())}.")


def exactly(number: float) -> str:
    """A number for a message: short where that loses nothing, so that a refused value never reads as its bound."""
    short = f"{number:g}"
    return short if float(short) == number else repr(float(number))
