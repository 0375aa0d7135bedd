"""RSAC's losses (Section 4.2), one value per sample and free of networks and state.

A critic loss fits a `prediction` to `cost + future`. For a critic these are Q(x,u), c and
v' = γ(1 − terminated)(Q̄(x',u') + ε log π(u'|x')); for a value network V(x), 0 and
a = Q(x,u) + ε log π(u|x). An actor loss is a function of that a. At η = 0 all are SAC's.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from rcai.risk import exp_transform, linex

ETA_RAMP = (0.4, 0.8)
"""The shares of a run between which a positive η rises from 0 to its value."""
LEAST_SPREAD = 0.02
"""In units of a step's scale. It bounds the weight of a state that the critic already fits well."""
CRITICS_WIDEST = 1.0
"""A wider σ counts as this. Else a critic would take a rare end that it has yet to fit for noise, and never fit it."""
ACTORS_WIDEST = 0.2
"""Likewise for the actor, which would else neglect the wild states in which a tail is decided."""


def paper_critic(prediction: Array, cost: ArrayLike, future: Array, eta: Array | float, cap: Array | float) -> Array:
    """½ (T_η(Q − c) − T_η(v'))², the paper's (34) and (35). It weighs a sample by exp(2ηQ)."""
    return (exp_transform(prediction - cost, eta) - exp_transform(future, eta)) ** 2 / 2


def released_critic(prediction: Array, cost: ArrayLike, future: Array, eta: Array | float, cap: Array | float) -> Array:
    """`paper_critic` at −η: the authors' code exponentiates a reward-valued Q with +η."""
    return paper_critic(prediction, cost, future, -eta, cap)


def stable_critic(prediction: Array, cost: ArrayLike, future: Array, eta: Array | float, cap: Array | float) -> Array:
    """(exp(ηδ) − ηδ − 1)/η² with δ = c + v' − Q, continued along its tangent above ηδ = cap.

    It depends on the residual alone, and below the cap its minimiser is ρ_η(c + v').
    """
    residual = cost + future - prediction
    held = capped(residual, eta, cap)
    return linex(held, eta) + jax.lax.stop_gradient(exp_transform(held, eta)) * (residual - held)


def capped(residual: Array, eta: Array | float, cap: Array | float) -> Array:
    """δ, moved to where ηδ = cap if it lies beyond."""
    over = eta * residual > cap
    return jnp.where(over, cap / jnp.where(over, eta, 1.0), residual)


def weighed_by_spread(losses: Array, log_spread: Array, eta: Array | float, at_most: float = math.inf) -> Array:
    """Each sample's loss over σ^1.5, plus a term that fits the critic's guess log σ(x,u) to its residuals.

    Unweighted, a few noisy states drown what the quiet ones teach. A weight that depends on x and u alone
    leaves each state's minimiser where it was. This is the β-NLL of Seitzer et al. (2022), at β = ¼.
    A risk-averse critic takes its own errors for risk, so it must fit noisy states well too: σ counts only
    up to 0.1/η, and to `at_most`.
    """
    spread = jax.lax.stop_gradient(jnp.exp(jnp.clip(log_spread, -10, 10)))
    widest = jnp.maximum(0.1 / jnp.maximum(eta, 1e-6), LEAST_SPREAD)
    weight = jnp.minimum(spread, jnp.minimum(widest, at_most)) ** -1.5
    weight /= (weight * spread).mean()  # so that a typical gradient is near 1

    # A normal's negative log-likelihood has the slope 1 − δ²/σ² in log σ.
    squared_residual = 2 * jax.lax.stop_gradient(losses) + LEAST_SPREAD**2
    slope = 1 - jnp.minimum(squared_residual / spread**2, 20.0)
    return weight * losses + 0.1 * slope * log_spread


def over_spread(losses: Array, log_spread: Array) -> Array:
    """Each state's loss for the actor, over the critic's σ there. Else the wildest states take all of the actor."""
    weight = jax.lax.stop_gradient(jnp.exp(-jnp.clip(log_spread, -4, math.log(ACTORS_WIDEST))))
    return losses * weight / weight.mean()


class Weighing(NamedTuple):
    """How samples count in the losses."""

    outputs: int
    """How many outputs of the critic it takes, beside Q."""
    weigh: Callable[[Array, Array, Array | float], Array]
    """(each sample's loss, the critic's last output, η) → each sample's share of what the critic descends."""
    of_actor: Callable[[Array, Array], Array] = lambda losses, _: losses


EQUALLY = Weighing(0, lambda losses, _, eta: losses)
BOTH_BY_SPREAD = Weighing(1, partial(weighed_by_spread, at_most=CRITICS_WIDEST), over_spread)


def cap_at(progress: Array) -> Array:
    """1 at the start, rising to 5 at three quarters of the run.

    Early residuals are the critic's own errors, and a low cap keeps one of them from wrecking the
    run. Late ones are the task's risk, and a cap z hides events rarer than exp(−z).
    """
    return 1 + 4 * jnp.minimum(progress / 0.75, 1.0)


def eased_in(progress: Array, start: float = 0.1, end: float = 0.4) -> Array:
    """0 until the share `start` of the run, and 1 from `end`."""
    return jnp.clip((progress - start) / (end - start), 0.0, 1.0)


def eta_at(progress: Array, eta: Array | float) -> Array:
    """A positive η is eased in. A negative η is always whole.

    A risk-averse critic takes its own errors for risk. While they are large that inflates Q, which
    enlarges them further; so the critic first becomes accurate without risk. A risk-seeking critic
    is the reverse: it is stable from the start, and can collapse if η arrives once Q has grown.
    """
    return eta * jnp.where(eta > 0, eased_in(progress, *ETA_RAMP), 1.0)


def exponential_actor(soft_q: Array, eta: Array | float) -> Array:
    """T_η(a), the paper's (36)."""
    return exp_transform(soft_q, eta)


def sac_actor(soft_q: Array, eta: Array | float) -> Array:
    """a itself. For every η > −1/ε, T_η(a) has the same minimiser: the Gibbs policy of Q."""
    return soft_q


class Loss(NamedTuple):
    critic: Callable[..., Array]
    actor: Callable[..., Array]
    combine: Callable[..., Array]
    """How the two critics' values [2, ...] become one."""
    is_guarded: bool = False
    """Whether a positive η is eased in by `eta_at`, and the cap's effect is offset and logged."""


LOSSES = {
    "stable": Loss(stable_critic, sac_actor, lambda q: q.mean(0), is_guarded=True),
    "paper": Loss(paper_critic, exponential_actor, lambda q: q.max(0)),
    "released": Loss(released_critic, exponential_actor, lambda q: q.max(0)),
}
