"""What a preset chooses beside numbers. `auto` and `quick` take `FOLLOWING`, and the others the paper's plain parts."""

from typing import NamedTuple

from rcai.learning.exploring import Detours, Explorer
from rcai.learning.following import Following, Settled
from rcai.learning.losses import BOTH_BY_SPREAD, EQUALLY, Weighing
from rcai.learning.scaling import RunningScaler, Scaler
from rcai.learning.settings import Settings


class Parts(NamedTuple):
    scaler: type[Scaler]
    explorer: type[Explorer]
    weighing: Weighing
    """Of the samples in RSAC's `stable` losses."""
    fits_gibbs_policy: bool
    """Whether SAC's loss for a discrete actor is replaced by the cross-entropy, which has the same minimiser."""
    follower: type[Settled] = Settled
    replays_rare_states: bool = False
    """Whether a part of each batch is drawn by `Replay.of_rare_states`."""
    bounds_luck: bool = False
    """Whether a risk-seeking critic's targets are kept above the least value that the costs allow."""
    normalises_critics: bool = False
    """Whether it does where episodes are long. On short ones, a critic fits a quadratic cost better without."""


PLAIN = Parts(Scaler, Explorer, EQUALLY, fits_gibbs_policy=False)
FOLLOWING = Parts(
    RunningScaler,
    Detours,
    BOTH_BY_SPREAD,
    fits_gibbs_policy=True,
    follower=Following,
    replays_rare_states=True,
    bounds_luck=True,
    normalises_critics=True,
)


def parts_of(settings: Settings) -> Parts:
    return FOLLOWING if settings.auto else PLAIN
