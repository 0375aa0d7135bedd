"""How often does `report` name an agent as beaten on its own objective, where none is?

Each law draws the episode costs of an agent and of a rival whose true objective is no better. The hard ones
give the rival a heavier tail, which a sample mostly misses. The costs are stored and read as real evaluations are.
The last rows have a true loss, to show that one can be found. No agent is trained.
"""

import math
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from rcai.stats.suboptimal import defeats
from rcai.stats.summary import cells_of
from rcai.store.batches import Batch, BatchStore
from rcai.store.episodes import EvaluationProtocol, save_evaluation
from rcai.store.folder import Folder, Variant

SUMMARY = Path(__file__).parent / "summaries" / "false-defeats.csv"


def alike(draw):
    return lambda rng, shape: (draw(rng, shape), draw(rng, shape))


def normal(rng, shape):
    return rng.normal(size=shape)


def lognormal(rng, shape):
    return rng.lognormal(0, 1.5, shape)


def pareto(rng, shape):
    """Its variance is infinite."""
    return rng.pareto(1.5, shape)


def rare_loss(rng, shape):
    return normal(rng, shape) + 500 * (rng.random(shape) < 1 / 500)


def wider(eta):
    """ρ_η of a normal cost is its mean plus ησ²/2."""
    return lambda rng, shape: (normal(rng, shape) + 4 * eta, 3 * normal(rng, shape))


def exponential(eta):
    """ρ_η of an exponential cost of mean 1 is −log(1 − η)/η."""
    return lambda rng, shape: (0.1 * normal(rng, shape) - math.log1p(-eta) / eta - eta / 200, rng.exponential(1, shape))


def insured(eta, chance, loss):
    """The agent pays just what a rare loss is worth at its η, and the rival bears the loss."""
    premium = math.log1p(chance * math.expm1(eta * loss)) / eta if eta else chance * loss
    return lambda rng, shape: (normal(rng, shape) + premium, normal(rng, shape) + loss * (rng.random(shape) < chance))


def lottery(rng, shape):
    """The agent pays 1 for a rare gain that is worth as much."""
    return normal(rng, shape) + 1 - 500 * (rng.random(shape) < 1 / 500), normal(rng, shape)


def worse(draw, shift=0.0, factor=1.0):
    return lambda rng, shape: (factor * draw(rng, shape) + shift, draw(rng, shape))


LAWS = {
    "equal: normal, η = 1": (1, None, alike(normal)),
    "equal: lognormal, η = 0": (0, None, alike(lognormal)),
    "equal: lognormal, η = 0.1": (0.1, None, alike(lognormal)),
    "equal: Pareto, CVaR": (0, 0.05, alike(pareto)),
    "equal: a loss at 1 in 500, η = 0.01": (0.01, None, alike(rare_loss)),
    "equal: a loss at 1 in 500, CVaR": (0, 0.05, alike(rare_loss)),
    "a rival of three times the spread, η = 1": (1, None, wider(1)),
    "a rival of three times the spread, η = 2": (2, None, wider(2)),
    "a rival of a third of the spread, η = -1": (-1, None, lambda rng, shape: wider(-1)(rng, shape)[::-1]),
    "a rival with an exponential tail, η = 0.9": (0.9, None, exponential(0.9)),
    "a rival with an exponential tail, η = 0.999": (0.999, None, exponential(0.999)),
    "a rival with a loss at 1 in 500, η = 0": (0, None, insured(0, 1 / 500, 500)),
    "a rival with a loss at 1 in 500, η = 0.5": (0.5, None, insured(0.5, 1 / 500, 20)),
    "an agent with a gain at 1 in 500, η = 0": (0, None, lottery),
    "unseen: a rival with a loss at 1 in 5,000, η = 0.5": (0.5, None, insured(0.5, 1 / 5000, 20)),
    "true: worse by half a deviation, η = 0": (0, None, worse(normal, shift=0.5)),
    "true: worse by two deviations, η = 1": (1, None, worse(normal, shift=2)),
    "true: twice the spread, CVaR": (0, 0.05, worse(normal, factor=2)),
    "true: three times an exponential cost, η = 0.5": (
        0.5,
        None,
        worse(lambda rng, shape: rng.exponential(1, shape), factor=3),
    ),
}
"""For each, the agent's η and tail, and what draws its costs and its rival's."""


def named(law, reports, seeds=5, episodes=1000):
    """The share of reports that name any of the agent's seeds."""
    eta, tail, draw = LAWS[law]
    rng, count = np.random.default_rng(2), 0
    own = {"algo": "cvar" if tail else "rsac", "env": "bet", "episodic": True, "tail": tail}
    variants = [
        Variant("agent", own, {}, {}, {}, "cpu"),
        Variant("rival", {"algo": "rsac", "env": "bet"}, {}, {}, {}, "cpu"),
    ]
    agents = tuple((float(eta), seed) for seed in range(seeds))
    with tempfile.TemporaryDirectory() as path:
        folder = Folder(path)
        folder.create()
        for variant in variants:
            folder.register(variant)
            BatchStore(folder, variant).save(Batch(variant.name, agents, 1, 1, "cpu", finished=True))
        for _ in range(reports):
            drawn = zip(variants, draw(rng, (seeds, episodes)), strict=True)
            saved = [
                save_evaluation(folder, variant, EvaluationProtocol(0, True), {}, agents, costs)
                for variant, costs in drawn
            ]
            count += bool(defeats(cells_of(saved)))
    return count / reports


if __name__ == "__main__":
    reports, rows = 200, []
    for law in LAWS:
        share = named(law, reports)
        high = stats.binomtest(round(share * reports), reports).proportion_ci().high
        rows.append((law, reports, share, high, named(law, reports, seeds=1)))
    table = pd.DataFrame(rows, columns=["law", "reports", "named", "named_high", "named_with_one_seed"]).round(3)
    table.to_csv(SUMMARY, index=False)
    print(table.to_string(index=False))
