"""Training under limits, beside the exact optima. See docs/certificates.md.

python -m experiments.limited [PART ...]. The seconds mean something only on an idle machine.
"""

import sys
import time

import jax
import numpy as np
import pandas as pd
from gymnax.environments import spaces
from scipy import optimize

import rcai
from experiments.hard_tasks import Position, Task
from experiments.measure import ROOT, save_part
from rcai.limits import column_of, parse_limit
from rcai.stats.bounds import bound_of
from rcai.tasks import built_in

FOLDER = ROOT / "runs" / "limited"
SEEDS = {"first_seed": 20, "seeds": 10}
EPISODES = 200_000


class Vessel(Task):
    """Hold a vessel's temperature. Moving the valve wears it, by the square of the move."""

    steps = 30
    actions = spaces.Box(-4.0, 4.0, (1,))
    keeps, noise, effort, reach = 0.95, 0.5, 0.1, 2.0

    def start(self, key):
        return self.reach * jax.random.uniform(key, (1,), minval=-1)

    def step_env(self, key, state, action, params):
        at = self.keeps * state.at + action + self.noise * jax.random.normal(key)
        wear = action[0] ** 2
        return at, Position(time=state.time + 1, at=at), -(at[0] ** 2 + self.effort * wear), False, {"wear": wear}

    @classmethod
    def at_price(cls, price):
        """The mean cost and wear of the best policy when wear has this price, by Riccati's recursion."""
        value, gains = 0.0, []
        for _ in range(cls.steps):
            gains.insert(0, cls.keeps * (1 + value) / (1 + value + cls.effort + price))
            value = (1 + value) * (cls.keeps - gains[0]) ** 2 + (cls.effort + price) * gains[0] ** 2
        square, cost, wear = cls.reach**2 / 3, 0.0, 0.0
        for gain in gains:
            wear += gain**2 * square
            square = (cls.keeps - gain) ** 2 * square + cls.noise**2
            cost += square
        return cost + cls.effort * wear, wear

    @classmethod
    def optimum(cls, most_wear):
        return cls.at_price(optimize.brentq(lambda price: cls.at_price(price)[1] - most_wear, 0, 1e3))[0]


def timed(folder, **options):
    """The agents, and the CPU-seconds that they took, with the compilation."""
    began = time.process_time()
    trained = rcai.train(folder, **options)
    print(*trained.warnings, sep="\n")
    return trained, (time.process_time() - began) / trained.trained if trained.trained else np.nan


def evaluated(folder, limit, episodes):
    """For each seed of the variant `limited`, its mean cost and what the limit measures."""
    rcai.robustness(folder, variant="limited", episodes=episodes, deterministic=True)
    rows = pd.read_parquet(folder / "robustness.parquet", filters=[("variant", "==", "limited")]).groupby("seed")
    figures = rows[column_of(limit.signal)].agg(lambda sums: bound_of(limit, sums.to_numpy(), 0.05).estimate)
    return rows.cost.mean(), figures


def row_of(part, env, text, optimum, episodes=EPISODES, seeds=SEEDS, **options):
    folder, limit = FOLDER / part, parse_limit(text)
    trained, seconds = timed(folder, env=env, limit=text, name="limited", **seeds, **options)
    costs, figures = evaluated(folder, limit, episodes)
    row = {"part": part, "limit": text, "seeds": len(trained.agents), "kept": (figures <= limit.bound).sum()}
    row |= {"figure": figures.mean(), "worst_figure": figures.max(), "cost": costs.mean(), "worst_cost": costs.max()}
    return row | {"optimum": optimum, "percent": 100 * (costs.mean() - optimum) / abs(optimum), "seconds": seconds}


def certified(row):
    return row | {"certified": rcai.certify(FOLDER / row["part"]).holds}


def of_inventory(part, text):
    known = built_in("inventory")
    return certified(row_of(part, "inventory", text, known.limited.limited_policy(known.task, parse_limit(text))[0]))


def chance():
    return of_inventory("chance", "chance(cost > 3000) <= 0.02")


def cvar():
    return of_inventory("cvar", "cvar(cost, 0.05) <= 2900")


def signal():
    half = round(Vessel.at_price(0)[1] / 2, 2)
    return certified(row_of("signal", f"{__file__}:Vessel", f"mean(info.wear) <= {half}", Vessel.optimum(half)))


def impossible():
    """The least CVaR that any policy has is 2688."""
    return row_of("impossible", "inventory", "cvar(cost, 0.05) <= 2500", np.nan, seeds=SEEDS | {"seeds": 2})


def free():
    """The time without a limit."""
    trained, seconds = timed(FOLDER / "free", env="inventory", **SEEDS)
    return {"part": "free", "seeds": len(trained.agents), "seconds": seconds}


def hazard():
    """At most 10 steps of 1,000 above the speed. The hazard itself costs nothing. `optimum` is that of free agents."""
    folder = FOLDER / "hazard"
    task = {"env": "playground:CartpoleSwingup", "hazard": "speed", "env_params": {"hazard_penalty": 0.0}}
    seeds = SEEDS | {"seeds": 3}
    _, free_seconds = timed(folder, name="free", **task, **seeds)
    rcai.robustness(folder, variant="free", episodes=200, deterministic=True)
    rows = pd.read_parquet(folder / "robustness.parquet", filters=[("variant", "==", "free")])
    row = row_of("hazard", text="mean(info.cost) <= 10", optimum=rows.cost.mean(), episodes=200, seeds=seeds, **task)
    return row | {"free_figure": rows.info_cost.mean(), "free_seconds": free_seconds}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (chance, cvar, signal, impossible, free, hazard)}
    for name in sys.argv[1:] or parts:
        save_part("limited", [parts[name]()], "part")
