"""The arrays of an `on_grid` policy, for a task that is solved by value iteration."""

import numpy as np

from rcai.exact.grid import GridProblem, solve_grid
from rcai.tasks.spec import Weights

_SHARPEST = 1e-9


def grid_policy(problem: GridProblem, actions: np.ndarray, eta: float, gamma: float, epsilon: float) -> Weights:
    """At ε = 0 the logits are so sharp that a sample is the best action."""
    q = solve_grid(problem, eta, gamma, epsilon).q_values
    first, last = np.array([axis[[0, -1]] for axis in problem.axes]).T
    logits = (q.min(-1, keepdims=True) - q) / max(epsilon, _SHARPEST)
    return {"logits": logits, "actions": actions, "first": first, "last": last}
