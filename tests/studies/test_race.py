"""How `frontier` spends its seeds, on drawn costs."""

import math
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from rcai.studies.race import MOST_MOVES, SearchLearner, rounds

claims = SimpleNamespace(**runpy.run_path(str(ROOT / "experiments" / "frontier_claims.py")))
EPISODES = 500
CVAR, PPO = (
    SearchLearner("cvar", tries_etas=False, is_optional=True),
    SearchLearner("ppo", tries_etas=True, is_optional=True),
)


def search(law, *others, **options):
    """law(learner, η, seed) gives a mean and a deviation. The settings of a seed meet the same episodes."""

    def costs_of(learner, eta, seed):
        mean, spread = law(learner, eta, seed)
        return mean + spread * np.random.default_rng(seed).normal(size=EPISODES)

    return claims.search(costs_of, episodes=EPISODES, learners=(claims.RSAC, *others), **options)


def seeds_of(race):
    return {(candidate.learner.name, candidate.eta): len(cell.seeds) for candidate, cell in race.cells.items()}


def best_at(best):
    return lambda _, eta, __: (0, 0.1 + 0.1 * abs(math.log2(eta / best)) if eta else 1)


def test_rounds_double_up_to_all_the_seeds():
    assert [rounds(seeds) for seeds in (1, 3, 4, 8, 10, 16)] == [[1], [2, 3], [2, 4], [2, 4, 8], [3, 5, 10], [4, 8, 16]]


def test_a_clear_winner_ends_the_race_at_once_and_is_confirmed_on_all_the_fresh_seeds():
    _, best, answer, agents = search(best_at(2))
    assert best.eta == 2 and agents == 2 + 4 + 1 + 2 * 8
    assert answer.startswith("Use rsac at η = 2: on 8 fresh seeds")


@pytest.mark.parametrize(
    ("best", "tried", "beyond"),
    [(1, [0.5], None), (0.25, [0.12, 0.25, 0.5], None), (0.01, [0.12, 0.25, 0.5], 0.06), (16, [16, 32], None)],
)
def test_the_ladder_moves_until_the_best_eta_is_bracketed_but_by_three_rungs_at_most(best, tried, beyond):
    race, winner, _, _ = search(best_at(best))
    assert race.etas == sorted([1, 2, 4, 8, *tried]) and winner.eta == max(best, 0.12)
    assert race.beyond(winner) == beyond


def test_close_rivals_get_every_seed_and_the_better_on_average_wins():
    def law(learner, eta, seed):
        if learner == "cvar":
            return -0.001 if seed < 2 else 0.3, 0.1
        return best_at(2)(learner, eta, seed) if learner == "rsac" else (5, 1)

    race, best, _, _ = search(law, CVAR, PPO)
    assert {key: count for key, count in seeds_of(race).items() if count > 2} == {("rsac", 2): 8, ("cvar", 0): 8}
    assert best == (claims.RSAC, 2)


@pytest.mark.parametrize("failure", [(50, 1), (math.nan, 1)], ids=["far off", "diverged"])
def test_no_benefit_needs_four_seeds_of_every_setting_that_was_named(failure):
    def law(learner, eta, seed):
        return failure if learner == "ppo" else (0.01 * eta, 1)

    race, _, answer, _ = search(law, PPO)
    assert answer.startswith("Risk aversion buys nothing") and "ppo" not in answer
    assert all(count >= 4 if name == "rsac" else count == 2 for (name, _), count in seeds_of(race).items())
    assert search(law, PPO._replace(is_optional=False))[2].startswith("Cannot tell")


def test_a_rung_that_ran_away_gets_no_second_seed_and_no_others_are_spent_on_ruling_a_gain_out():
    race, _, answer, agents = search(
        lambda _, eta, __: (50, 2) if eta == 8 else (0.3 * bool(eta), 1 - 0.05 * bool(eta))
    )
    assert seeds_of(race)["rsac", 8] == 1 and agents == 2 + 4 and "η = 8 failed to learn" in answer


@pytest.mark.parametrize(("level", "tried"), [(-5, []), (5, [("ppo", 2)])], ids=["cvar leads", "the ladder leads"])
def test_an_optional_learner_gets_the_best_rung_unless_the_ladder_has_lost(level, tried):
    race, *_ = search(
        lambda name, eta, seed: (level, 0.1) if name == "cvar" else best_at(2)(name, eta, seed), CVAR, PPO
    )
    assert [key for key in seeds_of(race) if key[0] == "ppo"] == tried


def test_a_race_that_luck_ended_early_does_not_deny_a_benefit():
    _, best, answer, _ = search(lambda _, eta, seed: (-1 if eta == 2 and seed < 2 else 0.01 * eta, 1))
    assert best.eta == 2 and "too few seeds to rule out a gain" in answer and answer.endswith("{'seeds': 16}")


@pytest.mark.parametrize(
    ("options", "eta", "words"),
    [
        ({"metric": "chance", "threshold": 0.2}, 1, "chance of cost > 0.2"),
        ({"metric": "var"}, 2, "VaR of the worst 5%"),
        ({"metric": "evar"}, 4, "EVaR of the worst 5%"),
    ],
)
def test_each_metric_chooses_its_own_best(options, eta, words):
    """VaR is the mean plus 1.645 deviations, and EVaR plus 2.448."""
    laws = {1: (-1.2, 1.4), 2: (0, 0.5), 4: (1, 0.01)}
    _, best, answer, _ = search(lambda _, eta, __: laws.get(eta, (1, 2)), **options)
    assert best.eta == eta and f"lowers the {words}" in answer


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(0.01, 2))
def test_whatever_the_costs_the_winner_had_the_most_seeds_and_was_best_on_them(key, noise):
    def law(learner, eta, seed):
        level = np.random.default_rng([key, len(learner), int(100 * eta)]).normal()
        return level + noise * np.random.default_rng([key, len(learner), int(100 * eta), seed]).normal(), 1

    race, best, _, _ = search(law, CVAR, PPO)
    most = max(seeds_of(race).values())
    finalists = [cell.metrics["cvar"].mean() for cell in race.cells.values() if len(cell.seeds) == most]
    assert len(race.cells[best].seeds) == most and race.cells[best].metrics["cvar"].mean() == min(finalists)
    assert len(race.cells) <= 1 + 1 + 4 + 1 + MOST_MOVES


def test_where_eta_cannot_help_a_benefit_is_seldom_claimed():
    """A quick form of experiments/frontier_claims.py."""
    assert claims.outcomes(claims.normal, 20, episodes=200).claimed.mean() <= 0.1
    assert claims.outcomes(claims.best_below_the_ladder, 3).claimed.all()
