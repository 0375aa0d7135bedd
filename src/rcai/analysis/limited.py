"""Say when agents that were trained under limits do not keep them, from the trials at the end of their training."""

from collections.abc import Iterator

import pandas as pd

from rcai.analysis.amounts import amount, telling_apart
from rcai.analysis.diagnostics import first_seeds
from rcai.limits import KEPT, MISSED, NARROW, Limit, parse_limits
from rcai.store.folder import Variant


def limits_of(variant: Variant) -> tuple[Limit, ...]:
    """Those that it was trained or solved under."""
    return parse_limits(variant.settings.get("limit") or ())


def limit_warnings(variant: Variant, agents: pd.DataFrame) -> Iterator[str]:
    """`agents` are the variant's rows of agents.parquet."""
    limits = limits_of(variant)
    if not limits or "limits" not in agents or (done := agents[agents.status == "done"]).empty:
        return
    missed = done[done.limits == MISSED]
    narrow = done[done.limits == NARROW]
    named = " and ".join(map(str, limits))
    if len(missed) == len(done):
        yield (
            f"{variant.name}: no policy was found that keeps {named}. The nearest is {_nearest(missed, limits)}. "
            "Either no policy can, or the agents need more --steps."
        )
    elif len(missed):
        yield f"{variant.name}: {_seeds(missed, done)} failed to keep {named}. `rcai certify` chooses among the rest."
    if len(narrow) and not (done.limits == KEPT).any():
        yield (
            f"{variant.name}: {_seeds(narrow, done)} kept {named}, but too narrowly for a certificate to be likely. "
            "It will need more episodes or scenarios than usual."
        )


def _nearest(agents: pd.DataFrame, limits: tuple[Limit, ...]) -> str:
    figures = agents[[f"limit_{number}" for number in range(1, len(limits) + 1)]]
    excess = (figures - [limit.bound for limit in limits]).clip(lower=0)
    nearest = (excess / excess.mean()).sum(axis=1).idxmin()
    reached = [
        f"{limit.quantity} = {amount(figure, telling_apart(figure, limit.bound))}"
        for limit, figure in zip(limits, figures.loc[nearest], strict=True)
    ]
    return f"seed {agents.seed[nearest]}, with {' and '.join(reached)}"


def _seeds(some: pd.DataFrame, every: pd.DataFrame) -> str:
    listed = first_seeds(some)
    return f"seed {listed}" if len(some) == 1 else f"{len(some)} of {len(every)} seeds ({listed})"
