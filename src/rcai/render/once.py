"""Say warnings of one kind once."""

import re
from collections.abc import Iterable

from rcai.render.documents import listed

_OF_A_POLICY = re.compile(
    r"(?P<who>\S+(?: at (?:η =|tail) \S+)?)(?P<others> \(likewise [^:]*\))?: (?P<what>.*)", re.DOTALL
)
_PARTICULARS = re.compile(r"(seed \d+|\d+ of \d+ seeds)( \([^)]*\))?( is| are)?|[-+]?\d[\d,.]*(e[-+]?\d+)?")
_MOST_NAMED = 8


def said_once(warnings: Iterable[str]) -> list[str]:
    """Warnings that differ only in their policy, seeds and figures become the first, which also names the others."""
    kinds: dict[str, list[str]] = {}
    for warning in dict.fromkeys(warnings):
        found = _OF_A_POLICY.fullmatch(warning)
        kinds.setdefault(_PARTICULARS.sub("#", found["what"]) if found else warning, []).append(warning)
    return [_joined(group) for group in kinds.values()]


def _joined(group: list[str]) -> str:
    parts = [found for found in map(_OF_A_POLICY.fullmatch, group) if found]
    if len(parts) < 2:
        return group[0]
    first = parts[0]
    if first["others"]:  # it was joined before, as when a study adds its own warnings to its report's
        return group[0]
    own, *others = dict.fromkeys(map(_policy, parts))
    if not others:
        return " ".join([group[0], *(each["what"] for each in parts[1:])])
    others = [other.removeprefix(f"{own.partition(' at ')[0]} ") for other in others]
    return f"{first['who']} (likewise {listed(others, _MOST_NAMED, '; ')}): {first['what']}"


def _policy(warning: re.Match[str]) -> str:
    """Some warnings give the η after the colon."""
    eta = re.match(r"η = \S+", warning["what"])
    return f"{warning['who']} at {eta[0]}" if eta else warning["who"]
