"""Risk-sensitive policy gradient. `--loss paper` runs the paper's Proposition 7, from `paper.py`.

Arrays are [time, episode], and g = c + ε log π(u|x) is zero once an episode has ended. Each form
gives every step a coefficient, and the actor descends Σ coefficient · ∇log π(u|x).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Scalar

from rcai.learning import groups, metrics, paper
from rcai.learning.learner import Hyper, Learner, Metrics, Trainable
from rcai.learning.losses import cap_at, capped, ramp, stable_value
from rcai.learning.paper import Steps
from rcai.learning.settings import RSPGSettings
from rcai.policies.networks import Networks, Weights, first_weights, outputs_of
from rcai.risk import entropic_risk, exp_transform
from rcai.simulation.player import Draw, Transition

TRACE_DECAY = 0.9
MAX_GRADIENT_NORM = 1.0

Flags = Bool[Array, "time episode"]


def lambda_returns(
    g: Steps,
    next_values: Steps,
    terminated: Flags,
    done: Flags,
    gamma: Array | float,
    decay: float = TRACE_DECAY,
    eta: Array | float = 0.0,
) -> Steps:
    """exp(ηG_t) = exp(η(g_t + γV')) · (1 − γλ + γλ exp(η(G_{t+1} − V'))), with V' = V(x_{t+1}).

    At η = 0 that is the usual λ-return. Mixed linearly at another η, V would hold only a part of the risk.
    At a time limit V alone stands for the rest.
    """
    shares = jnp.stack([1 - gamma * decay, gamma * decay])[:, None]

    def back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        g, value, terminated, done = step
        surprise = jnp.where(done, 0.0, later - value)
        mixed = entropic_risk(jnp.stack([jnp.zeros_like(surprise), surprise]), eta, shares, axis=0)
        now = g + jnp.where(terminated, 0.0, gamma * value + mixed)
        return now, now

    return jax.lax.scan(back, next_values[-1], (g, next_values, terminated, done), reverse=True)[1]


def values_along(value: Callable[[Array], Array], batch: Transition) -> tuple[Steps, Steps]:
    """V(x_t) and V(x_{t+1}), in one pass through the network."""
    last = batch.next_obs.sum(0, where=batch.done[..., None], keepdims=True)
    values = value(jnp.concatenate([batch.obs, last]))
    return values[:-1], jnp.where(batch.done, values[-1:], values[1:])


def transformed(residual: Array, eta: Array | float, cap: Array | float) -> Array:
    """T_η(G − V), capped. As a coefficient it lacks the weight exp(ηC_<t), so it is biased, but it learns."""
    return exp_transform(capped(residual, eta, cap), eta)


def stable_coefficients(advantage: Steps, alive: Flags, in_groups: bool) -> Steps:
    """Standardise the advantages, or in groups take from them the luck that each group shares.

    A batch of groups has few draws of luck. To standardise it would make a small difference count as much as a rare
    large one, and so turn a risk-averse agent neutral.
    """
    advantage -= advantage.mean(where=alive)
    if not in_groups:
        return advantage / (advantage.std(where=alive) + 1e-8)
    grouped = groups.grouped(advantage), groups.grouped(alive)
    return groups.less_luck(*grouped, groups.shared_luck(*grouped)).reshape(len(alive), -1)[:, : len(alive.T)]


class RSPG(Learner[RSPGSettings]):
    """An actor, with a value network as its baseline."""

    Settings = RSPGSettings

    def update(self, hyper: Hyper, networks: Networks, batch: Transition, draw: Draw) -> tuple[Networks, Metrics]:
        """`draw.noise` is the noise that made the batch's actions."""
        actor: Trainable = networks["actor"]
        value: Trainable = networks["value"]
        alive = batch.alive
        cap = cap_at(hyper.maturity)
        is_auto = self.plays_in_groups
        eta = hyper.eta * ramp(hyper.maturity) if is_auto else hyper.eta
        mixing = eta if is_auto else 0.0  # the other presets take the usual λ-return
        g = batch.cost + hyper.epsilon * batch.log_pi

        def values_of(weights: Weights) -> tuple[Steps, Steps]:
            # The network gives a cost per step, so that few updates reach the scale of a whole return.
            return values_along(lambda obs: self.steps_ahead * outputs_of(self.mlp(1), weights, obs)[..., 0], batch)

        values, value_pullback, next_values = jax.vjp(values_of, value.weights, has_aux=True)
        reported = {"q": values.mean(where=alive), "entropy": -batch.log_pi.mean(where=alive)}

        if self.settings.loss == "paper":
            returns = paper.costs_to_go(g)
            risk = entropic_risk(returns[0], hyper.eta)
            coefficients = paper.policy_gradient_coefficients(g, values, hyper.eta, hyper.epsilon, risk)
        else:
            returns = lambda_returns(g, next_values, batch.terminated, batch.done, hyper.gamma, eta=mixing)
            coefficients = stable_coefficients(transformed(returns - values, eta, cap), alive, is_auto)
            reported |= metrics.of_cap(eta * (returns - values), cap, alive)

        def actor_loss(weights: Weights) -> Scalar:
            score = self.distribution.score(outputs_of(self.actor, weights, batch.obs), draw.noise)
            return (jnp.where(alive, coefficients, 0.0) * score).mean()

        def value_loss(values: Steps) -> Scalar:
            return stable_value(values, returns, eta, cap).mean(where=alive)

        reported["critic_loss"], slope = jax.value_and_grad(value_loss)(values)
        (value_gradient,) = value_pullback(slope)
        new = {
            "actor": actor.descend(clipped(jax.grad(actor_loss)(actor.weights)), hyper.rate),
            "value": value.descend(clipped(value_gradient), hyper.rate),
        }
        return networks | new, reported

    def init(self, key: Array) -> Networks:
        actor_key, value_key = jax.random.split(key)
        return super().init(actor_key) | {"value": Trainable.of(first_weights(self.mlp(1), value_key, self.input_size))}

    @property
    def plays_in_groups(self) -> bool:  # type: ignore[override]
        return self.settings.auto and self.settings.loss == "stable"

    @property
    def metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        return "critic_loss", "q", "entropy", *(metrics.OF_CAP if self.settings.loss == "stable" else ())


def clipped(gradient: Weights) -> Weights:
    """Shrink the gradient to a norm of at most `MAX_GRADIENT_NORM`."""
    return optax.clip_by_global_norm(MAX_GRADIENT_NORM).update(gradient, optax.EmptyState())[0]
