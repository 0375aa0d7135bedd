"""Which results form a sweep: over a parameter that an evaluation varied, or over a setting of training."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rcai.stats.summary import Cell, by_variant
from rcai.stats.variants import grouped
from rcai.store.folder import Variant

_NOT_DRAWN = ("env_hash", "env_version")


class Slice(NamedTuple):
    """The cells along one or two varied parameters, while the others are held."""

    held: dict[str, float]
    """The values of the parameters that do not vary here."""
    cells: list[Cell]


def slices(cells: Sequence[Cell], free: Sequence[str]) -> list[Slice]:
    """The fullest slice of each variant that varies the parameters `free`."""
    return [found for group in by_variant(cells).values() if (found := fullest(group, free))]


def fullest(cells: Sequence[Cell], free: Sequence[str]) -> Slice | None:
    """The slice over `free` with the most points. Among equals it is the one nearest to the nominal parameters."""
    groups = grouped(cells, lambda cell: tuple(item for item in cell.setting.items() if item[0] not in free))
    candidates = [Slice(dict(held), group) for held, group in groups.items() if _spans(group, free)]
    return min(candidates, key=lambda each: (-_points(each.cells), _departure(each)), default=None)


def _points(cells: Sequence[Cell]) -> int:
    return len({cell.label for cell in cells})


def _spans(cells: Sequence[Cell], free: Sequence[str]) -> bool:
    """Whether the cells make a line over one parameter, or more than a cross over two."""
    sizes = [len({cell.setting[name] for cell in cells}) for name in free]
    cross = sum(sizes) - 1
    return min(sizes) > 1 and (len(free) == 1 or _points(cells) > cross)


def _departure(cut: Slice) -> float:
    nominal = cut.cells[0].variant.parameters
    return sum(abs(value - nominal.get(name, value)) for name, value in cut.held.items())


class Line(NamedTuple):
    """Variants that differ in one setting, and perhaps in others that follow from it."""

    values: dict[str, float | None]
    """Each variant's value. None stands for a default that was not recorded."""
    held: dict[str, Any]
    """The settings that tell this line from the others of its kind."""
    following: list[str]


def swept_lines(variants: Sequence[Variant]) -> dict[str, list[Line]]:
    """For each numeric setting that the trained `variants` of one task vary, their lines."""
    trained = [variant for variant in variants if variant.is_trained]
    settings = {variant.name: _flat(variant) for variant in trained}
    requests = {variant.name: variant.requested for variant in trained}
    names = list(dict.fromkeys(name for each in settings.values() for name in each))
    # Agents of two learning rules never share a line, and the rule's number is no quantity to draw against.
    numeric = [
        name for name in names if name != "rule" and all(_is_number(each.get(name)) for each in settings.values())
    ]

    lines: dict[str, list[Line]] = {}
    for family in _alike(settings, [name for name in names if name not in numeric]):
        swept = {name for variant in family for request in requests[variant] for name in request.get("swept", ())}
        followers: set[str] = set()
        for name in sorted(numeric, key=lambda name: name not in swept):
            if name not in followers:
                for line in _lines(family, name, numeric, swept):
                    lines.setdefault(name, []).append(line)
                    followers.update(line.following)
    return {name: _told_apart(each, name, settings) for name, each in lines.items()}


Settings = dict[str, dict[str, Any]]
"""Each variant's settings, by its name."""


def _flat(variant: Variant) -> dict[str, Any]:
    """The settings, with the parameters that the variant trained at among them."""
    settings = {name: value for name, value in variant.settings.items() if name not in _NOT_DRAWN}
    given = settings.pop("env_params", None) or {}
    return given | variant.parameters | settings


def _is_number(value: Any) -> bool:
    return value is None or (isinstance(value, int | float) and not isinstance(value, bool))


def _alike(settings: Settings, names: Sequence[str]) -> list[Settings]:
    """The groups of variants that agree in `names`."""
    groups: dict[str, Settings] = {}
    for variant, values in settings.items():
        key = json.dumps([values.get(name) for name in names], sort_keys=True)
        groups.setdefault(key, {})[variant] = values
    return list(groups.values())


def _lines(family: Settings, name: str, numeric: Sequence[str], swept: set[str]) -> Iterator[Line]:
    def count(*names: str) -> int:
        return len(_alike(family, names))

    # A default such as the warm-up can follow from a swept setting such as the steps.
    others = [other for other in numeric if other != name and count(other) > 1]
    following = [other for other in others if other not in swept and count(name, other) == count(name)]
    if name not in swept and len(following) > 1:
        following = []
    for group in _alike(family, [other for other in others if other not in following]):
        values = {variant: settings.get(name) for variant, settings in group.items()}
        if len(set(values.values())) == len(values) > 1:
            yield Line(values, {}, [other for other in following if len(_alike(group, [other])) > 1])


def _told_apart(lines: list[Line], name: str, settings: Settings) -> list[Line]:
    firsts = {first: settings[first] for first in (next(iter(line.values)) for line in lines)}
    moving = {name, *(other for line in lines for other in line.following)}
    names = dict.fromkeys(other for values in firsts.values() for other in values if other not in moving)
    telling = [other for other in names if len(_alike(firsts, [other])) > 1]
    return [
        line._replace(held={other: values[other] for other in telling if values.get(other) is not None})
        for line, values in zip(lines, firsts.values(), strict=True)
    ]
