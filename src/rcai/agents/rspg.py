"""Risk-sensitive policy gradient (Proposition 7), for one agent.

Arrays are [time, episode], and g = c + ε log π(u|x) is zero once an episode has ended. Each form
gives every step a coefficient, and the actor descends Σ coefficient · ∇log π(u|x).
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Scalar

from rcai.agents import metrics
from rcai.agents.learner import Hyper, Learner, Metrics, Trainable
from rcai.agents.losses import cap_at, capped, stable_critic
from rcai.agents.scaling import Learned
from rcai.agents.settings import RSPGSettings
from rcai.envs.acting import Draw, Transition
from rcai.policies.networks import Weights, first_weights, outputs_of
from rcai.risk import entropic_risk, exp_transform

TRACE_DECAY = 0.9
MAX_GRADIENT_NORM = 1.0

Steps = Float[Array, "time episode"]
Flags = Bool[Array, "time episode"]


def costs_to_go(g: Steps) -> Steps:
    """C_≥t."""
    return jnp.cumsum(g[::-1], axis=0)[::-1]


def paper_coefficients(
    g: Steps, baseline: Steps, eta: Array | float, epsilon: Array | float, risk: Array | float
) -> Steps:
    """(1 + εη) · exp(η(C_<t + V)) / J · T_η(C_≥t − V), where J = exp(η · risk).

    With `risk` the objective ρ_η(C_≥0), the expected Σ_t coefficient · ∇log π is its gradient.
    """
    after = costs_to_go(g)
    before = after[:1] - after
    advantage = after - baseline
    # exp(ηV) T_η(C − V) = −exp(ηC) T_η(V − C): take the side whose T_η cannot overflow.
    flip = eta * advantage > 0
    weight = jnp.exp(eta * (before + jnp.where(flip, after, baseline) - risk))
    sign = jnp.where(flip, -1.0, 1.0)
    return (1 + epsilon * eta) * weight * sign * exp_transform(sign * advantage, eta)


def lambda_returns(g: Steps, next_values: Steps, terminated: Flags, done: Flags, gamma: Array | float) -> Steps:
    """G_t = g_t + γ (λ G_{t+1} + (1 − λ) V(x_{t+1})). At a time limit V alone stands for the rest."""

    def back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        g, value, terminated, done = step
        rest = jnp.where(done, value, TRACE_DECAY * later + (1 - TRACE_DECAY) * value)
        now = g + gamma * jnp.where(terminated, 0.0, rest)
        return now, now

    return jax.lax.scan(back, next_values[-1], (g, next_values, terminated, done), reverse=True)[1]


def stable_coefficients(advantage: Steps, alive: Flags, eta: Array | float, cap: Array | float) -> Steps:
    """T_η(G − V), capped and standardised. Without the weight exp(ηC_<t) it is biased, but it learns."""
    transformed = exp_transform(capped(advantage, eta, cap), eta)
    return (transformed - transformed.mean(where=alive)) / (transformed.std(where=alive) + 1e-8)


class RSPG(Learner[RSPGSettings]):
    Settings = RSPGSettings

    def update(self, hyper: Hyper, learned: Learned, batch: Transition, draw: Draw) -> tuple[Learned, Metrics]:
        """`draw.noise` is the noise that made the batch's actions."""
        actor: Trainable = learned["actor"]
        value: Trainable = learned["value"]
        alive = batch.alive
        cap = cap_at(hyper.maturity)
        g = batch.cost + hyper.epsilon * batch.log_pi

        # V at every step, and then at each episode's last successor. The network gives a cost per step,
        # so that few updates reach the scale of a whole return.
        last = batch.next_obs.sum(0, where=batch.done[..., None], keepdims=True)
        obs = jnp.concatenate([batch.obs, last])

        def values_of(weights: Weights) -> Float[Array, "time+1 episode"]:
            return self.steps_ahead * outputs_of(self.mlp(1), weights, obs)[..., 0]

        all_values, value_pullback = jax.vjp(values_of, value.weights)
        values = all_values[:-1]
        next_values = jnp.where(batch.done, all_values[-1:], all_values[1:])
        reported = {"q": values.mean(where=alive), "entropy": -batch.log_pi.mean(where=alive)}

        if self.settings.loss == "paper":
            returns = costs_to_go(g)
            risk = entropic_risk(returns[0], hyper.eta)
            coefficients = paper_coefficients(g, values, hyper.eta, hyper.epsilon, risk)
        else:
            returns = lambda_returns(g, next_values, batch.terminated, batch.done, hyper.gamma)
            coefficients = stable_coefficients(returns - values, alive, hyper.eta, cap)
            reported |= metrics.of_cap(hyper.eta * (returns - values), cap, alive)

        def actor_loss(weights: Weights) -> Scalar:
            score = self.distribution.score(outputs_of(self.actor, weights, batch.obs), draw.noise)
            return (jnp.where(alive, coefficients, 0.0) * score).mean()

        def value_loss(all_values: Array) -> Scalar:
            return stable_critic(all_values[:-1], 0.0, returns, hyper.eta, cap).mean(where=alive)

        reported["critic_loss"], slope = jax.value_and_grad(value_loss)(all_values)
        (value_gradient,) = value_pullback(slope)
        new = {
            "actor": actor.descend(_clipped(jax.grad(actor_loss)(actor.weights)), hyper.rate),
            "value": value.descend(_clipped(value_gradient), hyper.rate),
        }
        return learned | new, reported

    def init(self, key: Array) -> Learned:
        actor_key, value_key = jax.random.split(key)
        return super().init(actor_key) | {"value": Trainable.of(first_weights(self.mlp(1), value_key, self.input_size))}

    @property
    def metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        return "critic_loss", "q", "entropy", *(metrics.OF_CAP if self.settings.loss == "stable" else ())


def _clipped(gradient: Weights) -> Weights:
    return optax.clip_by_global_norm(MAX_GRADIENT_NORM).update(gradient, optax.EmptyState())[0]
