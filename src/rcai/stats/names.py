"""What a policy is called in tables, sentences and figures. One that has no η is never said to be at η = 0."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from rcai.stats.formatting import number
from rcai.stats.variants import cvar_tail_of, grouped, has_eta, task_of
from rcai.store.folder import Variant

_LEARNERS = {"rsac": "RSAC", "rspg": "RSPG", "dsac": "DSAC", "ppo": "PPO", "cvar": "CVaR"}
_MOST_SETTINGS = 3


@dataclass(frozen=True)
class Labelled(Variant):
    """A variant, with a short name for the figures and sentences of one command. It is never stored."""

    label: str = ""


def labelled(variants: Sequence[Variant]) -> list[Variant]:
    """These variants with short labels, such as "RSAC, lr = 0.01": the learner, and the settings that set it apart.

    A variant keeps its name if the user chose that, or if its label would fit another variant too.
    """
    labels = {}
    is_of_several = len({variant.env for variant in variants}) > 1
    for of_task in grouped(variants, task_of).values():
        for learner in set(map(_learner, of_task)):
            fellows = [variant for variant in of_task if _learner(variant) == learner]
            telling = _telling_settings(fellows)
            for variant in filter(_is_derived, fellows) if len(telling) <= _MOST_SETTINGS else ():
                head = _LEARNERS.get(learner, learner) + (f" on {_last(variant.env)}" if is_of_several else "")
                settings = _settings(variant)
                labels[variant.name] = ", ".join(
                    [head, *filter(None, (_phrase(key, settings.get(key)) for key in telling))]
                )

    def said(variant: Variant) -> tuple[str, str]:
        return labels.get(variant.name, variant.name), tail_of(variant)

    uses = Counter(map(said, variants))
    return [
        Labelled(**{each.name: getattr(variant, each.name) for each in fields(Variant)}, label=labels[variant.name])
        if variant.name in labels and uses[said(variant)] == 1
        else variant
        for variant in variants
    ]


def _last(spec: str) -> str:
    return spec.rpartition(":")[2]


def _learner(variant: Variant) -> str:
    return _last(variant.config.controller or variant.config.algo).removesuffix(".csv")


def _is_derived(variant: Variant) -> bool:
    return f"{variant.name}-".startswith(f"{_last(variant.env)}-{_learner(variant)}-")


def _settings(variant: Variant) -> dict[str, Any]:
    return {**variant.settings, **variant.config.env_params}


def _telling_settings(fellows: Sequence[Variant]) -> list[str]:
    """The settings that differ among these variants and that their names mention. The rest follow from those."""
    values: dict[str, set[str]] = {}
    mentioned = {"hidden", "limit", "randomize"}
    for variant in fellows:
        for key, value in _settings(variant).items():
            values.setdefault(key, set())
            if f"-{key}" in variant.name or (isinstance(value, str) and f"-{value}" in variant.name):
                mentioned.add(key)
    for settings in map(_settings, fellows):
        for key, seen in values.items():
            seen.add(json.dumps(settings.get(key) or None))
    return [key for key, seen in values.items() if len(seen) > 1 and key in mentioned and key != "tail"]


def _phrase(key: str, value: Any) -> str:
    if key == "limit":
        return ", ".join(value or ())
    if value is None or isinstance(value, bool | dict):
        return key if value else ""
    text = "×".join(map(str, value)) if isinstance(value, list) else value if isinstance(value, str) else number(value)
    return f"{key} = {text}"


def short_name(variant: Variant) -> str:
    """A variant's label if it has one, and otherwise its name."""
    return variant.label if isinstance(variant, Labelled) else variant.name


def tail_of(variant: Variant) -> str:
    """The tail whose CVaR a variant minimises, such as "tail 0.05", or else nothing."""
    tail = cvar_tail_of(variant)
    return "" if tail is None else f"tail {number(tail)}"


def variant_name(variant: Variant) -> str:
    """A variant's name with its tail, unless the name already says that."""
    name, tail = short_name(variant), tail_of(variant)
    return name if not tail or tail.replace(" ", "") in name.split("-") else _at(variant, tail)


def policy_name(variant: Variant, eta: float) -> str:
    """A variant at one η, such as "RSAC, η = 0.01"."""
    return _at(variant, f"η = {number(eta)}") if has_eta(variant) else variant_name(variant)


def _at(variant: Variant, risk: str) -> str:
    return f"{variant.label}, {risk}" if isinstance(variant, Labelled) else f"{variant.name} at {risk}"


def baseline_name(variant: Variant, baseline: Variant, eta: float) -> str:
    """What the baseline is called in a comparison with `variant`."""
    return f"its own η = {number(eta)}" if baseline.name == variant.name else policy_name(baseline, eta)


def eta_cell(variant: Variant, eta: float) -> str:
    """A table's cell for η, which says "none" for a policy that has no η."""
    return number(eta) if has_eta(variant) else "none"
