"""Which policy `episodes` shows, beside which baseline, and from which of their evaluations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rcai.errors import InputError
from rcai.evaluation.best import favourite
from rcai.evaluation.held_out import evaluation_task
from rcai.hints import command
from rcai.simulation.simulator import PERTURBATIONS
from rcai.simulation.task import Task
from rcai.stats.formatting import setting_label
from rcai.stats.names import policy_name
from rcai.stats.variants import is_neutral, task_played
from rcai.store.batches import BatchStore
from rcai.store.episodes import Evaluation, evaluations_of
from rcai.store.folder import Folder, Variant


@dataclass(frozen=True)
class Conditions:
    """What the caller asks of an evaluation. What is left open may be anything."""

    setting: Mapping[str, float]
    eval_seed: int | None
    deterministic: bool
    env_args: Mapping[str, Any] | None


class Scored(NamedTuple):
    """A policy in one evaluation."""

    store: BatchStore
    eta: float
    evaluation: Evaluation
    task: Task
    costs: dict[int, np.ndarray]
    """The costs [episodes] of each seed."""


def policy_to_show(folder: Folder, variant: str | None, eta: float | None) -> tuple[Variant, float, int | None]:
    """The certified policy, with its seed; or `frontier`'s; or else one variant at its most risk-averse η."""
    variants = folder.acting(variant)
    variants = [each for each in variants if each.is_trained] or variants
    if choice := favourite(folder, variants, eta):
        return choice[:3]
    if len(variants) > 1:
        raise InputError(f"Choose a --variant from: {', '.join(repr(each.name) for each in variants)}.")
    etas = _etas(BatchStore(folder, variants[0]))
    return variants[0], max(etas - {0.0}, default=0.0) if eta is None else eta, None


def scored(folder: Folder, variant: Variant, eta: float, wanted: Conditions) -> Scored:
    """Of the evaluations that fit, the nearest to what `robustness` does by default."""
    store = BatchStore(folder, variant)
    _check_eta(store, eta)
    evaluations = evaluations_of(store)
    env_args = wanted.env_args
    if not env_args and evaluations:  # held-out data is taken only if there is nothing else
        first = min((each.protocol for each in evaluations), key=lambda protocol: (bool(protocol.env_args), protocol))
        env_args = first.arguments
    target = evaluation_task(folder, variant, env_args)
    setting = {target.task.canonical(name, also=PERTURBATIONS): value for name, value in wanted.setting.items()}

    def fits(each: Evaluation) -> bool:
        eval_seed, deterministic, *_ = each.protocol
        return (
            each.is_repeatable
            and each.protocol == target.protocol(eval_seed, deterministic or wanted.deterministic)
            and wanted.eval_seed in (None, eval_seed)
            and all(np.nan_to_num(each.value(name)) == value for name, value in setting.items())
        )

    def order(each: Evaluation) -> tuple[Any, ...]:
        eval_seed, deterministic, *_ = each.protocol
        return len(each.departures), deterministic, eval_seed, sorted(each.departures.items())

    for evaluation in sorted(filter(fits, evaluations), key=order):
        if costs := evaluation.by_seed(eta):
            return Scored(store, eta, evaluation, target.task, costs)
    held = "; ".join(
        f"{setting_label(each.varied)} with {each.protocol}" for each in evaluations[:5] if each.is_repeatable
    )
    raise InputError(
        f"{policy_name(variant, eta)} has no such evaluation{f' (it has {held})' if held else ''}. "
        f"Run `{command(folder.path, 'robustness')}` with the same options first."
    )


def baseline_for(policy: Scored, name: str | None, eta: float) -> Scored | None:
    """The variant `name`, or else the policy's own, or else another risk-neutral one that met the same episodes."""
    folder, shown = policy.store.folder, policy.store.variant
    is_given = name is not None or eta != 0
    if is_given:
        candidates = folder.acting(name or shown.name)
        _check_eta(BatchStore(folder, candidates[0]), eta)
    elif is_neutral(shown) and policy.eta == 0:
        return None
    else:
        neutral = filter(is_neutral, folder.select(None))
        candidates = sorted(neutral, key=lambda each: (each.name != shown.name, each.is_trained != shown.is_trained))

    for variant in candidates:
        store = BatchStore(folder, variant)
        if (variant.name, eta) != (shown.name, policy.eta):
            for evaluation in evaluations_of(store):
                if _alike(evaluation, policy.evaluation) and (costs := evaluation.by_seed(eta)):
                    task = evaluation_task(folder, variant, evaluation.protocol.arguments).task
                    return Scored(store, eta, evaluation, task, costs)
    if is_given:
        raise InputError(
            f"The baseline must be another policy that met the same episodes, and {policy_name(candidates[0], eta)} "
            f"is not. Run `{command(folder.path, 'robustness')}` for both, on the same task and with the same options."
        )
    return None


def _alike(one: Evaluation, other: Evaluation) -> bool:
    return one.is_repeatable and one.protocol[:2] == other.protocol[:2] and task_played(one) == task_played(other)


def _etas(store: BatchStore) -> set[float]:
    return {eta for eta, _ in store.ended()}


def _check_eta(store: BatchStore, eta: float) -> None:
    if eta not in (etas := _etas(store)):
        held = ", ".join(map(str, sorted(etas))) or "none"
        raise InputError(f"{store.variant.name} has no finished agent with eta={eta}. It has: {held}.")
