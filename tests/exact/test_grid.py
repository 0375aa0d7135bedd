import dataclasses
from functools import partial

import jax
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator
from scipy.special import logsumexp, softmax
from support import task_named

import rcai
from rcai.exact import GridProblem, entropic_risk, solve_grid, solve_lqg
from rcai.tasks.builtin import cliff, pendulum


@pytest.mark.parametrize("eta", [-1, 0, 0.6])
def test_one_dimension_gives_the_lqg_gain(eta):
    x, u = np.linspace(-6, 6, 241), np.linspace(-4, 4, 161)
    problem = GridProblem((x,), (x[:, None] + u)[..., None], (x[:, None] ** 2 + 2 * u**2) / 2, noise=0.5)
    mean_action = solve_grid(problem, eta, gamma=0.9, epsilon=0.1).policy[140] @ u  # at x = 1
    exact = solve_lqg(1, 1, 1, 2, 0.25, eta, gamma=0.9).gains.item()
    assert -mean_action == pytest.approx(exact, rel=5e-3)


def test_the_pendulums_solution_ignores_eta():
    problem, _ = pendulum.grid_problem(task_named("pendulum"), (31, 31), 5)
    np.testing.assert_array_equal(*(solve_grid(problem, eta, 0.9, 0.1).policy for eta in (-1, 1)))


@pytest.mark.usefixtures("optimised")
def test_the_pendulums_exact_policy_is_no_worse_than_a_separate_solvers(tmp_path, monkeypatch):
    """That solver's policy costs 143. A cost far below it would mean a fault in the evaluation."""
    monkeypatch.setattr(pendulum, "GRID", (151, 151))
    monkeypatch.setattr(pendulum, "TORQUES", 15)
    rcai.solve(tmp_path, env="pendulum", gamma=0.99)
    assert 0.96 * 143 < rcai.evaluate(rcai.load_policy(tmp_path), episodes=20_000).mean() < 143


@pytest.mark.usefixtures("optimised")
def test_the_cliffs_exact_policies_trade_mean_for_tail(tmp_path, monkeypatch, undrawn):
    """A separate solver's figures. A soft policy depends on its set of actions, and that solver's fit the unit disc."""
    problem, actions = cliff.grid_problem(task_named("cliff"), cliff.GRID, cliff.ACTIONS_PER_AXIS)
    disc = np.linalg.norm(actions, axis=1) < 1.001
    problem = dataclasses.replace(problem, drift=problem.drift[:, :, disc], costs=problem.costs[:, :, disc])
    monkeypatch.setattr(cliff, "grid_problem", lambda *_: (problem, actions[disc]))
    rcai.solve(tmp_path, env="cliff", eta=[-0.5, 0, 0.2])
    summary = rcai.robustness(tmp_path, episodes=8000).summary
    np.testing.assert_allclose(summary["mean"], [10.8, 9.4, 9.7], rtol=0.03)
    np.testing.assert_allclose(summary["cvar"], [30.9, 19.4, 15.6], rtol=0.05)
    assert {path.name for path in rcai.plot(tmp_path)} >= {"cliff-paths.png", "cliff-cost-vs-eta.png"}


def test_the_shipped_cliff_policy_meets_the_bellman_equation_of_the_simulator(tmp_path):
    """Q = ρ_η(c + γV) by sampling the task's own step, for each shipped action. That equation has one solution."""
    task, eta = task_named("cliff"), 0.2
    rcai.solve(tmp_path, env="cliff", eta=eta)
    stored = rcai.load_policy(tmp_path).weights
    problem, _ = cliff.grid_problem(task, cliff.GRID, cliff.ACTIONS_PER_AXIS)
    values = solve_grid(problem, eta, 0.95, 0.1).values
    later = RegularGridInterpolator(problem.axes, values, bounds_error=False, fill_value=None)

    @jax.jit
    @partial(jax.vmap, in_axes=(None, None, 0))
    @partial(jax.vmap, in_axes=(0, None, None))
    def step(key, position, action):
        return task.env.step(key, position, action, task.params())

    keys = jax.random.split(jax.random.key(0), 10_000)
    for cell in ((0, 20), (40, 30), (68, 22)):
        moved = step(keys, np.array([axis[i] for axis, i in zip(problem.axes, cell, strict=True)]), stored["actions"])
        totals = np.asarray(moved.cost) + 0.95 * later(moved.state)

        def residuals(eta, totals=totals, cell=cell):
            """Of V, and of the policy as a distance between two laws."""
            q = entropic_risk(totals, eta)
            policies = softmax(-q / 0.1), softmax(stored["logits"][cell])
            return abs(-0.1 * logsumexp(-q / 0.1) - values[cell]), np.abs(np.subtract(*policies)).sum() / 2

        assert max(residuals(eta)) < 0.08 < residuals(-eta)[0]


@pytest.mark.parametrize(("direction", "noise", "cause"), [(-1, 0.0, "rising order"), (1, -0.5, "standard deviation")])
def test_a_falling_axis_or_a_negative_noise_is_refused(direction, noise, cause):
    """Interpolation along a falling axis would look up the wrong points, with no error."""
    x = direction * np.linspace(0, 1, 5)
    staying = GridProblem((x,), drift=x[:, None, None], costs=np.abs(x)[:, None], noise=noise)
    with pytest.raises(rcai.InputError, match=cause):
        solve_grid(staying, eta=0.0, gamma=0.5, epsilon=0.0)
