"""What a variant's settings say about it: its task, its kind of policy, and what that policy minimises."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from rcai.limits import Limit, parse_limits
from rcai.store.episodes import HASH_SHOWN, Evaluation
from rcai.store.folder import Variant, identity_of

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

_NEAR_ZERO = 3
"""An exact policy's ε counts as that which rcai chose for a learner if it is at most this many times as large."""


def task_of(variant: Variant) -> Hashable:
    """A key for the variant's task, with all that changes its episodes and that no evaluation can vary."""
    return variant.task_key, _unvaried(variant)


def _unvaried(variant: Variant) -> Hashable:
    arrays = {name: value for name, value in variant.config.env_params.items() if name not in variant.parameters}
    return json.dumps(arrays, sort_keys=True)


def task_played(evaluation: Evaluation) -> Hashable:
    """A key for the task, the data and the parameters of an evaluation, however they were reached.

    The task may be the variant's own, or that with other arguments. An argument at its default counts as not given.
    """
    variant, protocol, config = evaluation.variant, evaluation.protocol, evaluation.variant.config
    nominal = variant.parameters | evaluation.nominal
    # The numbers that a Gym task's constructor takes are among its parameters, which the key holds anyway.
    implied = variant.policy.get("default_args", {}) | (nominal if config.host else {})
    given = {**config.env_args, **protocol.arguments}
    arguments = {name: value for name, value in given.items() if name not in implied or implied[name] != value}
    files = protocol.env_hash if protocol.env_args else (config.env_hash or "")[:HASH_SHOWN]
    code = config.env, files, config.env_version, config.env_data, config.hazard
    parameters = tuple(sorted((nominal | evaluation.varied).items()))
    return code, identity_of({"arguments": arguments}), _unvaried(variant), parameters


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items that share each key, in the order in which they first appear."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def solves(exact: Variant, learner: Variant) -> bool:
    """Whether `exact` is the optimum of the problem that `learner` trained on."""
    ours, theirs = exact.config, learner.config
    return (
        exact.is_exact
        and learner.is_trained
        and not is_user_learner(learner)  # rcai does not know what it minimises
        and task_of(exact) == task_of(learner)
        and exact.parameters == learner.parameters
        and not (theirs.randomize or theirs.action_noise)
        and ours.episodic == theirs.episodic
        and cvar_tail_of(exact) == cvar_tail_of(learner)
        and ours.limit == theirs.limit
        and _setting(exact, "gamma") == _setting(learner, "gamma")
        and _same_epsilon(exact, learner)
    )


def _setting(variant: Variant, name: str) -> float | None:
    given = variant.settings.get(name)
    return variant.chosen.get(name) if given is None else given


def _same_epsilon(exact: Variant, learner: Variant) -> bool:
    ours, theirs = _setting(exact, "epsilon") or 0.0, _setting(learner, "epsilon") or 0.0
    if learner.config.epsilon is None:  # rcai chose it, to be small enough not to matter
        return ours <= _NEAR_ZERO * theirs
    return math.isclose(ours, theirs)


def is_controller(variant: Variant) -> bool:
    """Whether the policy was neither trained nor solved for: it is a user's, or a constant action."""
    return not (variant.is_trained or variant.is_exact)


def is_user_learner(variant: Variant) -> bool:
    """Whether a user's learner trained it. rcai then knows nothing of what its settings and metrics mean."""
    return ":" in variant.config.algo


def cvar_tail_of(variant: Variant) -> float | None:
    """The tail of the CVaR that a policy minimises in place of an entropic risk, if it does."""
    tail = variant.config.tail
    if is_user_learner(variant) and (_takes_eta(variant) or not isinstance(tail, float)):
        return None
    return tail


def _takes_eta(variant: Variant) -> bool:
    return bool(variant.chosen.get("takes_eta")) or any(eta for eta, _ in variant.requested_agents)


def has_eta(variant: Variant) -> bool:
    """Whether a variant's η means anything.

    It does not for a controller, a policy that minimises a CVaR, or a user's learner that takes no η.
    Those are stored at η = 0, but need not be risk-neutral.
    """
    if is_user_learner(variant):
        return _takes_eta(variant)
    return not is_controller(variant) and cvar_tail_of(variant) is None


def is_neutral(variant: Variant) -> bool:
    """Whether the variant's agents at η = 0 are risk-neutral."""
    return has_eta(variant) and not variant.config.limit


def limits_of(variant: Variant) -> tuple[Limit, ...]:
    """The limits that a variant was trained or solved under."""
    return parse_limits(variant.config.limit)
