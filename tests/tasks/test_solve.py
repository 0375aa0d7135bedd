"""Exact policies, stored by `solve` and run through the real simulator."""

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import contents, table

import rcai
from rcai.errors import InputError
from rcai.exact import entropic_risk
from rcai.reporting.figures.selection import behaviour_figures
from rcai.store.folder import Folder
from rcai.tasks import built_in
from rcai.tasks.builtin import point_mass

pytestmark = pytest.mark.usefixtures("optimised")

# The share by which a stored policy or its lattice may miss the optimum.
SLACK = {"inventory": 0, "hedge": 0.01, "put": 0.001, "point-mass": 0.01, "maze": 0, "cliff": 0.005}
# The η that docs/built-in-tasks.md suggests for each task.
SUGGESTED_ETA = {"inventory": 0.005, "hedge": 0.02, "put": 20.0, "point-mass": -0.5, "maze": 0.02, "cliff": 0.2}
EPISODES = 4000
RARE_FALLS = 100_000  # a few walks that fall three times carry much of the cliff's ρ


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    """For a task's name: a folder with its evaluated policies at 0 and at the suggested η, and what `solve` said."""
    made = {}

    def of(name):
        if name not in made:
            folder = tmp_path_factory.mktemp(name)
            made[name] = folder, rcai.solve(folder, env=name, eta=[0, SUGGESTED_ETA[name]], gamma=1)
            rcai.robustness(folder, episodes=RARE_FALLS if name == "cliff" else EPISODES)
        return made[name]

    return of


def costs_at(folder, eta):
    return table(folder, "robustness").query(f"eta == {eta}").cost.to_numpy()


@pytest.mark.parametrize("name", SLACK)
@pytest.mark.slow
def test_the_simulator_gives_each_policy_its_optimum(solved, name):
    folder, result = solved(name)
    for eta, optimum in result.optima.items():
        costs = costs_at(folder, eta)
        sampled = entropic_risk(costs, eta)
        error = stats.sem(np.exp(eta * (costs - sampled)) / eta if eta else costs)
        assert sampled == pytest.approx(optimum, abs=4 * error + (SLACK[name] + 1e-6) * abs(optimum))


@pytest.mark.parametrize("name", SLACK)
def test_the_suggested_eta_changes_the_policy(solved, name, monkeypatch):
    monkeypatch.setattr(point_mass, "_SCORED_STARTS", 16)
    (folder, result), known = solved(name), built_in(name)
    eta = SUGGESTED_ETA[name]

    def score(solved_for):
        policy = rcai.load_policy(folder, solved_for)
        return known.model.score(known.task, lambda obs, time: policy(obs, time=time), eta)

    optimum = result.optima[eta]
    assert score(eta) == pytest.approx(optimum, rel=SLACK[name] + 1e-6)
    assert score(0) > optimum + 0.1 * abs(optimum)


@pytest.mark.parametrize("name", SLACK)
def test_each_task_has_a_figure_and_small_policies(solved, name):
    folder = Folder.open(solved(name)[0])
    (variant,) = folder.select(None)
    assert (variant.settings["episodic"], variant.settings["gamma"], variant.policy["needs"]) == (True, 1, ["time"])
    assert sum(map(len, contents(folder.home(variant.name)).values())) < 2 * 5e6  # two values of η
    ((_, figure),) = behaviour_figures(folder, [variant], [], {})
    figure.draw_without_rendering()
    assert all(ax.collections for ax in figure.axes)


def test_the_recorded_behaviour_is_the_optimal_policys(solved):
    ends = table(solved("maze")[0], "paths").groupby("eta").agg({"step": "max", "y": "max"})
    assert ends.to_numpy().tolist() == [[6, 1], [14, 5]]
    paths = table(solved("point-mass")[0], "paths")
    assert (np.hypot(paths.x - 0.5, paths.y - 0.5) <= 0.3).groupby(paths.eta).any().to_dict() == {-0.5: True, 0: False}
    stock = table(solved("inventory")[0], "policy").query("step == 3").stock.tolist()
    assert stock[0] <= 30 and stock[1] > 80
    shares = table(solved("hedge")[0], "policy").query("price == 99").shares.tolist()
    assert shares[0] == 0 and 35 < shares[1] < 55
    exercised = table(solved("put")[0], "policy").query("price < 0.8").groupby("eta").exercise.mean().tolist()
    assert exercised == [0, 1]


@pytest.mark.parametrize(("name", "tail"), [("inventory", 0.05), ("put", 0.5), ("point-mass", 0.2), ("cliff", 0.2)])
@pytest.mark.slow
def test_the_simulator_gives_the_cvar_policy_its_optimum(tmp_path, solved, name, tail):
    def sampled(costs):
        threshold = np.quantile(costs, 1 - tail)
        terms = threshold + np.maximum(costs - threshold, 0) / tail
        return terms.mean(), stats.sem(terms)

    shorter = {"max_steps_in_episode": 12} if name == "cliff" else {}  # which is enough to reach the goal
    optimum = rcai.solve(tmp_path, env=name, tail=tail, env_params=shorter).optima[0]
    rcai.robustness(tmp_path, episodes=EPISODES)
    cvar, error = sampled(costs_at(tmp_path, 0))
    assert cvar == pytest.approx(optimum, abs=4 * error + 2 * SLACK[name] * abs(optimum))
    if name == "inventory":  # a separate solver's figures
        assert optimum == pytest.approx(2688.7, abs=0.05) and rcai.load_policy(tmp_path).weights["first_budget"] == 2521
        assert sampled(costs_at(solved(name)[0], 0.005))[0] > cvar + 4 * error


def test_each_request_is_a_variant_of_its_own(tmp_path):
    requests = [{}, {"tail": 0.1}, {"tail": 0.9}, {"epsilon": 0.5}, {"env_params": {"guard_prob": 0}}, {"epsilon": 0}]
    results = [rcai.solve(tmp_path, env="maze", **request) for request in requests]
    endings = ["", "-tail0.1", "-tail0.9", "-epsilon0.5", "-guard_prob0", ""]
    assert [result.variant for result in results] == [f"maze-exact{ending}" for ending in endings]
    assert results[0] == results[-1] and results[4].optima == {0: -10}


def test_a_soft_policy_samples_the_gibbs_law(tmp_path):
    """With two steps, holding gains the next step's expected payoff, and exercising gains nothing."""
    rcai.solve(tmp_path, env="put", epsilon=0.05, env_params={"max_steps_in_episode": 2})
    known = built_in("put")
    gain = -known.model.optimum(known.task.with_parameters({"max_steps_in_episode": 2}), 0)
    policy, obs = rcai.load_policy(tmp_path), np.tile([1.0, 2.0], (20_000, 1))
    assert policy(obs, jax.random.key(0), time=0).mean() == pytest.approx(1 / (1 + np.exp(gain / 0.05)), abs=0.015)
    with pytest.raises(InputError, match="time="):
        policy(obs[0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"env": "put", "gamma": 0.9}, "Leave gamma at 1"),
        ({"env": "lqg", "gamma": 1}, "below 1"),
        ({"env": "lqg", "tail": 0.1}, "no exact solution for a tail"),
        ({"env": "hedge", "tail": 0.1}, "too many states"),
        ({"env": "hedge", "eta": [0, 1]}, "solved for eta from"),
        ({"env": "hedge", "epsilon": 1}, "Leave epsilon at 0"),
        ({"env": "maze", "tail": 0.1, "eta": 0.01}, "no eta"),
        ({"env": "maze", "tail": 0}, "above 0"),
        ({"env": "maze", "tail": "0.1"}, "must be a number"),
        ({"env": "maze", "env_params": {"guard_prob": 2}}, "between 0 and 1"),
        ({"env": "maze", "env_params": {"max_steps_in_episode": 100_000}}, "up to 250 steps"),
        ({"env": "inventory", "env_params": {"bulk_size": 0.5}}, "whole bulk_size"),
        ({"env": "inventory", "tail": 0.1, "env_params": {"shortage": 1e6, "holding": 1e6}}, "too many"),
        ({"env": "point-mass", "tail": 0.1, "env_params": {"penalty": 1}}, "avoids the disc"),
        ({"env": "CartPole-v1"}, "exact solution"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        rcai.solve(tmp_path / "results", **options)
    assert not (tmp_path / "results").exists()


def test_animate_shows_the_episode_that_robustness_scored(solved, monkeypatch):
    folder, shown = solved("cliff")[0], []
    with Image.open(rcai.animate(folder)) as gif:
        assert gif.n_frames > 5
    monkeypatch.setattr("rcai.evaluation.animate.gif", lambda *arguments: shown.extend(arguments[2:]) or b"")
    rcai.animate(folder, eta=0, eval_seed=0)
    (clip,), label = shown
    path = table(folder, "paths").query("eta == 0 and episode == 0")
    np.testing.assert_allclose(2 * clip.obs + [4, 2], path[["x", "y"]], atol=1e-5)
    assert "episode 0 of training seed 0" in label
    walking = path[1:][np.hypot(path.x - 8, path.y)[1:] > 1]
    assert len(walking) + 10 * (walking.y < 0).sum() == costs_at(folder, 0)[0]
    with pytest.raises(InputError, match="pendulum, lqg, cliff, not maze"):
        rcai.animate(solved("maze")[0])
