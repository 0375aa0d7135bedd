"""Named numbers that a learner reports, averaged between two rows of the log. No learning depends on them."""

from collections.abc import Iterable, Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from rcai.simulation.player import Total

EPISODES = ("cost", "cost_variance")
"""Every learner reports these, through `with_episodes`."""
RESERVED = (*EPISODES, "variant", "eta", "seed", "step", "episodes", "cost_std", "cap_bias", "epsilon", "at_bound")
"""The columns of the log that no learner reports."""
OF_CAP = ("cap_rate", "cap_excess")

Tally = dict[str, dict[str, PyTree]]
"""For each name, a `total` and a `count`. Episodes' costs count from an `origin`, the first of them, so that a
large constant in them does not round their differences away."""


def empty(names: Iterable[str], shape: tuple[int, ...] = ()) -> Tally:
    zero = np.zeros(shape, np.float32)
    tally = {name: {"total": zero, "count": zero} for name in (*EPISODES, *names)}
    tally["cost"]["origin"] = zero
    return tally


def with_values(tally: Tally, values: Mapping[str, Array], count: Array | int = 1) -> Tally:
    """Add `values`, each a sum over `count` things."""
    return tally | {
        name: tally[name] | {"total": tally[name]["total"] + value, "count": tally[name]["count"] + count}
        for name, value in values.items()
    }


def with_episodes(tally: Tally, spent: Total, ended: Bool[Array, " n"]) -> Tally:
    """Add the episodes that have `ended`."""
    before = tally["cost"]
    origin = jnp.where(before["count"] > 0, before["origin"], spent.rounded[ended.argmax()])
    costs = jnp.where(ended, (spent.rounded - origin) + spent.rest, 0.0)
    count = ended.sum()

    # Welford's update of the squares about the mean.
    new_mean = (before["total"] + costs.sum()) / jnp.maximum(before["count"] + count, 1)
    old_mean = jnp.where(before["count"] > 0, before["total"] / jnp.maximum(before["count"], 1), new_mean)
    squares = jnp.where(ended, (costs - old_mean) * (costs - new_mean), 0.0).sum()
    tally = tally | {"cost": before | {"origin": origin}}
    return with_values(tally, {"cost": costs.sum(), "cost_variance": squares}, count)


def of_cap(z: Array, cap: Array, where: Array | None = None) -> dict[str, Array]:
    """For samples with ηδ = `z`: the share above the cap, and the mean of what the cap cuts from exp(ηδ)."""
    cut = jnp.exp(jnp.clip(z, cap, 60.0)) - jnp.exp(cap)  # 60 keeps the sum within float32
    return {
        "cap_rate": jnp.mean(z > cap, where=where),
        "cap_excess": jnp.mean(jnp.where(z > cap, cut, 0.0), where=where),
    }


def log_row(tally: Tally, etas: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of the log, from tallies with an entry per agent. A mean of nothing is NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        row = {name: entry["total"] / entry["count"] for name, entry in tally.items()}
        row["cost"] = row["cost"].astype(np.float64) + tally["cost"]["origin"]
        row["episodes"] = count = tally["cost"]["count"]
        row["cost_std"] = np.sqrt(np.maximum(row.pop("cost_variance"), 0) * count / (count - 1))
        row["cost_std"][count < 2] = np.nan
        # At the capped fixed point the capped weights average 1, so ρ_η(δ) = log(1 + excess)/η.
        uncapped = np.full(len(etas), np.nan)
        row["cap_bias"] = np.log1p(row.pop("cap_excess", uncapped)) / np.where(etas == 0, 1, np.abs(etas))
    return {"cap_rate": uncapped} | row
