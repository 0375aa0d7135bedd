"""The equations of Ito and Kashima (NeurIPS 2024) from which RSAC and RSPG learn. `--loss paper` runs them.

Each takes arrays of samples and returns a value for each sample. They use the exponential transform
T_η(v) = (exp(ηv) − 1)/η, which is v itself at η = 0. There they are the losses of SAC and of REINFORCE.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rcai.risk import exp_transform

Steps = Float[Array, "time episode"]


def value_loss(value: Array, soft_q: Array, eta: Array | float) -> Array:
    """Equation (34), the loss of the value network:

        ½ (T_η(V(x)) − T_η(a))²

    `value` is V(x), and `soft_q` is a = Q(x,u) + ε log π(u|x) at an action u that the actor draws.
    """
    return (exp_transform(value, eta) - exp_transform(soft_q, eta)) ** 2 / 2


def critic_loss(q: Array, cost: ArrayLike, future: Array, eta: Array | float) -> Array:
    """Equation (35), the loss of a critic:

        ½ (T_η(Q(x,u) − c) − T_η(v'))²

    `future` is v', the discounted value of the next state. The loss weighs a sample by exp(2ηQ), which vanishes or
    overflows unless |η| is small.
    """
    return (exp_transform(q - cost, eta) - exp_transform(future, eta)) ** 2 / 2


def actor_loss(soft_q: Array, eta: Array | float) -> Array:
    """Equation (36), the loss of the actor:

        T_η(a)

    `soft_q` is a = Q(x,u) + ε log π(u|x) at a reparameterised action u.
    """
    return exp_transform(soft_q, eta)


def policy_gradient_coefficients(
    g: Steps, baseline: Steps, eta: Array | float, epsilon: Array | float, risk: Array | float
) -> Steps:
    """Proposition 7. The gradient of the objective ρ_η(C_≥0) is E[Σ_t coefficient_t · ∇log π(u_t|x_t)], with

        coefficient_t = (1 + εη) · exp(η(C_<t + V)) / J · T_η(C_≥t − V)

    `g` is each step's c + ε log π, whose sums before step t and from it on are C_<t and C_≥t. The `baseline` V may be
    any function of x_t. `risk` is the objective itself, so that J = E[exp(ηC_≥0)] = exp(η · risk).
    """
    after = costs_to_go(g)
    before = after[:1] - after
    advantage = after - baseline
    # exp(ηV) T_η(C − V) = −exp(ηC) T_η(V − C). Take the side whose T_η cannot overflow.
    flip = eta * advantage > 0
    weight = jnp.exp(eta * (before + jnp.where(flip, after, baseline) - risk))
    sign = jnp.where(flip, -1.0, 1.0)
    return (1 + epsilon * eta) * weight * sign * exp_transform(sign * advantage, eta)


def costs_to_go(g: Steps) -> Steps:
    """Return C_≥t, the sum of `g` from each step on."""
    return jnp.cumsum(g[::-1], axis=0)[::-1]
