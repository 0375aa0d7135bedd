"""`solve --limit` and `--evar`, against programs and searches over every history."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from support import contents, invoke

import rcai
from rcai.limits import parse_limits

STATES, ACTIONS, HORIZON = 3, 2, 3


def random_problem(seed, path):
    """Costs and fuel have both signs, and one state lacks an action."""
    rng = np.random.default_rng(seed)
    rows = [
        (state, action, rng.integers(STATES), chance, rng.integers(-4, 9) / 2, rng.integers(-1, 4))
        for state, action in list(itertools.product(range(STATES), range(ACTIONS)))[:-1]
        for chance in [(0.5, 0.5), (0.9, 0.1), (0.75, 0.25)][rng.integers(3)]
    ]
    pd.DataFrame(rows, columns=["state", "action", "next state", "probability", "cost", "Fuel"]).to_csv(
        path, index=False
    )
    return rows


def histories(rows):
    """Each whole episode from state 0, as its rows."""
    found = [()]
    for _ in range(HORIZON):
        found = [
            (*past, i) for past in found for i, row in enumerate(rows) if row[0] == (rows[past[-1]][2] if past else 0)
        ]
    return found


def sums(rows, signal, gamma=1.0):
    column = 4 if signal == "cost" else 5
    return np.array([sum(gamma**t * rows[i][column] for t, i in enumerate(each)) for each in histories(rows)])


def every_policy(rows):
    """The chance [policies, episodes] of each episode, under each deterministic policy that remembers its past."""

    def plans(past):
        if len(past) == HORIZON:
            return [{past}]
        state = rows[past[-1]][2] if past else 0
        found = []
        for action in {row[1] for row in rows if row[0] == state}:
            branches = [plans((*past, i)) for i, row in enumerate(rows) if row[:2] == (state, action)]
            found += [set().union(*each) for each in itertools.product(*branches)]
        return found

    episodes = histories(rows)
    chances = np.array([math.prod(rows[i][3] for i in each) for each in episodes])
    return np.array([[each in plan for each in episodes] for plan in plans(())]) * chances


def measured(limit, values):
    """For each budget that a CVaR may have, what the limit averages."""
    if limit.measure == "cvar":
        return [budget + np.maximum(values - budget, 0) / limit.tail for budget in np.unique(values)]
    return [values if limit.measure == "mean" else 1.0 * (values > limit.threshold)]


def brute_force(rows, limits):
    policies, least = every_policy(rows), math.inf
    for terms in itertools.product(*(measured(limit, sums(rows, limit.signal)) for limit in limits)):
        bounds, ones = [limit.bound for limit in limits], [np.ones(len(policies))]
        found = optimize.linprog(policies @ sums(rows, "cost"), np.array(terms) @ policies.T, bounds, ones, [1])
        least = min(least, found.fun if found.success else math.inf)
    return least


def chances_under(policy, rows, limits):
    column = 5 if any(limit.measure != "mean" and limit.signal != "cost" for limit in limits) else 4
    table = policy.assign(so_far=policy.get("so_far", 0.0)).set_index(["t", "state", "so_far", "action"]).probability
    table, found = table.to_dict(), []
    for episode in histories(rows):
        chance, so_far = 1.0, 0.0
        for t, i in enumerate(episode):
            chance *= table.get((t, rows[i][0], so_far, rows[i][1]), 0.0) * rows[i][3]
            so_far += rows[i][column] * ("so_far" in policy)
        found.append(chance)
    return np.array(found)


@pytest.mark.parametrize(
    "forms",
    [
        ["mean(info.fuel)"],
        ["chance(cost > 4)"],
        ["cvar(cost, 0.2)"],
        ["cvar(info.fuel, 0.3)", "mean(info.fuel)"],
        ["chance(info.fuel > 2)", "chance(info.fuel > 4.5)", "mean(info.fuel)"],
    ],
)
def test_the_optimum_is_that_of_all_mixtures_of_all_policies(tmp_path, forms):
    binding = refused = 0
    for seed in range(12):
        rows, texts = random_problem(seed, tmp_path / "p.csv"), []
        policies = every_policy(rows)
        for limit in parse_limits(f"{form} <= 0.5" for form in forms):
            each = (policies @ np.array(measured(limit, sums(rows, limit.signal))).T).min(1)
            free = each[(policies @ sums(rows, "cost")).argmin()]
            bound = each.min() + (0.6 * (free - each.min()) + 1e-3 if seed % 4 else -0.01)
            texts.append(f"{limit.quantity} <= {np.clip(bound, 1e-4, 0.999) if limit.measure == 'chance' else bound}")
        limits = parse_limits(texts)
        least = brute_force(rows, limits)
        if least == math.inf:
            with pytest.raises(rcai.InputError, match="No policy keeps"):
                rcai.solve_file(tmp_path / "p.csv", tmp_path, horizon=HORIZON, limit=texts, start=0)
            refused += 1
            continue

        tables = rcai.solve_file(tmp_path / "p.csv", tmp_path, horizon=HORIZON, limit=texts, start=0).tables
        chances = chances_under(tables["policy"], rows, limits)
        assert (tables["values"].value.item(), chances @ sums(rows, "cost")) == pytest.approx((least, least), abs=1e-7)
        for limit in limits:
            assert (np.array(measured(limit, sums(rows, limit.signal))) @ chances).min() <= limit.bound + 1e-7
        binding += tables["limits"].price.any()
    assert binding >= 2 and refused >= 1


def test_a_stationary_solution_is_that_of_a_long_horizon(tmp_path):
    random_problem(1, tmp_path / "p.csv")

    def solved(bound, **options):
        limit = f"mean(info.fuel) <= {bound}"
        return rcai.solve_file(tmp_path / "p.csv", tmp_path, gamma=0.6, limit=limit, start=0, **options).tables

    bound = solved(99)["limits"].reached.item() - 0.1
    stationary, long = solved(bound), solved(bound, horizon=40)
    assert stationary["limits"].price.item() == pytest.approx(long["limits"].price.item()) != 0
    assert stationary["values"].value.item() == pytest.approx(long["values"].value.item())


PARCEL = """state,action,next state,probability,cost,info.cost
port,sail,home,0.75,0,1
port,sail,home,0.25,2000,1
port,truck,home,1,600,0
"""


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--limit", "chance(cost > 1000) <= 0.1", "--start", "port", "--horizon", 1], 0, "560"),
        (["--limit", "mean(info.cost) <= 0.5", "--start", "port"], 0, "550"),
        (["--limit", "chance(cost > 100) <= 0.1", "--start", "port", "--horizon", 1], 2, "any reaches is 0.25"),
        (["--limit", "mean(info.wind) <= 1", "--start", "port"], 2, "no column headed info.wind"),
        (["--limit", "mean(cost) <= 1"], 2, "--start"),
        (["--limit", "cvar(cost, 0.1) <= 1", "--start", "port"], 2, "Give a horizon"),
        (["--evar", 0.1], 2, "Give a horizon"),
        (["--evar", 0.1, "--tail", 0.1], 2, "only one"),
        (["--evar", 0.1, "--horizon", 1], 0, "600"),
    ],
)
def test_the_command(tmp_path, words, status, said):
    (tmp_path / "parcel.csv").write_text(PARCEL)
    done = invoke("solve", tmp_path / "parcel.csv", "--terminal", "home", *words, "--dir", tmp_path / "results")
    assert done.exit_code == status and said in done.output
    assert (tmp_path / "results").exists() == (status == 0)


@pytest.mark.parametrize(
    ("seed", "tail", "gamma"), [(0, 0.1, 0.7), (1, 0.5, 0.5), (2, 0.9, 1.0), (3, 0.3, 0.9), (4, 1, 0.9)]
)
def test_the_least_evar_is_that_of_the_best_of_all_policies(tmp_path, seed, tail, gamma):
    rows = random_problem(seed, tmp_path / "p.csv")
    totals = sums(rows, "cost", gamma)

    def evar(chances):
        def bound(log_eta):
            return (special.logsumexp(math.exp(log_eta) * totals, b=chances) - math.log(tail)) / math.exp(log_eta)

        return optimize.minimize_scalar(bound, bounds=(-15, 18)).fun

    tables = rcai.solve_file(tmp_path / "p.csv", tmp_path, horizon=HORIZON, gamma=gamma, evar=tail).tables
    least = tables["values"].set_index("state").evar[0]
    assert least == pytest.approx(min(map(evar, every_policy(rows))), abs=1e-5)
    policy = tables["policy"].query("start == 0").assign(probability=1.0)
    assert evar(chances_under(policy, rows, [])) == pytest.approx(least, abs=1e-5)


@pytest.mark.parametrize("limit", ["chance(cost > 900) <= 0.07", "cvar(cost, 0.1) <= 900"])
def test_the_stored_policy_of_inventory_does_in_the_simulator_what_was_computed(tmp_path, limit):
    task = {"env": "inventory", "env_params": {"max_steps_in_episode": 2}}
    solved = rcai.solve(tmp_path, limit=limit, **task)
    mean, reached = solved.reached
    (parsed,) = parse_limits(limit)
    assert rcai.solve(tmp_path, **task).optima[0] + 1 < solved.optima[0] <= mean and reached <= parsed.bound

    rcai.robustness(tmp_path, variant=solved.variant, episodes=100_000)
    costs = pd.read_parquet(tmp_path / "robustness.parquet").cost.to_numpy()
    terms = min(measured(parsed, costs), key=np.mean)
    assert abs(costs.mean() - mean) < 4 * costs.std() / 316 and abs(terms.mean() - reached) < 4 * terms.std() / 316

    before = contents(tmp_path)
    with pytest.raises(rcai.InputError, match="No policy keeps"):
        rcai.solve(tmp_path, limit="chance(cost > 50) <= 0.001", **task)
    assert contents(tmp_path) == before
