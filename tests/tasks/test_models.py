"""Each task's exact answers against something that shares no code with its solver."""

import math
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import rcai
from rcai.exact import entropic_risk, finite
from rcai.reporting.figures.selection import behaviour_figures
from rcai.store.folder import Folder
from rcai.tasks import built_in
from rcai.tasks.builtin import hedge, lattice, maze, point_mass, put


def at(name, **parameters):
    known = built_in(name)
    return known.model, known.task.with_parameters(parameters)


def delta_hedge(obs, time):
    """The textbook policy, which holds the call's delta."""
    return hedge.SHARES * hedge.black_scholes(obs[:, :1], obs[:, 1:2])[1]


def test_the_tasks_import_no_jax_and_gymnax_imports_matplotlib_only_once_it_draws():
    code = """
import sys
from rcai.tasks import BUILT_IN, built_in
assert len(list(map(built_in, BUILT_IN))) >= 8 and not {"gymnax", "matplotlib", "jax"} & set(sys.modules)

import jax
from rcai.deferred import import_gymnax
env, params = import_gymnax().make("Pong-misc")
assert not {"matplotlib", "seaborn"} & set(sys.modules)
assert env.render(env.reset(jax.random.key(0), params)[1], params).get_size() == (30, 40)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_inventory_has_a_separate_solvers_optima():
    model, task = at("inventory")
    assert [model.optimum(task, eta) for eta in (0, 0.005)] == pytest.approx([1657.5, 2474.1], abs=0.05)


def test_one_week_of_inventory_is_the_newsvendor():
    """Order up to the quantile (12 − 4)/(12 + 1 + 2) of demand, which is 21."""
    model, task = at("inventory", max_steps_in_episode=1, bulk_prob=0)
    demand = np.arange(10, 31)
    expected = 4 * 1 + 3 * np.maximum(21 - demand, 0).mean() + 12 * np.maximum(demand - 21, 0).mean()
    assert model.optimum(task, 0) == pytest.approx(expected)


def test_one_day_of_hedging_against_quadrature():
    model, task = at("hedge", max_steps_in_episode=1)
    daily = 0.2 / math.sqrt(252)
    premium = 100 * (2 * stats.norm.cdf(daily / 2) - 1)

    def risk(shares):
        def weighted(z):
            gain = 100 * math.exp(daily * z - daily**2 / 2) - 100
            cost = 100 * (max(gain, 0) - premium) - shares * gain + 0.1 * shares
            return math.exp(0.02 * cost - z**2 / 2) / math.sqrt(2 * math.pi)

        return math.log(integrate.quad(weighted, -12, 12, points=[daily / 2])[0]) / 0.02

    assert model.optimum(task, 0.02) == pytest.approx(optimize.minimize_scalar(risk, bounds=(0, 100)).fun, rel=0.01)


@pytest.mark.parametrize(("drift", "eta"), [(-0.3, 0), (0.3, 0), (-0.3, 20), (0.3, -5)])
def test_the_put_against_a_binomial_tree(drift, eta):
    """200 coin flips between two chances to exercise."""
    flips, step = 200, 0.1 / 200
    for n in range(9 * flips, -1, -1):
        prices = np.exp((drift - 0.045) * n * step + 0.3 * math.sqrt(step) * (2 * np.arange(n + 1) - n))
        exercised = np.minimum(prices - 1, 0)
        if n == 9 * flips:
            values = exercised
            continue
        up, down = values[1:], values[:-1]
        values = (np.logaddexp(eta * up, eta * down) - math.log(2)) / eta if eta else (up + down) / 2
        values = values if n % flips else np.minimum(values, exercised)
    model, task = at("put", drift=drift)
    assert model.optimum(task, eta) == pytest.approx(values.item(), abs=1e-4)


def shortcut(obs, time):
    return np.where(maze.locate(obs)[:, 0] < 5, 1, 3)


@pytest.mark.parametrize("eta", [-0.1, 0, 0.003, 0.02, 1 / 32, 1])
def test_the_maze_in_closed_form(eta):
    """The shortcut is 6 steps and the way round is 14. The guard's generating function is 1/(1 − 32η)."""
    guard = 6.4 if eta == 0 else math.inf if 32 * eta >= 1 else math.log(0.8 + 0.2 / (1 - 32 * eta)) / eta
    model, task = at("maze")
    assert model.score(task, shortcut, eta) == pytest.approx(6 - 16 + guard)
    assert model.optimum(task, eta) == pytest.approx(min(6 - 16 + guard, 14 - 16))


def test_the_mazes_cvar_in_closed_form():
    """The worst share α ≥ 0.2 of shortcuts holds every guard, so the shortcut wins above α = 0.8."""
    model, task = at("maze")
    assert [model.cvar_policy(task, tail)[0] for tail in (0.05, 0.7, 0.9)] == pytest.approx([-2, -2, -10 + 6.4 / 0.9])


@pytest.mark.parametrize("eta", [0, -0.5])
def test_without_a_penalty_the_point_mass_goes_straight(eta):
    model, task = at("point-mass", penalty=0)
    gaps = 0.7 + 0.05 * np.random.default_rng(0).random((40_000, 1, 2)) - 0.1 * np.arange(9)[:, None]
    distances = np.linalg.norm(np.maximum(gaps, 0), axis=-1)
    last = (distances < 0.05).argmax(1)
    exact = entropic_risk(((distances + 0.1) * (np.arange(9) <= last[:, None])).sum(1), eta)
    assert model.optimum(task, eta) == pytest.approx(exact, rel=1e-3)
    assert model.score(task, lambda obs, time: 0.1 - obs, eta) == pytest.approx(exact, rel=1e-3)


def mean_at_random(model, task):
    """The mean cost of uniformly random actions, by the model. This tries the actions that no good policy takes."""
    if task.name == "point-mass":
        return point_mass_at_random(task)
    built = model.build(task, 0.0)
    counts = np.ones(len(built.actions))
    if (box := task.actions).shape:
        count = round(60_000 ** (1 / box.size))
        shares = lattice.product(*[(np.arange(count) + 0.5) / count] * box.size)
        spread = box.low + shares * np.subtract(box.high, box.low)
        counts = np.bincount(built.nearest_actions(spread), minlength=len(counts))
    return finite.policy_risk(built.problem, lambda time: counts[None] / counts.sum(), 0.0)


def point_mass_at_random(task, cells=200, reach=20):
    """The two coordinates move independently, so the mean is taken over each in turn."""
    middles = (np.arange(cells) + 0.5) / cells
    costs, is_last = point_mass._certain_costs(task, point_mass._square(middles), 0.0)
    reached = np.clip(np.arange(cells)[:, None] + np.arange(-reach, reach + 1), 0, cells - 1)
    chances = np.concatenate([[0.5], np.ones(2 * reach - 1), [0.5]]) / (2 * reach)
    later = np.zeros_like(costs)
    for _ in range(task.horizon):
        for _axis in range(2):
            later = (later[:, reached] @ chances).T
        later = costs + np.where(is_last, 0.0, later)
    starts = slice(*(round(edge * cells) for edge in point_mass.START))
    return later[starts, starts].mean()


@pytest.mark.parametrize("name", ["inventory", "put", "point-mass", "maze", "cliff"])
def test_the_random_policys_score_is_what_the_simulator_gives(name):
    model, task = at(name)
    size, is_box = task.actions.size, bool(task.actions.shape)

    def policy(obs, key):
        return task.actions.decode(jax.random.uniform(key, (size,), minval=-1 if is_box else 0))

    costs = rcai.evaluate(policy, name, episodes=20_000)
    slack = 0.02 * costs.mean() if name == "cliff" else 0  # its lattice has no states on the lower wall
    assert mean_at_random(model, task) == pytest.approx(costs.mean(), abs=4 * stats.sem(costs) + slack)


def test_a_put_that_is_never_exercised_early_is_european():
    model, task = at("put")
    mean, deviation = -0.345 * 0.9, 0.3 * math.sqrt(0.9)
    european = stats.norm.cdf(-mean / deviation) - math.exp(-0.27) * stats.norm.cdf(-mean / deviation - deviation)
    assert model.score(task, lambda obs, time: np.full(len(obs), put.HOLD), 0) == pytest.approx(-european, abs=1e-5)


@pytest.mark.usefixtures("undrawn")
def test_a_learned_policy_is_drawn_beside_the_exact_one(tmp_path):
    rcai.train(
        tmp_path, env="put", eta=[0, 20], seeds=2, name="learned", algo="rspg", steps=400, hidden=[8], batch_size=8
    )
    rcai.solve(tmp_path, env="put", tail=0.5, name="best")
    rcai.robustness(tmp_path, episodes=5)
    learned, best = Folder.open(tmp_path).select(None)
    ((_, figure),) = behaviour_figures(Folder.open(tmp_path), [learned], [best], {})
    assert [ax.get_title() for ax in figure.axes[:-1]] == ["learned\nη = 0", "learned\nη = 20", "best at tail 0.5"]
    assert "put-policy.png" in {path.name for path in rcai.plot(tmp_path)}


@pytest.mark.usefixtures("optimised")
def test_the_delta_hedges_score_is_what_the_simulator_gives():
    def policy(obs, key):
        return 100 * hedge.black_scholes(obs[0], obs[1], jax.numpy, jax.scipy.special.ndtr)[1]

    model, task = at("hedge")
    costs = rcai.evaluate(policy, "hedge", episodes=500_000)
    assert model.score(task, delta_hedge, 0.0) == pytest.approx(costs.mean(), abs=0.6)
    assert model.score(task, delta_hedge, 0.02) == pytest.approx(entropic_risk(costs, 0.02), abs=1.5)
