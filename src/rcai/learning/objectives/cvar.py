"""Static CVaR: minimise the mean of the worst share α of episodes, by giving the agent a budget.

CVaR_α(C) = min over b of b + E[(C − b)₊]/α (Rockafellar and Uryasev, 2000). For each b that is an expected
cost, once the state holds the overdraft: the cost so far, less b (Bäuerle and Ott, 2011). So one soft
actor-critic learns all budgets at once, and the best is chosen when it has finished.
"""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Scalar

from rcai.learning.learners.rsac import RSAC
from rcai.learning.losses import eased_in
from rcai.learning.off_policy import OffPolicyTrainer
from rcai.learning.parts import Parts
from rcai.learning.scaling import Learned, RunningScaler, epsilon_at, mapped
from rcai.learning.settings import CVaRSettings
from rcai.policies.networks import InputMap, Weights
from rcai.simulation.player import COST, Draw, Player, Transition

MEAN_WEIGHT = 0.02
"""The objective is CVaR plus this much of the mean. With none, an agent far within its budget would waste it."""
CANDIDATES = 16
_TRIAL_STEPS = 150_000
"""Each candidate budget is tried for about this many steps."""
_MEMORY = 0.02
"""The recent episodes' costs are averaged over about this share of the run."""


def overdraft_growth(before: Array, cost: Array) -> Array:
    """What a step adds to (cost so far − b)₊. Over an episode these sum to (C − b)₊, but for a constant."""
    return jnp.maximum(before + cost, 0.0) - jnp.maximum(before, 0.0)


def sampled_cvar(costs: Float[Array, " episodes"], tail: Array | float) -> Scalar:
    weights = jnp.clip(tail * len(costs) - jnp.arange(len(costs), dtype=jnp.float32), 0, 1)
    return jnp.dot(jnp.sort(costs, descending=True), weights, precision="float32") / weights.sum()


class Budgets(RunningScaler):
    """The last input is the cost so far. This shows it to the networks less a budget, and charges the overdraft."""

    settings: CVaRSettings

    def init(self) -> Learned:
        return super().init() | {"recent_episodes": dict.fromkeys(("count", "mean", "variance"), jnp.float32(0))}

    def budgets(self, learned: Learned, places: Float[Array, " n"]) -> Float[Array, " n"]:
        """At `places` from 0 to 1 in the range where the best should lie: it is the costs' quantile at 1 − α."""
        recent = learned["recent_episodes"]
        spread = jnp.sqrt(recent["variance"] + (0.1 * self.units(learned).unit) ** 2)
        quantile = jax.scipy.special.ndtri(1 - jnp.minimum(self.settings.tail, 0.99))
        low = jnp.minimum(quantile - 1, -1.0)
        high = jnp.maximum(quantile + 1, 1.0)
        return recent["mean"] + spread * (low + (high - low) * places)

    def with_budget(self, learned: Learned, budget: Scalar) -> InputMap:
        shift, gain = self.input_map(learned)
        return InputMap(shift.at[-1].add(budget), gain)

    def including(self, learned: Learned, steps: Transition, ended: Bool[Array, " n"]) -> Learned:
        learned = learned | {"recent_episodes": self._recent(learned, steps.next_view.spent, ended)}
        overdrawn = steps.obs.at[:, -1].add(-self._of_environments(learned, len(ended)))
        return super().including(learned, steps._replace(view=steps.view._replace(obs=overdrawn)), ended)

    def acting_maps(self, learned: Learned, envs: int) -> InputMap:
        return self._maps(learned, self._of_environments(learned, envs))

    def with_inputs(self, learned: Learned, batch: Transition, key: Array) -> Transition:
        return mapped(batch, self._maps(learned, self._of_replay(learned, batch, key)))

    def with_costs(self, learned: Learned, batch: Transition, maturity: Scalar, key: Array) -> Transition:
        """The mean gives way to the tail. An agent that minds only the tail from the start finds no rare success."""
        overdraft = batch.obs[:, -1] - self._of_replay(learned, batch, key)
        growth = overdraft_growth(overdraft, batch.cost) / self.units(learned).unit
        plain = super().with_costs(learned, batch, maturity, key).cost
        mean_weight = (MEAN_WEIGHT * self.settings.tail) ** eased_in(maturity)
        return batch._replace(costs={COST: mean_weight * plain + (1 - mean_weight) * growth})

    def epsilon(self, learned: Learned, maturity: Scalar, eta: Scalar, given: Scalar) -> Scalar:
        """Only a share α of episodes overdraws, so an action matters less than it does to the mean."""
        unit = self.units(learned).unit * self.settings.tail ** (eased_in(maturity) / 2)
        return epsilon_at(maturity, unit, eta, given)

    def _maps(self, learned: Learned, budgets: Float[Array, " n"]) -> InputMap:
        return jax.vmap(lambda budget: self.with_budget(learned, budget))(budgets)

    def _of_environments(self, learned: Learned, envs: int) -> Float[Array, " envs"]:
        """Each environment acts at its own place in the range."""
        return self.budgets(learned, (jnp.arange(envs, dtype=jnp.float32) + 0.5) / envs)

    def _of_replay(self, learned: Learned, batch: Transition, key: Array) -> Float[Array, " batch"]:
        """The task does not depend on the budget, so each stored step is replayed under a fresh one."""
        return self.budgets(learned, jax.random.uniform(key, batch.cost.shape, jnp.float32))

    def _recent(self, learned: Learned, costs: Float[Array, " n"], ended: Bool[Array, " n"]) -> dict[str, Scalar]:
        """The mean and variance of episodes' costs, with older ones fading."""
        recent = learned["recent_episodes"]
        fading = 1 / jnp.maximum(_MEMORY * self.iterations, 50.0)
        count = recent["count"] * (1 - fading) + ended.sum()
        share = 1 / jnp.maximum(count, 1.0)
        mean = recent["mean"] + share * jnp.where(ended, costs - recent["mean"], 0.0).sum()
        squares = jnp.where(ended, (costs - recent["mean"]) * (costs - mean) - recent["variance"], 0.0).sum()
        return {"count": count, "mean": mean, "variance": jnp.maximum(recent["variance"] + share * squares, 0.0)}


class BudgetTrainer(OffPolicyTrainer):
    plays_to_finish = True
    scaler: Budgets

    @property
    def _episodes(self) -> int:
        """Those on which each budget is tried."""
        usual = min(max(math.ceil(_TRIAL_STEPS / self.horizon), 200), 20_000)
        return max(self.affordable(usual, CANDIDATES), 1)

    @property
    def trial_episodes(self) -> int:
        return CANDIDATES * self._episodes

    def policy(self, key: Array, learned: Learned) -> Weights:
        """Try budgets on episodes of the agent's own, which evaluation never uses, and build in the best."""
        weights = learned["actor"].weights

        def episode_cost(input_map: InputMap, key: Array) -> Scalar:
            player = Player(replace(self.simulator, training=False), self.acting)  # from the starts of evaluation
            reset_key, step_key = jax.random.split(key)
            keys = jax.random.split(step_key, self.horizon)
            play = player.start(reset_key, self.physics)
            play, _ = player.collect((weights, input_map), self.physics, play, lambda t: Draw(keys[t], None))
            return play.spent.rounded

        def objective(budget: Scalar) -> Scalar:
            input_map = self.scaler.with_budget(learned, budget)
            if self.simulator.task.on_host:
                costs = self.trial((weights, input_map), key, self._episodes).spent
            else:
                costs = jax.vmap(partial(episode_cost, input_map))(jax.random.split(key, self._episodes))
            return sampled_cvar(costs, self.scaler.settings.tail) + MEAN_WEIGHT * costs.mean()

        candidates = self.scaler.budgets(learned, jnp.linspace(0, 1, CANDIDATES, dtype=jnp.float32))
        best = candidates[jnp.nanargmin(jax.lax.map(objective, candidates))]
        return self.scaler.with_budget(learned, best).folded_into(weights) | {"budget": best}


class StaticCVaR(RSAC):
    """RSAC at η = 0, which is plain soft actor-critic, behind `Budgets`."""

    Settings = CVaRSettings

    @property
    def needs(self) -> tuple[str, ...]:
        return "time", "spent"

    @property
    def parts(self) -> Parts:
        return super().parts._replace(scaler=Budgets)
