"""Whether agents' critics foresaw the costs that followed, from the training log."""

import numpy as np
import pandas as pd

from rcai.stats.likeness import is_own_learner
from rcai.store.folder import Variant

_AGENT = ["eta", "seed"]
_RELATIVE = 0.25
_BLUR = 5
"""A sound critic errs by less than this many ε a step."""


def far_values(variant: Variant, agents: pd.DataFrame, late: pd.DataFrame) -> pd.DataFrame:
    """Those `agents` whose critics' `value`, in the `late` rows of the log, nothing in their costs accounts for.

    `agents` has the `cost`, `spread` and number of each one's last `episodes`.
    """
    settings = variant.settings
    if is_own_learner(variant) or settings["algo"] == "cvar" or settings.get("limit"):  # they value other costs
        return agents[:0]
    columns = ["start_value", "q", "entropy", "epsilon"]
    logged = late.reindex(columns=[*_AGENT, *columns]).astype(float).groupby(_AGENT).median()
    agents = agents.join(logged, _AGENT)
    length = late.step.max() / 5 / agents.episodes  # of an episode, or somewhat more

    is_at_starts = agents.start_value.notna()
    value = agents.start_value.where(is_at_starts, agents.q)
    low, high = np.where(is_at_starts, _at_starts(variant, agents), _anywhere(variant, agents, length))
    # A value also holds ε log π, and a premium for risk, which is at most the distance to the furthest episode.
    soft = (agents.epsilon * (agents.entropy.abs() + _BLUR) * length).fillna(0)
    premium = agents.spread * np.sqrt(agents.episodes)
    rounding = 1e-4 * agents.cost.abs()
    is_high = value > high + soft + rounding + premium * (agents.eta > 0)
    is_low = value < low - soft - rounding - premium * (agents.eta < 0)
    return agents.assign(value=value)[is_high | is_low]


def _at_starts(variant: Variant, agents: pd.DataFrame) -> np.ndarray:
    """The range of a sound value of an episode's start. A constant in every cost does not widen it."""
    gain = (variant.chosen.get("random_cost", 0.0) - agents.cost).abs()
    slack = agents.spread + _RELATIVE * np.minimum(agents.cost.abs(), gain)
    return np.array([agents.cost - slack, agents.cost + slack])


def _anywhere(variant: Variant, agents: pd.DataFrame, length: pd.Series) -> np.ndarray:
    """The range of a sound mean Q. That is over all the states that were met, also by random actions, so it is wide."""
    at_random, spread, step = (
        variant.chosen.get(name, np.nan) for name in ("random_cost", "random_cost_std", "step_scale")
    )
    gamma = variant.settings.get("gamma", 1.0)
    ahead = length if gamma == 1 else 1 / (1 - gamma)
    episodes_ahead = np.maximum(2 * ahead / length, 1)
    slack = 3 * np.maximum(agents.spread, spread) * episodes_ahead + 2 * step * ahead
    low = np.minimum(agents.cost.clip(upper=0), at_random)
    high = np.maximum(agents.cost.clip(lower=0), at_random)
    return np.array([low * episodes_ahead - slack, high * episodes_ahead + slack])
