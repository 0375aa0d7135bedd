"""The interface of an objective, and the paper's objective, which is the entropic risk.

Another objective turns its problem into an ordinary one for any learner. It shows the networks more inputs, and
changes each step's cost. Both may depend on a *goal*, such as a budget or the Lagrange multipliers. One agent learns
a range of goals at once, as in goal-conditioned RL, and the best goal is built into the policy at the end.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, PyTree, Scalar

from rcai.learning.auto.normalisation import Units
from rcai.learning.selection import Trials
from rcai.policies.networks import InputMap, Weights
from rcai.simulation.player import Transition

Findings = dict[str, float | str]
"""More columns of agents.parquet, for one agent."""


class Scenarios(NamedTuple):
    """About how many scenarios a task has. Episodes of one scenario are no independent sample."""

    in_all: float = math.inf
    tried: float = math.inf
    """Those that trial episodes meet."""


@dataclass(frozen=True)
class Objective:
    """The entropic risk ρ_η. The learner's own losses see to η, so this has no state and no goal, and changes nothing.

    Other objectives derive from it. Their `state` is the field `objective` of what an agent has learned.
    """

    settings: Any
    horizon: int
    iterations: Array | int
    scenarios: Scenarios = Scenarios()  # noqa: RUF009 (it is a tuple)
    splits_trial_keys: ClassVar[bool] = False
    """How `play_trials` draws its episodes. A change to this changes the numbers of its rule."""

    @property
    def sums(self) -> tuple[str, ...]:
        """The inputs that it adds. Each is the sum so far of the signal that it names, or 0 if the name is empty."""
        return ()

    @property
    def signals(self) -> tuple[str, ...]:
        """The signals beside the cost that it needs from the task."""
        return ()

    def init(self) -> PyTree:
        """Return its first state."""
        return None

    def update(self, state: PyTree, steps: Transition, ended: Bool[Array, " n"]) -> PyTree:
        """Return its state after these steps [n]. `ended` marks the last steps of episodes that did not explore."""
        return state

    def acting_goals(self, state: PyTree, units: Units, envs: int) -> PyTree:
        """Return the goal under which each environment acts."""
        return None

    def replay_goals(self, state: PyTree, units: Units, key: Array, count: int) -> PyTree:
        """Draw a new goal for each of so many stored steps. The task does not depend on the goal, so any will do."""
        return None

    def input_map(self, state: PyTree, normalising: InputMap, goals: PyTree) -> InputMap:
        """Change the normaliser's map, so that the networks see the goal: one goal, or one for each row."""
        return normalising

    def to_normalise(self, steps: Transition, goals: PyTree) -> Transition:
        """Return the steps whose statistics the normaliser should keep."""
        return steps

    def cost(self, state: PyTree, units: Units, batch: Transition, goals: PyTree, maturity: Scalar) -> Array:
        """Return the cost that the learner gets for each step, in the networks' units. `batch` is in the task's."""
        return (batch.cost - units.offset) / units.unit

    def epsilon_share(self, maturity: Scalar) -> Array | float:
        """Return the factor on an ε that rcai chooses."""
        return 1.0

    def trial_episodes(self, most_episodes: int) -> int:
        """How many episodes `finish` plays, if the task can afford so many."""
        return 0

    def finish(
        self, state: PyTree, units: Units, actor: Weights, normalising: InputMap, trials: Trials, key: Array
    ) -> tuple[InputMap, Weights]:
        """Choose the goal of the saved policy. Return the map of its inputs, and any arrays to save with it."""
        return normalising, {}

    def findings(self, arrays: Mapping[str, np.ndarray]) -> tuple[Findings, ...]:
        """Describe each finished agent, from the arrays [agents, ...] that `finish` gave."""
        return ()
