"""How often does `certify` pass a policy that is just outside its limit, and one that is well inside?

A controller stakes 1 on each fair bet of bets.py, so every mean, CVaR and chance is known. Each try is one call of
`rcai.certify` with its default number of episodes, on another evaluation seed.
"""

import math
import shutil
import tempfile
from pathlib import Path
from statistics import NormalDist

from scipy import stats

from experiments import bets

TRIES = 200
NORMAL = NormalDist()
HAIR = 1e-6
"""How far outside its limit a policy is."""


def threshold(shape, chance):
    """What the bet's cost passes with this chance."""
    edge = NORMAL.inv_cdf(1 - chance)
    return {"normal": edge, "skewed": math.exp(edge) - math.exp(0.5), "rare loss": 0.0}[shape]


def cases():
    """(bet, where the policy is, limit)"""
    for shape in bets.SHAPES[:3]:
        chance = bets.RARE if shape == "rare loss" else 0.01
        passes = f"chance(cost > {threshold(shape, chance)})"
        yield shape, "just outside", f"{passes} <= {chance * (1 - HAIR)}"
        yield shape, "just outside", f"mean(cost) <= {-HAIR}"
        yield shape, "just outside", f"cvar(cost, {bets.TAIL}) <= {bets.true_cvar(shape) - HAIR}"
        yield shape, "at half the chance", f"{passes} <= {2 * chance}"

    edge = threshold("normal", bets.TAIL)
    excess = NORMAL.pdf(edge) - edge * bets.TAIL
    spread = math.sqrt(bets.TAIL - edge * excess - excess**2) / bets.TAIL  # of (X − VaR)₊/α
    room = 5 * spread / math.sqrt(5000)
    yield "normal", "5 standard errors inside", f"mean(cost) <= {5 / math.sqrt(3000)}"
    yield "normal", "5 standard errors inside", f"cvar(cost, {bets.TAIL}) <= {bets.true_cvar('normal') + room}"


def measure(folder, shape, place, limit, eval_seeds):
    import rcai

    if not (folder := Path(folder) / shape).exists():
        parameters = {"shape": bets.SHAPES.index(shape)}
        rcai.add(f"{bets.__file__}:stake_all", folder, env=f"{bets.__file__}:Bet", env_params=parameters)
    found = []
    for seed in eval_seeds:
        found.append(rcai.certify(folder, limit, eval_seed=seed))
        shutil.rmtree(folder / "certificates")
    passed = sum(each.holds for each in found)
    interval = stats.binomtest(passed, len(found)).proportion_ci()
    return {
        "bet": shape,
        "policy": place,
        "limit": limit.partition("(")[0],
        "episodes": found[0].attempts[0].episodes,
        "tries": len(found),
        "certified": passed / len(found),
        "certified_low": interval.low,
        "certified_high": interval.high,
        "withheld": sum(math.isinf(each.bounds[0]) for each in found) / len(found),
    }


def main():
    from experiments.measure import save

    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(folder, *case, range(i * TRIES, (i + 1) * TRIES)) for i, case in enumerate(cases())]
    save("certificates", rows)


if __name__ == "__main__":
    main()
