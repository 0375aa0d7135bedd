"""Train under limits: learn at a range of `prices`, and then try which is the lowest that safely keeps them."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Scalar

from rcai.errors import InputError
from rcai.learning.objectives.prices import SPAN, OfLimits, Prices
from rcai.learning.off_policy import OffPolicyTrainer
from rcai.learning.scaling import Learned
from rcai.learning.trainer import Findings, LearningPolicy
from rcai.limits import COST, KEPT, MISSED, NARROW, Limit, bound_errors, parse_limits, signals_in
from rcai.policies.networks import Weights
from rcai.simulation.player import View
from rcai.simulation.simulator import choose

RUNGS = 9
"""The prices of the ladder, which shows what a tighter limit costs."""
HALVINGS = 6
BUDGET_MOVES = (-0.2, 0.0, 0.2, 0.4)
"""A CVaR's budget is tried at these shares of the way to the bound. Training's noisy actions set it too low."""


class PricedPolicy(LearningPolicy):
    """Its inputs are those that `Prices` expects."""

    @property
    def limits(self) -> tuple[Limit, ...]:
        return parse_limits(self.learner.settings.limit)

    @property
    def signals(self) -> tuple[str, ...]:
        return signals_in(self.limits)

    @property
    def running(self) -> tuple[str, ...]:
        sums = ["" if limit.is_a_mean else limit.signal for limit in self.limits]
        return *super().running, *sums, *[""] * len(sums)

    def inputs(self, view: View) -> Array:
        so_far = {COST: view.spent} | (view.signals or {})
        sums = [0.0 if limit.is_a_mean else so_far[limit.signal] for limit in self.limits]
        return jnp.concatenate([super().inputs(view), jnp.stack(sums), jnp.zeros(len(sums), jnp.float32)])


class Tried(NamedTuple):
    """What the episodes at one price showed."""

    offset: Scalar
    """Of the log prices from their centres."""
    cost: Scalar
    estimates: OfLimits
    variances: OfLimits
    """Of the terms whose means those are."""
    excess: Scalar
    """By how much the limits and their margins are passed, in all."""

    def beats(self, other: "Tried") -> Array:
        return (self.excess < other.excess) | ((self.excess == other.excess) & (self.cost < other.cost))


class LimitTrainer(OffPolicyTrainer):
    plays_to_finish = True

    @cached_property
    def acting(self) -> PricedPolicy:
        return PricedPolicy(self.learner, self.simulator)

    @cached_property
    def scaler(self) -> Prices:
        return Prices(self.learner.settings, self.input_size, self.horizon, self.traced["iterations"])

    @property
    def added_inputs(self) -> int:
        return 2 * len(dict(self.static)["limit"])  # type: ignore[arg-type]

    @property
    def _foresees_episodes(self) -> bool:
        return False

    @property
    def trial_episodes(self) -> int:
        budgets = len(BUDGET_MOVES) * any(limit.tail < 1 for limit in self.acting.limits)
        return (HALVINGS + 1) * self.scaler.settings.trying + (budgets * HALVINGS + RUNGS) * self._rough

    def policy(self, key: Array, learned: Learned) -> Weights:
        """With the arrays `trial` and `ladder`: the mean cost and each limit's figure, of it and of each rung.

        Those come from episodes that played no part in choosing the price.
        """
        search_key, check_key = jax.random.split(key)
        settings = self.scaler.settings
        learned = self._with_best_budgets(learned, search_key)
        offset = self._search(learned, search_key, settings.trying).offset

        final = self._tried(learned, offset, check_key, settings.trying)
        rungs = jnp.linspace(-SPAN, SPAN, RUNGS, dtype=jnp.float32)
        ladder = jax.lax.map(lambda rung: self._tried(learned, rung, check_key, self._rough), rungs)
        errors = self.scaler.errors(learned, final.variances, settings.certifying)

        weights = self.scaler.at_prices(learned, offset).folded_into(learned["actor"].weights)
        return weights | {
            "w0": self._first_layer(weights["w0"]),
            "ladder": jnp.column_stack([ladder.cost, ladder.estimates]),
            "trial": jnp.append(final.cost, final.estimates),
            "trial_margins": bound_errors(self.acting.limits) * errors,
        }

    def findings(self, arrays: Mapping[str, np.ndarray]) -> tuple[Findings, ...]:
        bounds = np.array([limit.bound for limit in self.acting.limits], np.float32)

        def of_agent(trial: np.ndarray, margins: np.ndarray) -> Findings:
            room = bounds - trial[1:]
            verdict = KEPT if (room >= margins).all() else NARROW if (room >= 0).all() else MISSED
            each = {f"limit_{number}": float(figure) for number, figure in enumerate(trial[1:], 1)}
            return {"limits": verdict, "trial_cost": float(trial[0]), **each}

        return tuple(map(of_agent, arrays["trial"], arrays["trial_margins"]))

    def policy_record(self) -> dict[str, object]:
        if self.has_its_own_actor:
            raise InputError("A limit builds its price into the actor's first layer, so it needs rcai's own actor.")
        signals = [name for name in self._summed if name != COST]
        needs = [*self.acting.needs, *["spent"] * (COST in self._summed), *["signals"] * bool(signals)]
        return super().policy_record() | {name: own for name, own in (("needs", needs), ("signals", signals)) if own}

    @property
    def _rough(self) -> int:
        """The episodes for a rung or a budget: a quarter of a trial's, unless that is few."""
        trying = self.scaler.settings.trying
        return max(trying // 4, min(trying, 512))

    @property
    def _summed(self) -> list[str]:
        """The signals whose sums so far the policy reads, the cost first."""
        return sorted({limit.signal for limit in self.acting.limits if not limit.is_a_mean})

    def _first_layer(self, matrix: Array) -> Array:
        """With a row for each signal, in place of two for each limit. The prices are in the bias by now."""
        limits = self.acting.limits
        plain, sums, _ = jnp.split(matrix, [len(matrix) - 2 * len(limits), len(matrix) - len(limits)])
        reads = np.array([[limit.signal == name for limit in limits] for name in self._summed], np.float32)
        return jnp.vstack([plain, jnp.dot(reads.reshape(-1, len(limits)), sums, precision="float32")])

    def _with_best_budgets(self, learned: Learned, key: Array) -> Learned:
        if all(limit.tail == 1 for limit in self.acting.limits):
            return learned
        market = learned["market"]

        def moved(share: Scalar) -> Learned:
            budgets = market.budgets + share * (self.scaler.bounds - market.budgets)
            return learned | {"market": market._replace(budgets=budgets)}

        shares = jnp.array(BUDGET_MOVES, jnp.float32)
        found = jax.lax.map(lambda share: self._search(moved(share), key, self._rough), shares)
        return moved(shares[jnp.lexsort((found.cost, found.excess))[0]])

    def _search(self, learned: Learned, key: Array, episodes: int) -> Tried:
        """Bisect the prices on common episodes. Noise can upset their order, so the best so far is kept too."""

        def halve(_: Scalar, search: tuple[Scalar, Scalar, Tried]) -> tuple[Scalar, Scalar, Tried]:
            low, high, best = search
            tried = self._tried(learned, (low + high) / 2, key, episodes)
            low, high = choose(tried.excess == 0, (low, tried.offset), (tried.offset, high))
            return low, high, choose(tried.beats(best), tried, best)

        span, worst = jnp.float32(SPAN), jnp.float32(jnp.inf)
        unknown = jnp.zeros(len(self.acting.limits), jnp.float32)
        return jax.lax.fori_loop(0, HALVINGS, halve, (-span, span, Tried(span, worst, unknown, unknown, worst)))[2]

    def _tried(self, learned: Learned, offset: Scalar, key: Array, episodes: int) -> Tried:
        prices = self.scaler
        ends = self.trial((learned["actor"].weights, prices.at_prices(learned, offset)), key, episodes)
        sums = prices.sums(ends)
        tails = [limit.tail for limit in prices.limits]
        quantiles = [jnp.quantile(sums[:, i], 1 - tail) if tail < 1 else 0.0 for i, tail in enumerate(tails)]
        terms = prices.terms(sums, jnp.stack(quantiles))

        excess = terms.mean(0) + prices.margins(learned, terms.var(0)) - prices.bounds
        is_chance = np.array([limit.measure == "chance" for limit in prices.limits])
        sizes = jnp.where(is_chance, prices.bounds, prices.step_sizes(learned) * self.horizon**0.5)
        return Tried(offset, ends.spent.mean(), terms.mean(0), terms.var(0), jnp.maximum(excess / sizes, 0.0).sum())
