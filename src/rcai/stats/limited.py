"""Say when agents that were trained under limits do not keep them, from the trials at the end of their training."""

from collections.abc import Iterator

import pandas as pd

from rcai.limits import KEPT, MISSED, NARROW, Limit, parse_limits
from rcai.notices import Notice
from rcai.stats.amounts import amount, telling_apart
from rcai.stats.diagnostics import which_seeds
from rcai.store.folder import Variant


def limits_of(variant: Variant) -> tuple[Limit, ...]:
    """The limits that a variant was trained or solved under."""
    return parse_limits(variant.settings.get("limit") or ())


def limit_warnings(variant: Variant, agents: pd.DataFrame) -> Iterator[Notice]:
    """Which agents failed to keep their limits, or kept them narrowly. `agents` are the
    variant's rows of agents.parquet."""
    limits = limits_of(variant)
    if not limits or "limits" not in agents or (done := agents[agents.status == "done"]).empty:
        return
    missed = done[done.limits == MISSED]
    narrow = done[done.limits == NARROW]
    named = " and ".join(map(str, limits))
    if len(missed) == len(done):
        fact = f"no policy was found that keeps {named}. The nearest is {_nearest(missed, limits)}."
        yield Notice("limit-never-kept", fact, "Either no policy can, or the agents need more --steps.", variant.name)
    elif len(missed):
        fact = f"{which_seeds(missed, len(done))} failed to keep {named}."
        yield Notice("limit-missed", fact, "`rcai certify` chooses among the rest.", variant.name)
    if len(narrow) and not (done.limits == KEPT).any():
        fact = f"{which_seeds(narrow, len(done))} kept {named}, but too narrowly for a certificate to be likely."
        yield Notice("limit-narrow", fact, "It will need more episodes or scenarios than usual.", variant.name)


def _nearest(agents: pd.DataFrame, limits: tuple[Limit, ...]) -> str:
    figures = agents[[f"limit_{number}" for number in range(1, len(limits) + 1)]]
    excess = (figures - [limit.bound for limit in limits]).clip(lower=0)
    nearest = (excess / excess.mean()).sum(axis=1).idxmin()
    reached = [
        f"{limit.quantity} = {amount(figure, telling_apart(figure, limit.bound))}"
        for limit, figure in zip(limits, figures.loc[nearest], strict=True)
    ]
    return f"seed {agents.seed[nearest]}, with {' and '.join(reached)}"
