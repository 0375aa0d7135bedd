"""What a variant's settings say about it: its task, its kind of policy, and what that policy minimises."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from rcai.limits import Limit, parse_limits
from rcai.store.folder import Variant

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

_NEAR_ZERO = 3
"""An exact policy's ε counts as that which rcai chose for a learner if it is at most this many times as large."""


def task_of(variant: Variant) -> Hashable:
    """The task, with all that changes its episodes and that no evaluation can vary."""
    given = variant.settings.get("env_params") or {}
    arrays = {name: value for name, value in given.items() if name not in variant.parameters}
    return variant.task_key, variant.settings.get("horizon"), json.dumps(arrays, sort_keys=True)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items that share each key, in the order in which they first appear."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def solves(exact: Variant, learner: Variant) -> bool:
    """Whether `exact` is the optimum of the problem that `learner` trained on."""
    ours, theirs = exact.settings, learner.settings
    return (
        exact.is_exact
        and learner.is_trained
        and not is_user_learner(learner)  # rcai does not know what it minimises
        and task_of(exact) == task_of(learner)
        and exact.parameters == learner.parameters
        and not (theirs.get("randomize") or theirs.get("action_noise"))
        and bool(ours.get("episodic")) == bool(theirs.get("episodic"))
        and cvar_tail_of(exact) == cvar_tail_of(learner)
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


def is_controller(variant: Variant) -> bool:
    return not (variant.is_trained or variant.is_exact)


def is_user_learner(variant: Variant) -> bool:
    """Whether a user's learner trained it. Nothing is known of such a one's settings and metrics."""
    return ":" in variant.settings["algo"]


def cvar_tail_of(variant: Variant) -> float | None:
    """The tail that a policy minds in place of an η, if it does."""
    tail = variant.settings.get("tail")
    if is_user_learner(variant) and (_takes_eta(variant) or not isinstance(tail, float)):
        return None
    return tail


def _takes_eta(variant: Variant) -> bool:
    return bool(variant.chosen.get("takes_eta")) or any(eta for request in variant.requested for eta in request["eta"])


def has_eta(variant: Variant) -> bool:
    """False for a controller, a policy that minds a tail, and a user's learner that takes no η.

    Those are stored at η = 0, and need not be neutral.
    """
    if is_user_learner(variant):
        return _takes_eta(variant)
    return not is_controller(variant) and cvar_tail_of(variant) is None


def limits_of(variant: Variant) -> tuple[Limit, ...]:
    """The limits that a variant was trained or solved under."""
    return parse_limits(variant.settings.get("limit") or ())
