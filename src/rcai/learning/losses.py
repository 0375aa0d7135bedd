"""The choices of `--loss`: rcai's `stable` losses with their schedules, and the paper's from `paper.py`.

A loss gives one value for each sample. With v' = γ (1 − terminated) (Q̄(x',u') + ε log π(u'|x')), a critic fits Q(x,u)
to c + v'. With a = Q(x,u) + ε log π(u|x), a value network fits V(x) to a, and the actor lowers a.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from rcai.learning import paper
from rcai.risk import exp_transform, linex

ETA_RAMP = (0.4, 0.8)
"""The shares of a run between which a positive η rises from 0 to its value."""


def stable_critic(q: Array, cost: ArrayLike, future: Array, eta: Array | float, cap: Array | float) -> Array:
    """The LINEX loss (exp(ηδ) − ηδ − 1)/η² of δ = c + v' − Q, continued along its tangent above ηδ = cap.

    It depends on the residual alone, and below the cap its minimiser is ρ_η(c + v').
    """
    residual = cost + future - q
    held = capped(residual, eta, cap)
    return linex(held, eta) + jax.lax.stop_gradient(exp_transform(held, eta)) * (residual - held)


def stable_value(value: Array, target: Array, eta: Array | float, cap: Array | float) -> Array:
    """The same loss for a value network, with δ = target − V."""
    return stable_critic(value, 0.0, target, eta, cap)


def capped(residual: Array, eta: Array | float, cap: Array | float) -> Array:
    """Return δ, moved to where ηδ = cap if it lies beyond."""
    over = eta * residual > cap
    return jnp.where(over, cap / jnp.where(over, eta, 1.0), residual)


def cap_at(maturity: Array) -> Array:
    """The cap is 1 at the start, and rises to 5 at three quarters of the run.

    Early residuals are the critic's own errors, and a low cap keeps one of them from wrecking the
    run. Late ones are the task's risk, and a cap z hides events rarer than exp(−z).
    """
    return 1 + 4 * jnp.minimum(maturity / 0.75, 1.0)


def ramp(maturity: Array, start: float = 0.1, end: float = 0.4) -> Array:
    """The ramp is 0 until the share `start` of the run, and rises linearly to 1 at `end`."""
    return jnp.clip((maturity - start) / (end - start), 0.0, 1.0)


def eta_at(maturity: Array, eta: Array | float) -> Array:
    """A positive η is warmed up. A negative η has its full value from the start.

    A risk-averse critic takes its own errors for risk. While they are large that inflates Q, which
    enlarges them further; so the critic first becomes accurate without risk. A risk-seeking critic
    is the reverse: it is stable from the start, and can collapse if η arrives once Q has grown.
    """
    return eta * jnp.where(eta > 0, ramp(maturity, *ETA_RAMP), 1.0)


class Loss(NamedTuple):
    """The losses of RSAC's three networks."""

    critic: Callable[..., Array]
    value: Callable[..., Array]
    actor: Callable[..., Array]
    combine: Callable[..., Array]
    """How the two critics' values [2, ...] become one."""
    is_stable: bool = False
    """Whether the safeguards of `stable` apply: the cap, the warm-up of η and the rescaling."""


LOSSES = {
    "stable": Loss(
        critic=stable_critic,
        value=stable_value,
        # This is SAC's. For every η > −1/ε, T_η(a) has the same minimiser, which is the Gibbs policy of Q.
        actor=lambda soft_q, eta: soft_q,
        combine=lambda q: q.mean(0),
        is_stable=True,
    ),
    "paper": Loss(
        critic=lambda q, cost, future, eta, cap: paper.critic_loss(q, cost, future, eta),
        value=lambda value, soft_q, eta, cap: paper.value_loss(value, soft_q, eta),
        actor=paper.actor_loss,
        combine=lambda q: q.max(0),
    ),
    # The authors' code exponentiates a reward-valued Q with +η, which for costs is −η.
    "released": Loss(
        critic=lambda q, cost, future, eta, cap: paper.critic_loss(q, cost, future, -eta),
        value=lambda value, soft_q, eta, cap: paper.value_loss(value, soft_q, -eta),
        actor=paper.actor_loss,
        combine=lambda q: q.max(0),
    ),
}
