"""What the rest of rcai needs to know of a task, whether it is written in JAX or for Gym."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from rcai.deferred import jax
from rcai.simulation.observations import Encoding
from rcai.simulation.spaces import Actions


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """The description of a task at its parameters. Read it as `task.info`.

    A JAX task gets it by tracing its reset and step, and a Gym task from its trial episodes.
    """

    horizon: int
    """The most steps that an episode may have."""
    actions: Actions
    observation: Any
    """One observation, with a `jax.ShapeDtypeStruct` in place of each array."""
    encoding: Encoding
    """How a new policy would read an observation. A stored policy has its own."""
    signals: tuple[str, ...]
    """The sorted names `info.KEY` of the numbers in a step's `info`. A Gym task may later report more."""
    names_scenario: bool
    """Whether the task says, in info["scenario"], which piece of data an episode replays."""
    has_mask: bool
    """Whether it has an action mask that agents obey."""
    why_no_gradient: str | None
    """A clause that says why its cost has no gradient in the action. With None, JAX may try to differentiate it."""
    step_seconds: float | None = None
    """The measured time of one step. It is None for a JAX task, whose steps are compiled and cheap."""

    @property
    def obs_size(self) -> int:
        """The length of a flat observation, before any category becomes one-hot."""
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.observation))


class Survey(NamedTuple):
    """How some episodes with random actions ended. A number that is not finite stops an episode.

    Each field is an array with an entry for each episode. One that is left at its default is the same for all.
    """

    steps: Any
    terminated: Any
    bad_cost: Any
    stray_obs: Any
    """Values of a category that lay outside its declared range, padded with NaN. It may have any length."""
    done: Any = True
    bad_obs: Any = False
    """The observation was not finite. A terminal observation is never used, so it is not counted."""
    blew_up: Any = False
    bad_flag: Any = False
    stuck: Any = False
    """These three are the fields of the simulator's `Fault`."""
    other_clock: Any = False
    """The state has a `time` of its own, which is not the number of steps taken."""
