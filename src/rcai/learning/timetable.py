"""The timetable of `best`: its stages, and the legs in which each runs."""

from collections.abc import Sequence
from typing import NamedTuple


class Stage(NamedTuple):
    """A part of `best`. One whose name begins with `then_` goes on from the leader."""

    learner: str
    legs: tuple[float, ...] = ()
    """The steps of each leg, for each step of RSAC."""
    on_gym: tuple[float, ...] = ()
    """The same on a Gym task, where a step takes longer than learning from it."""


class Leg(NamedTuple):
    """A part of a stage, at whose end its policy is tried."""

    stage: str
    learner: str
    number: int = 0
    share: float = 0.0
    """Its steps for each step of RSAC. It is 0 for a policy that is only tried."""


STAGES = {
    "rsac": Stage("rsac"),
    "constant": Stage("constant"),
    "ppo": Stage("ppo", (1, 2, 4), on_gym=(1, 1.5, 2)),
    "then_pathwise": Stage("pathwise", (1, 2, 4, 8, 16)),
    "then_ppo": Stage("ppo", (2, 4, 8, 16), on_gym=(0.5, 1, 2)),
}


def timetable(stages: Sequence[str], is_gym: bool) -> list[Leg]:
    """Return the legs of these stages, in order."""
    legs = []
    for name in stages:
        stage = STAGES.get(name, Stage(name))
        shares = (stage.on_gym if is_gym else stage.legs) or (0,)
        legs += [Leg(name, stage.learner, number, share) for number, share in enumerate(shares)]
    return legs


def shares(stages: Sequence[str], is_gym: bool) -> int:
    """Return the most steps that an agent takes for each step of RSAC."""
    return round(1 + sum(leg.share for leg in timetable(stages, is_gym)))
