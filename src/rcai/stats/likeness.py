"""Which variants share a task, which rows share conditions, and which exact policy is whose optimum."""

import dataclasses
import json
import math
from collections.abc import Hashable, Iterable, Sequence

from rcai.stats.summary import Cell
from rcai.store.folder import Variant

_NEAR_ZERO = 3
"""An exact policy's ε counts as that which rcai chose for a learner if it is at most this many times as large."""


def task_of(variant: Variant) -> Hashable:
    """The task, with all that changes its episodes and that no evaluation can vary."""
    given = variant.settings.get("env_params") or {}
    arrays = {name: value for name, value in given.items() if name not in variant.parameters}
    return variant.task_key, variant.settings.get("horizon"), json.dumps(arrays, sort_keys=True)


def by_task(variants: Iterable[Variant]) -> dict[Hashable, list[Variant]]:
    """The variants, grouped by `task_of`."""
    groups: dict[Hashable, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(task_of(variant), []).append(variant)
    return groups


def conditions(cell: Cell) -> Hashable:
    """Where and how a cell was evaluated, apart from the number of episodes."""
    parameters = cell.variant.parameters | cell.evaluation.varied
    return task_of(cell.variant), cell.evaluation.way, cell.evaluation.episode_rule, tuple(sorted(parameters.items()))


def with_differences(cells: Sequence[Cell]) -> list[Cell]:
    """The cells of one task, whose settings also name each parameter in which their variants differ."""
    values: dict[str, set[float]] = {}
    for cell in cells:
        for name, value in cell.variant.parameters.items():
            values.setdefault(name, set()).add(value)
    differing = sorted(name for name in values if len(values[name]) > 1)
    return [
        dataclasses.replace(cell, setting=cell.setting | {name: cell.evaluation.value(name) for name in differing})
        for cell in cells
    ]


def solves(exact: Variant, learner: Variant) -> bool:
    """Whether `exact` is the optimum of the problem that `learner` trained on."""
    ours, theirs = exact.settings, learner.settings
    return (
        exact.is_exact
        and learner.is_trained
        and not is_own_learner(learner)  # rcai does not know what it minimises
        and task_of(exact) == task_of(learner)
        and exact.parameters == learner.parameters
        and not (theirs.get("randomize") or theirs.get("action_noise"))
        and bool(ours.get("episodic")) == bool(theirs.get("episodic"))
        and minded_tail(exact) == minded_tail(learner)
        and list(ours.get("limit") or ()) == list(theirs.get("limit") or ())
        and _setting(exact, "gamma") == _setting(learner, "gamma")
        and _same_epsilon(exact, learner)
    )


def _setting(variant: Variant, name: str) -> float | None:
    given = variant.settings.get(name)
    return variant.chosen.get(name) if given is None else given


def _same_epsilon(exact: Variant, learner: Variant) -> bool:
    ours, theirs = _setting(exact, "epsilon") or 0.0, _setting(learner, "epsilon") or 0.0
    if learner.settings.get("epsilon") is None:  # rcai chose it, to be small enough not to matter
        return ours <= _NEAR_ZERO * theirs
    return math.isclose(ours, theirs)


def optimum(cell: Cell, others: Sequence[Cell]) -> list[Cell]:
    """The cells, one for each η, of an exact policy for `cell`'s problem under the same conditions."""
    fitting = [other for other in others if solves(other.variant, cell.variant) and _alike(other, cell)]
    return [other for other in fitting if other.variant.name == fitting[0].variant.name]


def is_controller(variant: Variant) -> bool:
    return not (variant.is_trained or variant.is_exact)


def is_own_learner(variant: Variant) -> bool:
    """Whether a user's learner trained it. Nothing is known of such a one's settings and metrics."""
    return ":" in variant.settings["algo"]


def minded_tail(variant: Variant) -> float | None:
    """The tail that a policy minds in place of an η, if it does."""
    tail = variant.settings.get("tail")
    if is_own_learner(variant) and (_takes_eta(variant) or not isinstance(tail, float)):
        return None
    return tail


def _takes_eta(variant: Variant) -> bool:
    return bool(variant.chosen.get("takes_eta")) or any(eta for request in variant.requested for eta in request["eta"])


def has_eta(variant: Variant) -> bool:
    """False for a controller, a policy that minds a tail, and a user's learner that takes no η.

    Those are stored at η = 0, and need not be neutral.
    """
    if is_own_learner(variant):
        return _takes_eta(variant)
    return not is_controller(variant) and minded_tail(variant) is None


def controllers(cell: Cell, others: Sequence[Cell]) -> list[Cell]:
    """The controllers that met the same conditions as a trained `cell`."""
    return [
        other for other in others if cell.variant.is_trained and is_controller(other.variant) and _alike(other, cell)
    ]


def _alike(one: Cell, other: Cell) -> bool:
    return conditions(one) == conditions(other)


def apart(cells: Sequence[Cell]) -> tuple[list[Cell], list[Cell]]:
    """The cells that need panels of their own, and those of variants that are drawn beside a learner's."""
    untrained = [cell for cell in cells if not cell.variant.is_trained]
    hosts = {cell.evaluation.path: cell for cell in cells if cell.variant.is_trained}.values()
    guests = {c.variant.name for host in hosts for c in optimum(host, untrained) + controllers(host, untrained)}
    return [c for c in cells if c.variant.name not in guests], [c for c in cells if c.variant.name in guests]
