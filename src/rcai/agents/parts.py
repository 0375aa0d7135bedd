"""What a preset chooses beside numbers. `auto` and `quick` take `AUTO`, and the others the paper's plain parts."""

from typing import NamedTuple

from rcai.agents.exploring import Detours, Explorer
from rcai.agents.losses import BY_SPREAD, EQUALLY, Weighing
from rcai.agents.scaling import RunningScaler, Scaler
from rcai.agents.settings import Settings


class Parts(NamedTuple):
    scaler: type[Scaler]
    explorer: type[Explorer]
    weighing: Weighing
    """Of the samples in the loss of RSAC's `stable` critic."""
    fits_gibbs_policy: bool
    """Whether SAC's loss for a discrete actor is replaced by the cross-entropy, which has the same minimiser."""


PLAIN = Parts(Scaler, Explorer, EQUALLY, fits_gibbs_policy=False)
AUTO = Parts(RunningScaler, Detours, BY_SPREAD, fits_gibbs_policy=True)


def parts_of(settings: Settings) -> Parts:
    return AUTO if settings.auto else PLAIN
