"""A scalar linear system with a quadratic cost and Gaussian noise. Its optimal feedback gain rises with η."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Box
from rcai.simulation.task import Task
from rcai.tasks.builtin import drawing
from rcai.tasks.builtin.spec import Behaviour, BuiltIn, Columns, Pose, Scene, Stationary, Subject, Weights

GAMMA = 0.9


@dataclass(frozen=True)
class Params:
    """The system moves by x' = Ax + Bu + w with w ∼ N(0, Sigma), at a cost of (Qx² + Ru²)/2.

    Both x and u are clipped to ±`limit`.
    """

    A: float = 1.0
    B: float = 1.0
    Q: float = 1.0
    R: float = 2.0
    Sigma: float = 0.25
    limit: float = 6.0
    max_steps_in_episode: int = 20


class LQG(Environment):
    """The state and the observation are x, which starts at N(0, 1), and the action is u."""

    default_params = Params()
    observation_names = ("x",)
    action_names = ("u",)

    def reset(self, key: jax.Array, params: Params, training: bool) -> tuple[jax.Array, jax.Array]:
        x = jnp.clip(jax.random.normal(key, (1,)), -params.limit, params.limit)
        return x, x

    def step(self, key: jax.Array, state: jax.Array, action: Any, params: Params) -> Step:
        u = jnp.clip(action, -params.limit, params.limit)
        cost = jnp.sum(params.Q * state**2 + params.R * u**2) / 2
        noise = jnp.sqrt(params.Sigma) * jax.random.normal(key, (1,))
        x = jnp.clip(params.A * state + params.B * u + noise, -params.limit, params.limit)
        return Step(x, x, cost)

    def actions(self, params: Params) -> Box:
        return Box.between(-params.limit, params.limit, (1,))


def _matrices(task: Task) -> dict[str, Any]:
    return {name: task.parameters[name] for name in ("A", "B", "Q", "R", "Sigma")}


def _solve(task: Task, etas: Sequence[float], gamma: float, epsilon: float) -> Iterator[Weights]:
    from rcai.exact import solve_lqg

    for eta in etas:
        solution = solve_lqg(**_matrices(task), eta=eta, gamma=gamma, epsilon=epsilon)
        yield {"gain": solution.gains, "scale": np.sqrt(solution.covariances)}


def _findings(task: Task, etas: Sequence[float], gamma: float, epsilon: float) -> dict[str, Any]:
    """Return the exact gain at each η, and the η at which the risk becomes infinite."""
    from rcai.exact import breakdown_eta

    gains = [weights["gain"].item() for weights in _solve(task, etas, gamma, epsilon)]
    return {"gains": dict(zip(etas, gains, strict=True)), "breakdown": breakdown_eta(**_matrices(task), gamma=gamma)}


@cache
def _exact_gain(task: Task, eta: float, gamma: float) -> float:
    """Return the optimal gain, which does not depend on ε. At γ = 1 it is the gain of an episode's first step."""
    from rcai.exact import solve_lqg

    horizon = task.horizon if gamma == 1 else None
    try:
        return float(solve_lqg(**_matrices(task), eta=eta, horizon=horizon, gamma=gamma, epsilon=0.0).gains.flat[0])
    except InputError:  # Past breakdown there is no exact gain.
        return np.nan


def _exact_gain_row(subject: Subject) -> Columns:
    """Return a row with only the exact gain. That is NaN for a learner of CVaR, whose exact gain is not known."""
    is_entropic = subject.settings.get("tail") is None
    exact = _exact_gain(subject.task, subject.eta, subject.settings["gamma"]) if is_entropic else np.nan
    return {"gain": [np.nan], "exact_gain": [exact]}


def _gain_row(subject: Subject) -> Columns:
    """Return a row with the exact gain and the agent's own.

    The agent's gain is minus the least-squares slope of its first deterministic action over x in [−1, 1].
    """
    x = np.linspace(-1, 1, 41)
    return _exact_gain_row(subject) | {"gain": [float(-x @ subject.act(x[:, None], 0)[:, 0] / (x @ x))]}


def _stage(ax: Any, obs: np.ndarray, parameters: Mapping[str, float]) -> Pose:
    """Draw the backdrop of an animation, which shows x against the step."""
    limit = parameters["limit"]
    ax.axhline(0, color="0.8", linewidth=0.8)
    ax.set(xlim=(0, len(obs) - 1), ylim=(-limit / 2, limit / 2), xlabel="step", ylabel="x")
    return lambda t: (np.arange(t + 1), obs[: t + 1, 0])


TASK = BuiltIn(
    lambda: Task("lqg", LQG(), positive=("Q", "R", "limit"), non_negative=("Sigma",)),
    presets=("fast",),
    defaults={
        "rsac": {"gamma": GAMMA, "steps": 40_000, "batch_size": 64},
        "rspg": {"gamma": GAMMA, "steps": 1_280_000, "batch_size": 64},
    },
    stationary=Stationary("linear", _solve, GAMMA, findings=_findings),
    behaviour=Behaviour(
        "gains",
        _gain_row,
        lambda rows: drawing.figures.against_exact(rows, "gain", "exact_gain", "gain K in u = −Kx"),
        seeds=None,
        if_diverged=_exact_gain_row,
        beside_exact=False,
    ),
    scene=Scene(_stage, 200),
)
