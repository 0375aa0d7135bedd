"""How often does `rcai frontier` claim a benefit where η cannot help?

Every setting draws its episode costs from one law, so the true CVaRs are equal. The costs are stored and
read as real evaluations are, and frontier's own code chooses and confirms. For contrast, the same test is
also made on the seeds that chose. The last row has a true benefit, to show that one can be found.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from rcai.analysis.summary import cells_of
from rcai.store.batches import Batch, BatchStore
from rcai.store.episodes import Way, save_evaluation
from rcai.store.folder import Folder, Variant
from rcai.studies import choice
from rcai.studies.search import SEEDS

ETAS = (0.0, 1.0, 2.0, 4.0, 8.0)
SUMMARY = Path(__file__).parent / "summaries" / "frontier-claims.csv"


def normal(rng, shape):
    """Costs [settings, seeds, episodes]. Each agent has its own luck in training."""
    return rng.normal(size=shape) + 0.1 * rng.normal(size=(*shape[:2], 1))


def skewed(rng, shape):
    """A seed's settings meet the same episodes, and respond to them alike in part."""
    return np.exp(0.8 * rng.normal(size=shape[1:]) + 0.6 * rng.normal(size=shape))


def rare_loss(rng, shape):
    return rng.normal(size=shape) + 500 * (rng.random(shape) < 1 / 500)


def stuck_seeds(rng, shape):
    return normal(rng, shape) + 5 * (rng.random((*shape[:2], 1)) < 0.15)


def diverged_seeds(rng, shape):
    return np.where(rng.random((*shape[:2], 1)) < 0.15, np.nan, normal(rng, shape))


def true_benefit(rng, shape):
    """Above η = 0, the spread is a fifth smaller."""
    return normal(rng, shape) * np.where(np.array(ETAS) > 0, 0.8, 1)[:, None, None]


LAWS = (normal, skewed, rare_loss, stuck_seeds, diverged_seeds, true_benefit)


def claims(law, searches, seeds=SEEDS, episodes=2000):
    """The shares of searches that claim a benefit: as frontier judges, and if it judged on the seeds that chose."""
    rng, claimed = np.random.default_rng(0), []
    agents = tuple((eta, seed) for eta in ETAS for seed in range(2 * seeds))
    choosing, fresh = range(seeds), range(seeds, 2 * seeds)
    with tempfile.TemporaryDirectory() as path:
        folder, variant = Folder(path), Variant("bet", {"algo": "rsac", "env": "bet"}, {}, {}, {}, "cpu")
        folder.create()
        folder.register(variant)
        BatchStore(folder, variant).save(Batch("bet", agents, 1, 1, "cpu", finished=True))
        for _ in range(searches):
            costs = law(rng, (len(ETAS), 2 * seeds, episodes)).reshape(len(agents), episodes)
            cells = cells_of([save_evaluation(folder, variant, Way(0, True), {}, agents, costs)])
            best, neutral = choice.choose(cells, choosing), cells[0]
            tests = [None if best is neutral else choice.confirm(best, neutral, on) for on in (fresh, choosing)]
            claimed.append([choice.is_benefit(test) for test in tests])
    return np.mean(claimed, 0)


if __name__ == "__main__":
    searches, rows = 200, []
    for law in LAWS:
        fresh, reused = claims(law, searches)
        high = stats.binomtest(round(fresh * searches), searches).proportion_ci().high
        rows.append((law.__name__, searches, fresh, high, reused))
    table = pd.DataFrame(rows, columns=["law", "searches", "claimed", "claimed_high", "claimed_without_fresh_seeds"])
    table.round(3).to_csv(SUMMARY, index=False)
    print(table.round(3).to_string(index=False))
