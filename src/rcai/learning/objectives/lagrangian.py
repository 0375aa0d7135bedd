"""The least mean cost under limits, by the Lagrangian method. With S a signal's sum over the episode, each limit
bounds the expectation of a term:

    mean     S
    chance   1 if S > threshold, else 0
    CVaR     b + (S − b)₊/α, at the budget b for which its expectation is least

The agent minimises the cost plus each term times its multiplier. The networks read the log multipliers, so one agent
learns a range of them at once. Dual ascent moves that range to where the limits are just kept, and the policy follows
with nothing to relearn. At the end, trials find the lowest multipliers that keep every limit with a margin.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Scalar

from rcai.learning.auto.normalisation import Moments, Units
from rcai.learning.objectives.cvar import overdraft_growth
from rcai.learning.objectives.objective import Findings, Objective
from rcai.learning.selection import Trials, best_of, select
from rcai.limits import KEPT, MISSED, NARROW, Limit, bound_errors, parse_limits, signals_in
from rcai.policies.networks import InputMap, Weights
from rcai.simulation.player import COST, Transition, View
from rcai.simulation.simulator import choose

SPAN = 1.0
"""Goals reach this far to either side of the log multipliers. At log λ = 0, a term is as large as the cost."""
FIRST_LOG_MULTIPLIER = -2.0
LARGEST_LOG_MULTIPLIER = 3.0
ASCENT_FROM = 0.1
"""The share of a run before dual ascent begins. An agent that has yet to learn violates limits at any multiplier."""
MULTIPLIER_RATE = 20.0
BUDGET_RATE = 5.0
"""How far each would move in a whole run. A budget's rate is in mean distances from the sums."""
POWER_ERRORS = 1.3
"""The margin has so many more standard errors, which is enough for nine certificates in ten."""
BISECTIONS = 6
BUDGET_MOVES = (-0.2, 0.0, 0.2, 0.4)
"""A CVaR's budget is tried at these shares of the way to the bound. Training's noisy actions set it too low."""
CURVE_POINTS = 9
"""So many multipliers trace the curve of what a tighter limit costs."""
_MEMORY = 0.02
"""Recent episodes are those of about this share of the run."""

PerLimit = Float[Array, "*rows limits"]


class Recent(NamedTuple):
    """Sums over the episodes that did not explore, with older ones fading."""

    episodes: Scalar
    excess: PerLimit
    """Each limit's term less its bound."""
    squares: PerLimit
    above: PerLimit
    """Whether S passed the budget."""
    distance: PerLimit
    """How far S was from the budget."""


class DualState(NamedTuple):
    """The state of the Lagrangian method."""

    log_multipliers: PerLimit
    budgets: PerLimit
    """They matter to a CVaR alone."""
    recent: Recent
    steps: Moments
    """The statistics of each limit's signal at single steps."""
    iteration: Scalar

    @property
    def step_sizes(self) -> PerLimit:
        """The root mean square of each limit's signal at a step."""
        sizes = jnp.sqrt(self.steps.variance + self.steps.mean**2)
        return jnp.where(sizes > 0, sizes, 1.0)


class Outcome(NamedTuple):
    """What the trial episodes showed at one goal."""

    violation: Scalar
    """By how much the limits and their margins are passed, in all."""
    cost: Scalar
    estimates: PerLimit
    variances: PerLimit
    """The variances of the terms whose means are the `estimates`."""


class Lagrangian(Objective):
    """A goal is an offset to each log multiplier. The inputs end with each limit's S so far, and then its log λ."""

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        return parse_limits(self.settings.limit)

    @property
    def bounds(self) -> np.ndarray:
        return np.array([limit.bound for limit in self.limits], np.float32)

    @property
    def tails(self) -> np.ndarray:
        return np.array([limit.tail for limit in self.limits], np.float32)

    @property
    def sums(self) -> tuple[str, ...]:
        return *("" if limit.is_a_mean else limit.signal for limit in self.limits), *[""] * len(self.limits)

    @property
    def signals(self) -> tuple[str, ...]:
        return signals_in(self.limits)

    def init(self) -> DualState:
        zeros = jnp.zeros(len(self.limits), jnp.float32)
        return DualState(
            log_multipliers=zeros + FIRST_LOG_MULTIPLIER,
            budgets=zeros + self.bounds,
            recent=Recent(jnp.float32(0), zeros, zeros, zeros, zeros),
            steps=Moments.empty(zeros.shape),
            iteration=jnp.float32(0),
        )

    def update(self, state: DualState, steps: Transition, ended: Bool[Array, " n"]) -> DualState:
        """Take a step of dual ascent. A multiplier rises while recent episodes violate its limit, and else falls.

        A CVaR's budget moves towards the quantile of S at 1 − α.
        """
        recent = self._recent(state, self._sums_in(steps.next_view), ended)
        _, excess, squares, above, distance = (each / jnp.maximum(recent.episodes, 1e-9) for each in recent)
        excess += self._margins(jnp.maximum(squares - excess**2, 0.0))

        iteration = state.iteration + 1
        done = iteration % self.iterations / self.iterations
        slowing = jnp.minimum(4 * (1 - done), 1.0)
        rate = jnp.where((done > ASCENT_FROM) & (recent.episodes > 0), slowing / self.iterations, 0.0)
        log_multipliers = state.log_multipliers + MULTIPLIER_RATE * rate * jnp.where(excess > 0, 1.0, -1.0)
        budgets = state.budgets + BUDGET_RATE * rate * distance * jnp.sign(above - self.tails) * (self.tails < 1)
        return DualState(
            log_multipliers=jnp.clip(log_multipliers, -LARGEST_LOG_MULTIPLIER, LARGEST_LOG_MULTIPLIER),
            budgets=jnp.minimum(budgets, self.bounds),
            recent=recent,
            steps=state.steps.update(self._signals_in(steps), steps.alive),
            iteration=iteration,
        )

    def acting_goals(self, state: DualState, units: Units, envs: int) -> PerLimit:
        """Environments act at the multipliers themselves, so that their episodes say where those should go."""
        return jnp.zeros((envs, len(self.limits)), jnp.float32)

    def replay_goals(self, state: DualState, units: Units, key: Array, count: int) -> PerLimit:
        return jax.random.uniform(key, (count, len(self.limits)), jnp.float32, -SPAN, SPAN)

    def input_map(self, state: DualState, normalising: InputMap, goals: PerLimit) -> InputMap:
        count = len(self.limits)
        shift = normalising.shift.at[-2 * count : -count].add(state.budgets - self.bounds)
        shift = jnp.broadcast_to(shift, (*goals.shape[:-1], len(shift)))
        shift = shift.at[..., -count:].set(-(jnp.broadcast_to(state.log_multipliers, goals.shape) + goals))
        return InputMap(shift, normalising.gain.at[-count:].set(1 / SPAN))

    def cost(self, state: DualState, units: Units, batch: Transition, goals: PerLimit, maturity: Scalar) -> Array:
        """Return each step's part of the Lagrangian, scaled to a size of about 1 at all multipliers."""
        multipliers = jnp.exp(state.log_multipliers[None] + goals)
        penalty = (multipliers * self._increments(state, batch)).sum(-1)
        return (super().cost(state, units, batch, goals, maturity) + penalty) / jnp.sqrt(1 + (multipliers**2).sum(-1))

    def trial_episodes(self, most_episodes: int) -> int:
        budgets = len(BUDGET_MOVES) if (self.tails < 1).any() else 0
        return (BISECTIONS + 1) * self.settings.trying + (budgets * BISECTIONS + CURVE_POINTS) * self._few_episodes

    def finish(
        self, state: DualState, units: Units, actor: Weights, normalising: InputMap, trials: Trials, key: Array
    ) -> tuple[InputMap, Weights]:
        """Choose any budgets, and then the multipliers.

        The array `trial` holds the policy's mean cost and each limit's estimate, and `ladder` holds the same along the
        curve. They come from episodes that played no part in the choice.
        """
        search_key, check_key = jax.random.split(key)

        def map_at(state: DualState, offset: Scalar) -> InputMap:
            return self.input_map(state, normalising, jnp.full(len(self.limits), offset))

        def tried(state: DualState, key: Array, episodes: int) -> Callable[[Scalar], Outcome]:
            return lambda offset: self._outcome(state, trials.play(actor, map_at(state, offset), key, episodes))

        def at_budgets(budgets: PerLimit) -> Outcome:
            return _bisect(tried(state._replace(budgets=budgets), search_key, self._few_episodes))[1]

        if (self.tails < 1).any():
            budgets = state.budgets[None] + jnp.outer(jnp.array(BUDGET_MOVES), self.bounds - state.budgets)
            state = state._replace(budgets=select(budgets, at_budgets, _rank))
        offset, _ = _bisect(tried(state, search_key, self.settings.trying))

        final = tried(state, check_key, self.settings.trying)(offset)
        offsets = jnp.linspace(-SPAN, SPAN, CURVE_POINTS, dtype=jnp.float32)
        curve = jax.lax.map(tried(state, check_key, self._few_episodes), offsets)
        return map_at(state, offset), {
            "ladder": jnp.column_stack([curve.cost, curve.estimates]),
            "trial": jnp.append(final.cost, final.estimates),
            "trial_margins": bound_errors(self.limits) * self._certificate_errors(final.variances),
        }

    def findings(self, arrays: Mapping[str, np.ndarray]) -> tuple[Findings, ...]:
        def of_agent(trial: np.ndarray, margins: np.ndarray) -> Findings:
            room = self.bounds - trial[1:]
            verdict = KEPT if (room >= margins).all() else NARROW if (room >= 0).all() else MISSED
            estimates = {f"limit_{number}": float(estimate) for number, estimate in enumerate(trial[1:], 1)}
            return {"limits": verdict, "trial_cost": float(trial[0]), **estimates}

        return tuple(map(of_agent, arrays["trial"], arrays["trial_margins"]))

    @property
    def _few_episodes(self) -> int:
        """The episodes for a budget or a point of the curve: a quarter of a trial's, unless that is few."""
        return max(self.settings.trying // 4, min(self.settings.trying, 512))

    def _sums_in(self, view: View) -> PerLimit:
        return jnp.stack([view.spent if each.signal == COST else view.signals[each.signal] for each in self.limits], -1)

    def _signals_in(self, steps: Transition) -> PerLimit:
        return jnp.stack([steps.costs[limit.signal] for limit in self.limits], -1)

    def _terms(self, sums: PerLimit, budgets: PerLimit) -> PerLimit:
        """Return each limit's term for whole episodes."""

        def term(limit: Limit, total: Array, budget: Array) -> Array:
            if limit.measure == "chance":
                return (total > limit.threshold).astype(jnp.float32)
            return total if limit.is_a_mean else budget + jnp.maximum(total - budget, 0.0) / limit.tail

        return jnp.stack([term(limit, sums[..., i], budgets[i]) for i, limit in enumerate(self.limits)], -1)

    def _increments(self, state: DualState, batch: Transition) -> PerLimit:
        """Return what each step adds to each limit's term, in units in which the term is of size 1 at the limit."""
        count = len(self.limits)
        befores = batch.obs[:, -2 * count : -count]

        def increment(limit: Limit, before: Array, signal: Array, budget: Scalar, size: Scalar) -> Array:
            if limit.measure == "chance":
                # Charged at the end, the value is smooth in the sum so far. Charged on passing, it would jump.
                return batch.terminated * (before + signal > limit.threshold) * (self.horizon / limit.bound) ** 0.5
            if limit.is_a_mean:
                return signal / size
            return overdraft_growth(before - budget, signal) / (size * limit.tail**0.5)

        each = zip(self.limits, befores.T, self._signals_in(batch).T, state.budgets, state.step_sizes, strict=True)
        return jnp.stack([increment(*of_limit) for of_limit in each], -1)

    def _certificate_errors(self, variances: PerLimit) -> PerLimit:
        return jnp.sqrt(variances / min(self.settings.certifying, self.scenarios.in_all))

    def _margins(self, variances: PerLimit) -> PerLimit:
        """Return how far inside each limit to aim: a certificate's margin, and room for its luck and the trial's."""
        of_certificate = self._certificate_errors(variances)
        of_trial = jnp.sqrt(variances / min(self.settings.trying, self.scenarios.tried))
        return bound_errors(self.limits) * of_certificate + POWER_ERRORS * jnp.hypot(of_certificate, of_trial)

    def _recent(self, state: DualState, sums: PerLimit, ended: Bool[Array, " n"]) -> Recent:
        excess = self._terms(sums, state.budgets) - self.bounds[None]
        beyond = sums - state.budgets[None]
        figures = excess, excess**2, beyond > 0, jnp.abs(beyond)
        new = Recent(ended.sum(), *(jnp.where(ended[:, None], each, 0.0).sum(0) for each in figures))
        kept = 1 - 1 / jnp.maximum(_MEMORY * self.iterations, self.horizon)
        return jax.tree.map(lambda old, added: kept * old + added, state.recent, new)

    def _outcome(self, state: DualState, ends: View) -> Outcome:
        sums = self._sums_in(ends)
        tails = [limit.tail for limit in self.limits]
        quantiles = [jnp.quantile(sums[:, i], 1 - tail) if tail < 1 else 0.0 for i, tail in enumerate(tails)]
        terms = self._terms(sums, jnp.stack(quantiles))

        excess = terms.mean(0) + self._margins(terms.var(0)) - self.bounds
        is_chance = np.array([limit.measure == "chance" for limit in self.limits])
        sizes = jnp.where(is_chance, self.bounds, state.step_sizes * self.horizon**0.5)
        return Outcome(jnp.maximum(excess / sizes, 0.0).sum(), ends.spent.mean(), terms.mean(0), terms.var(0))


def _rank(outcomes: Outcome) -> tuple[Array, Array]:
    return outcomes.violation, outcomes.cost


def _bisect(play: Callable[[Scalar], Outcome]) -> tuple[Scalar, Outcome]:
    """Bisect for the lowest offset that keeps the limits. Noise can upset the order, so take the best one tried."""

    def halve(interval: tuple[Scalar, Scalar], _: None) -> tuple[tuple[Scalar, Scalar], tuple[Scalar, Outcome]]:
        low, high = interval
        middle = (low + high) / 2
        outcome = play(middle)
        return choose(outcome.violation == 0, (low, middle), (middle, high)), (middle, outcome)

    _, (offsets, outcomes) = jax.lax.scan(halve, (jnp.float32(-SPAN), jnp.float32(SPAN)), length=BISECTIONS)
    return best_of((offsets, outcomes), _rank(outcomes))
