"""Static CVaR: minimise the mean of the worst share α of episodes, by giving the agent a budget.

CVaR_α(C) = min over b of b + E[(C − b)₊]/α (Rockafellar and Uryasev, 2000). For each b that is an expected
cost, once the state holds the overdraft: the cost so far, less b (Bäuerle and Ott, 2011). So one agent
learns all budgets at once, and the best is chosen when it has finished.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Scalar

from rcai.learning.auto.normalisation import Units
from rcai.learning.losses import ramp
from rcai.learning.objectives.objective import Objective
from rcai.learning.selection import Trials, select
from rcai.policies.networks import InputMap, Weights
from rcai.simulation.player import COST, Transition

MEAN_WEIGHT = 0.02
"""The objective is CVaR plus this much of the mean. With none, an agent far within its budget would waste it."""
CANDIDATES = 16
_TRIAL_STEPS = 150_000
"""Each candidate budget is tried for about this many steps."""
_MEMORY = 0.02
"""The recent episodes' costs are averaged over about this share of the run."""


def overdraft_growth(before: Array, cost: Array) -> Array:
    """Return what a step adds to (cost so far − b)₊. Over an episode these sum to (C − b)₊, but for a constant."""
    return jnp.maximum(before + cost, 0.0) - jnp.maximum(before, 0.0)


def sampled_cvar(costs: Float[Array, " episodes"], tail: Array | float) -> Scalar:
    """Return the mean of the highest share `tail` of the costs."""
    weights = jnp.clip(tail * len(costs) - jnp.arange(len(costs), dtype=jnp.float32), 0, 1)
    return jnp.dot(jnp.sort(costs, descending=True), weights, precision="float32") / weights.sum()


def tail_risk(costs: Float[Array, " episodes"], tail: Array | float) -> Scalar:
    """Return what a learner with this `tail` minimises."""
    return sampled_cvar(costs, tail) + MEAN_WEIGHT * costs.mean()


class RecentCosts(NamedTuple):
    """The statistics of episodes' costs, with older episodes fading."""

    episodes: Scalar
    mean: Scalar
    variance: Scalar


class CVaR(Objective):
    """A goal is a budget. The networks see the overdraft as their last input, and the agent pays for its growth."""

    splits_trial_keys = True

    @property
    def sums(self) -> tuple[str, ...]:
        return (COST,)

    def init(self) -> RecentCosts:
        return RecentCosts(*jnp.zeros(3, jnp.float32))

    def update(self, state: RecentCosts, steps: Transition, ended: Bool[Array, " n"]) -> RecentCosts:
        costs = steps.next_view.spent
        fading = 1 / jnp.maximum(_MEMORY * self.iterations, 50.0)
        episodes = state.episodes * (1 - fading) + ended.sum()
        share = 1 / jnp.maximum(episodes, 1.0)
        mean = state.mean + share * jnp.where(ended, costs - state.mean, 0.0).sum()
        squares = jnp.where(ended, (costs - state.mean) * (costs - mean) - state.variance, 0.0).sum()
        return RecentCosts(episodes, mean, jnp.maximum(state.variance + share * squares, 0.0))

    def acting_goals(self, state: RecentCosts, units: Units, envs: int) -> Float[Array, " envs"]:
        return self._budgets(state, units, (jnp.arange(envs, dtype=jnp.float32) + 0.5) / envs)

    def replay_goals(self, state: RecentCosts, units: Units, key: Array, count: int) -> Float[Array, " count"]:
        return self._budgets(state, units, jax.random.uniform(key, (count,), jnp.float32))

    def input_map(self, state: RecentCosts, normalising: InputMap, goals: Array) -> InputMap:
        shift = jnp.broadcast_to(normalising.shift, (*goals.shape, len(normalising.shift)))
        return normalising._replace(shift=shift.at[..., -1].add(goals))

    def to_normalise(self, steps: Transition, goals: Array) -> Transition:
        return steps._replace(view=steps.view._replace(obs=steps.obs.at[:, -1].add(-goals)))

    def cost(self, state: RecentCosts, units: Units, batch: Transition, goals: Array, maturity: Scalar) -> Array:
        """The mean gives way to the tail. An agent that minds only the tail from the start finds no rare success."""
        growth = overdraft_growth(batch.obs[:, -1] - goals, batch.cost) / units.unit
        mean_weight = (MEAN_WEIGHT * self.settings.tail) ** ramp(maturity)
        return mean_weight * super().cost(state, units, batch, goals, maturity) + (1 - mean_weight) * growth

    def epsilon_share(self, maturity: Scalar) -> Array:
        """Only a share α of episodes overdraws, so an action matters less than it does to the mean."""
        return self.settings.tail ** (ramp(maturity) / 2)

    def trial_episodes(self, most_episodes: int) -> int:
        usual = min(max(math.ceil(_TRIAL_STEPS / self.horizon), 200), 20_000)
        return CANDIDATES * max(min(usual, most_episodes // CANDIDATES), 1)

    def finish(
        self, state: RecentCosts, units: Units, actor: Weights, normalising: InputMap, trials: Trials, key: Array
    ) -> tuple[InputMap, Weights]:
        episodes = self.trial_episodes(trials.most_episodes) // CANDIDATES

        def risk(budget: Scalar) -> Scalar:
            costs = trials.play(actor, self.input_map(state, normalising, budget), key, episodes).spent
            return tail_risk(costs, self.settings.tail)

        budgets = self._budgets(state, units, jnp.linspace(0, 1, CANDIDATES, dtype=jnp.float32))
        best = select(budgets, risk, lambda risks: (risks,))
        return self.input_map(state, normalising, best), {"budget": best}

    def _budgets(self, state: RecentCosts, units: Units, places: Float[Array, " n"]) -> Float[Array, " n"]:
        """Return the budgets at `places` from 0 to 1 in a range around the best, which is the quantile at 1 − α."""
        spread = jnp.sqrt(state.variance + (0.1 * units.unit) ** 2)
        quantile = jax.scipy.special.ndtri(1 - jnp.minimum(self.settings.tail, 0.99))
        low = jnp.minimum(quantile - 1, -1.0)
        high = jnp.maximum(quantile + 1, 1.0)
        return state.mean + spread * (low + (high - low) * places)
