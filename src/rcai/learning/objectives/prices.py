"""A limit is a price. With S a signal's sum over the episode, each limit is on an expectation:

    mean     E[S]
    chance   E[ S > x ]
    CVaR     E[ b + (S − b)₊/α ], at the budget b for which that is least

The networks read the prices, and each stored step is replayed under fresh ones. So one agent learns a range of prices
at once. That range drifts to where the limits are just kept, and the policy follows at once, with nothing to relearn.
"""

from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Scalar

from rcai.learning.objectives.cvar import overdraft_growth
from rcai.learning.scaling import Learned, Moments, RunningScaler, mapped
from rcai.learning.settings import RSACSettings
from rcai.limits import Limit, bound_errors, parse_limits
from rcai.policies.networks import InputMap
from rcai.simulation.player import COST, Transition, View

SPAN = 1.0
"""The log prices reach this far to either side of their centre. At 0, a limit's term is as large as the cost."""
FIRST_CENTRE = -2.0
FURTHEST_CENTRE = 3.0
FREE_UNTIL = 0.1
"""The share of a run before the prices move. An agent that has yet to learn passes limits at any price."""
PRICE_PACE = 20.0
BUDGET_PACE = 5.0
"""How far each would move in a whole run. A budget's is in mean distances from the sums."""
POWER_ERRORS = 1.3
"""The margin is wide enough for nine certificates in ten."""
_MEMORY = 0.02
_SLOTS = 8191
"""Scenarios are told apart by their remainder on division by this prime."""

OfLimits = Float[Array, "*rows limits"]


class Recent(NamedTuple):
    """Sums over the policy's own episodes, with older ones fading."""

    episodes: Scalar
    excess: OfLimits
    """Of each limit's term over its bound."""
    squares: OfLimits
    above: OfLimits
    """Whether the sum passed the budget."""
    distance: OfLimits
    """Of the sum from the budget."""


class Market(NamedTuple):
    centres: OfLimits
    """Of the log prices."""
    budgets: OfLimits
    """They matter to a CVaR alone."""
    recent: Recent
    steps: Moments
    """Of each limit's signal at single steps."""
    met: Bool[Array, " slots"]
    """The scenarios, if the task names any."""
    iteration: Scalar


class Prices(RunningScaler):
    """The inputs end with each limit's sum so far, and then with room for its log price."""

    settings: RSACSettings

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        return parse_limits(self.settings.limit)

    @property
    def bounds(self) -> np.ndarray:
        return np.array([limit.bound for limit in self.limits], np.float32)

    def init(self) -> Learned:
        zeros = jnp.zeros(len(self.limits), jnp.float32)
        market = Market(
            centres=zeros + FIRST_CENTRE,
            budgets=zeros + self.bounds,
            recent=Recent(jnp.float32(0), zeros, zeros, zeros, zeros),
            steps=Moments.empty(zeros.shape),
            met=jnp.zeros(_SLOTS, bool),
            iteration=jnp.float32(0),
        )
        return super().init() | {"market": market}

    def sums(self, view: View) -> OfLimits:
        return jnp.stack([view.spent if each.signal == COST else view.signals[each.signal] for each in self.limits], -1)

    def terms(self, sums: OfLimits, budgets: OfLimits) -> OfLimits:
        """Of whole episodes. Each limit is on the mean of its term."""

        def term(limit: Limit, total: Array, budget: Array) -> Array:
            if limit.measure == "chance":
                return (total > limit.threshold).astype(jnp.float32)
            return total if limit.is_a_mean else budget + jnp.maximum(total - budget, 0.0) / limit.tail

        return jnp.stack([term(limit, sums[..., i], budgets[i]) for i, limit in enumerate(self.limits)], -1)

    def step_sizes(self, learned: Learned) -> OfLimits:
        """The root mean square of each limit's signal at a step."""
        steps: Moments = learned["market"].steps
        sizes = jnp.sqrt(steps.variance + steps.mean**2)
        return jnp.where(sizes > 0, sizes, 1.0)

    def errors(self, learned: Learned, variances: OfLimits, episodes: int) -> OfLimits:
        """The standard errors of so many episodes. Episodes of one scenario count once."""
        met = learned["market"].met.sum()
        return jnp.sqrt(variances / jnp.where((met > 0) & (met < _SLOTS // 2), jnp.minimum(met, episodes), episodes))

    def margins(self, learned: Learned, variances: OfLimits) -> OfLimits:
        """How far inside each limit to aim: a certificate's own margin, and room for its luck and for the trial's."""
        of_certificate = self.errors(learned, variances, self.settings.certifying)
        of_trial = self.errors(learned, variances, self.settings.trying)
        return bound_errors(self.limits) * of_certificate + POWER_ERRORS * jnp.hypot(of_certificate, of_trial)

    def at_prices(self, learned: Learned, offsets: OfLimits) -> InputMap:
        """The map at log prices that lie so far from their centres."""
        market: Market = learned["market"]
        shift, gain = self.input_map(learned)
        count = len(self.limits)
        shift = shift.at[-2 * count : -count].add(market.budgets - self.bounds)
        shift = shift.at[-count:].set(-(market.centres + offsets))
        return InputMap(shift, gain.at[-count:].set(1 / SPAN))

    def including(self, learned: Learned, steps: Transition, ended: Bool[Array, " n"]) -> Learned:
        market: Market = learned["market"]
        market = market._replace(
            recent=self._recent(market, self.sums(steps.next_view), ended),
            steps=market.steps.including(self._of_steps(steps)),
            met=market.met if steps.scenario is None else market.met.at[steps.scenario % _SLOTS].set(True),
            iteration=market.iteration + 1,
        )
        return super().including(learned, steps, ended) | {"market": self._moved(learned, market)}

    def acting_maps(self, learned: Learned, envs: int) -> InputMap:
        """Environments act at the centre, so that their episodes say where it should go."""
        return self._maps(learned, jnp.zeros(envs, jnp.float32))

    def with_inputs(self, learned: Learned, batch: Transition, key: Array) -> Transition:
        return mapped(batch, self._maps(learned, self._of_replay(batch, key)))

    def with_costs(self, learned: Learned, batch: Transition, maturity: Scalar, key: Array) -> Transition:
        """The cost plus the priced terms, scaled to a size of about 1 at every price."""
        prices = jnp.exp(learned["market"].centres[None] + self._of_replay(batch, key))
        plain = super().with_costs(learned, batch, maturity, key).cost
        priced = plain + (prices * self._charges(learned, batch)).sum(-1)
        return batch._replace(costs={COST: priced / jnp.sqrt(1 + (prices**2).sum(-1))})

    def _charges(self, learned: Learned, batch: Transition) -> OfLimits:
        """What each step adds to each limit's term, in units in which that is of size 1 at the limit."""
        count = len(self.limits)
        befores = batch.obs[:, -2 * count : -count]
        signals = self._of_steps(batch)

        def charge(limit: Limit, before: Array, signal: Array, budget: Scalar, size: Scalar) -> Array:
            if limit.measure == "chance":
                # Charged at the end, the value is smooth in the sum so far. Charged on passing, it would jump.
                return batch.terminated * (before + signal > limit.threshold) * (self.horizon / limit.bound) ** 0.5
            if limit.is_a_mean:
                return signal / size
            return overdraft_growth(before - budget, signal) / (size * limit.tail**0.5)

        each = zip(self.limits, befores.T, signals.T, learned["market"].budgets, self.step_sizes(learned), strict=True)
        return jnp.stack([charge(*of_limit) for of_limit in each], -1)

    def _of_steps(self, steps: Transition) -> OfLimits:
        return jnp.stack([steps.costs[limit.signal] for limit in self.limits], -1)

    def _of_replay(self, batch: Transition, key: Array) -> OfLimits:
        return jax.random.uniform(key, (len(batch.cost), len(self.limits)), jnp.float32, -SPAN, SPAN)

    def _maps(self, learned: Learned, offsets: OfLimits) -> InputMap:
        return jax.vmap(lambda own: self.at_prices(learned, own))(offsets)

    def _recent(self, market: Market, sums: OfLimits, ended: Bool[Array, " n"]) -> Recent:
        excess = self.terms(sums, market.budgets) - self.bounds[None]
        beyond = sums - market.budgets[None]
        figures = excess, excess**2, beyond > 0, jnp.abs(beyond)
        new = Recent(ended.sum(), *(jnp.where(ended[:, None], each, 0.0).sum(0) for each in figures))
        kept = 1 - 1 / jnp.maximum(_MEMORY * self.iterations, self.horizon)
        return jax.tree.map(lambda old, added: kept * old + added, market.recent, new)

    def _moved(self, learned: Learned, market: Market) -> Market:
        """A price rises while its limit is passed, and else falls. A budget moves to the sums' quantile at 1 − α."""
        count = market.recent.episodes
        _, excess, squares, above, distance = (each / jnp.maximum(count, 1e-9) for each in market.recent)
        excess += self.margins(learned, jnp.maximum(squares - excess**2, 0.0))
        done = market.iteration % self.iterations / self.iterations
        slowing = jnp.minimum(4 * (1 - done), 1.0)
        pace = jnp.where((done > FREE_UNTIL) & (count > 0), slowing / self.iterations, 0.0)

        centres = market.centres + PRICE_PACE * pace * jnp.where(excess > 0, 1.0, -1.0)
        tails = np.array([limit.tail for limit in self.limits], np.float32)
        budgets = market.budgets + BUDGET_PACE * pace * distance * jnp.sign(above - tails) * (tails < 1)
        return market._replace(
            centres=jnp.clip(centres, -FURTHEST_CENTRE, FURTHEST_CENTRE),
            budgets=jnp.minimum(budgets, self.bounds),
        )
