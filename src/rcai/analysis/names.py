"""What a policy is called in tables, sentences and figures. One that has no η is never said to be at η = 0."""

from rcai.analysis.likeness import has_eta, minded_tail
from rcai.analysis.summary import number
from rcai.store.folder import Variant


def tail_of(variant: Variant) -> str:
    """Such as "tail 0.05", or nothing."""
    tail = minded_tail(variant)
    return "" if tail is None else f"tail {number(tail)}"


def variant_name(variant: Variant) -> str:
    """With its tail, unless the name already says that."""
    tail = tail_of(variant)
    said = not tail or tail.replace(" ", "") in variant.name.split("-")
    return variant.name if said else f"{variant.name} at {tail}"


def policy_name(variant: Variant, eta: float) -> str:
    return f"{variant.name} at η = {number(eta)}" if has_eta(variant) else variant_name(variant)


def baseline_name(variant: Variant, baseline: Variant, eta: float) -> str:
    return f"its own η = {number(eta)}" if baseline.name == variant.name else policy_name(baseline, eta)


def eta_cell(variant: Variant, eta: float) -> str:
    return number(eta) if has_eta(variant) else "none"
