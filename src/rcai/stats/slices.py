"""Cut the grid of varied parameters down to the one or two that a figure can show."""

from collections.abc import Sequence
from typing import NamedTuple

from rcai.stats.summary import Cell


class Slice(NamedTuple):
    held: dict[str, float]
    """The values of the parameters that do not vary here."""
    cells: list[Cell]


def slices(cells: Sequence[Cell], free: Sequence[str]) -> dict[str, Slice]:
    """For each variant that varies `free`, its fullest slice."""
    found = {}
    for name in dict.fromkeys(cell.variant.name for cell in cells):
        if best := fullest([cell for cell in cells if cell.variant.name == name], free):
            found[name] = best
    return found


def fullest(cells: Sequence[Cell], free: Sequence[str]) -> Slice | None:
    """The slice over `free` with the most points; among equals, that with the rest nearest to nominal."""
    groups: dict[tuple[tuple[str, float], ...], list[Cell]] = {}
    for cell in cells:
        held = tuple((name, value) for name, value in cell.setting.items() if name not in free)
        groups.setdefault(held, []).append(cell)
    candidates = [Slice(dict(held), group) for held, group in groups.items() if _spans(group, free)]
    return min(candidates, key=lambda own: (-_points(own.cells), _departure(own)), default=None)


def _points(cells: Sequence[Cell]) -> int:
    return len({cell.label for cell in cells})


def _spans(cells: Sequence[Cell], free: Sequence[str]) -> bool:
    """Whether the cells make a line over one parameter, or more than a cross over two."""
    sizes = [len({cell.setting[name] for cell in cells}) for name in free]
    cross = sum(sizes) - 1
    return min(sizes) > 1 and (len(free) == 1 or _points(cells) > cross)


def _departure(own: Slice) -> float:
    nominal = own.cells[0].variant.parameters
    return sum(abs(value - nominal.get(name, value)) for name, value in own.held.items())
