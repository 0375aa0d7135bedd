"""How often does `rcai frontier` claim a benefit where η cannot help, and what does stopping early lose?

Each setting's episode costs are drawn from a law, and frontier's own code races, confirms and concludes.
In the first laws the true CVaRs are equal. In the last ones they differ, and are known. No agent is trained.
"""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from rcai.stats.comparisons import Pair
from rcai.stats.metrics import Measures, per_seed
from rcai.stats.summary import Cell
from rcai.store.episodes import Evaluation, EvaluationProtocol
from rcai.store.folder import Variant
from rcai.studies.answer import Evidence, conclude, confirm
from rcai.studies.race import RUNGS, Race, SearchLearner, rounds
from rcai.studies.search import SEEDS

SUMMARY = Path(__file__).parent / "summaries" / "frontier-claims.csv"
RSAC = SearchLearner("rsac", tries_etas=True)


def normal(rng, luck, eta):
    """One agent's costs. All settings of a seed share the `luck` of its episodes, and each has its own in training."""
    return 0.6 * luck + 0.8 * rng.normal(size=luck.shape) + 0.1 * rng.normal()


def skewed(rng, luck, eta):
    return np.exp(0.8 * luck + 0.6 * rng.normal(size=luck.shape))


def rare_loss(rng, luck, eta):
    return rng.normal(size=luck.shape) + 500 * (rng.random(luck.shape) < 1 / 500)


def stuck_seeds(rng, luck, eta):
    return normal(rng, luck, eta) + 5 * (rng.random() < 0.15)


def diverged_seeds(rng, luck, eta):
    return normal(rng, luck, eta) * (math.nan if rng.random() < 0.15 else 1)


def spread_at(eta, best):
    """It is a quarter lower at the `best` η than at 0, and climbs back within three rungs."""
    return 1 - 0.25 * max(1 - (math.log2(eta / best) / 3) ** 2, 0) if eta else 1


def best_on_the_ladder(rng, luck, eta):
    return normal(rng, luck, eta) * spread_at(eta, 4)


def best_below_the_ladder(rng, luck, eta):
    return normal(rng, luck, eta) * spread_at(eta, 0.25)


LAWS = (normal, skewed, rare_loss, stuck_seeds, diverged_seeds, best_on_the_ladder, best_below_the_ladder)
BEST = {best_on_the_ladder: 4, best_below_the_ladder: 0.25}


def search(costs_of, seeds=SEEDS, episodes=2000, learners=(RSAC,), metric="cvar", threshold=None):
    """The race, its winner, the conclusion and the agents that it took. costs_of(learner, η, seed) gives [episodes]."""
    measures, agents = Measures((metric,), threshold=threshold), {}

    def cell(candidate, wanted):
        name, eta = candidate.learner.name, candidate.eta
        for seed in set(wanted) - {seed for own, seed in agents if own == candidate}:
            agents[candidate, seed] = per_seed(costs_of(name, eta, seed)[None], None, measures)
        rows = [agents[candidate, seed] for seed in wanted]
        figures = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
        variant = Variant(name, {"algo": name, "env": "bet"}, {}, {}, {}, "cpu")
        return Cell(
            Evaluation(Path(), variant, EvaluationProtocol(0, True), {}, episodes),
            {},
            eta,
            np.array(wanted),
            figures,
            measures,
        )

    race = Race(learners, metric, lambda candidates, on: [cell(each, on) for each in candidates], lambda _: RUNGS)
    best = race.carry_out(rounds(seeds))
    fresh = confirmation = None
    if best != race.neutral:
        fresh = Pair(*(cell(each, range(seeds, 2 * seeds)) for each in (best, race.neutral)))
        confirmation = confirm(fresh, metric)
    evidence = Evidence([race.cells[each] for each in race.judged], fresh, metric, seeds, {}, horizon=50)
    return race, best, conclude(evidence, confirmation, str), len(agents)


def outcomes(law, searches, episodes=2000):
    """A row for each search."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(searches):
        luck = rng.normal(size=(2 * SEEDS, episodes))
        _, best, answer, agents = search(lambda _, eta, seed, luck=luck: law(rng, luck[seed], eta), episodes=episodes)
        missed = (spread_at(best.eta, BEST[law]) - 0.75) / 0.25 if law in BEST else math.nan
        rows.append((answer.startswith("Use"), answer.startswith("Risk aversion buys nothing"), agents, missed))
    return pd.DataFrame(rows, columns=["claimed", "denied", "agents", "gain_missed"])


if __name__ == "__main__":
    searches = 200
    table = pd.DataFrame({law.__name__: outcomes(law, searches).mean() for law in LAWS}).T.rename_axis("law")
    table.insert(0, "searches", searches)
    highs = [stats.binomtest(round(share * searches), searches).proportion_ci().high for share in table.claimed]
    table.insert(2, "claimed_high", highs)
    table.round(3).to_csv(SUMMARY)
    print(table.round(3).to_string())
