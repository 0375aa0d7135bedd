"""Risk-sensitive policy gradient (Proposition 7), for one agent.

Arrays are [time, episode], and g = c + ε log π(u|x) is zero once an episode has ended. Each form
gives every step a coefficient, and the actor descends Σ coefficient · ∇log π(u|x).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rcai.agents.learner import Design, Hyper, State, Tally, Trainable
from rcai.agents.losses import cap_at, capped, stable_critic
from rcai.envs.simulator import Episode, Outcome, choose
from rcai.envs.spaces import flatten_observation
from rcai.policies.networks import Weights
from rcai.risk import entropic_risk, exp_transform

TRACE_DECAY = 0.9
MAX_GRADIENT_NORM = 1.0


def costs_to_go(g: jax.Array) -> jax.Array:
    """C_≥t."""
    return jnp.cumsum(g[::-1], axis=0)[::-1]


def paper_coefficients(g: jax.Array, baseline: jax.Array, eta: Any, epsilon: Any, risk: Any) -> jax.Array:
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


def lambda_returns(
    g: jax.Array, next_values: jax.Array, terminated: jax.Array, done: jax.Array, gamma: Any
) -> jax.Array:
    """G_t = g_t + γ (λ G_{t+1} + (1 − λ) V(x_{t+1})). At a time limit V alone stands for the rest."""

    def back(later: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
        g, value, terminated, done = step
        rest = jnp.where(done, value, TRACE_DECAY * later + (1 - TRACE_DECAY) * value)
        now = g + gamma * jnp.where(terminated, 0.0, rest)
        return now, now

    return jax.lax.scan(back, next_values[-1], (g, next_values, terminated, done), reverse=True)[1]


def stable_coefficients(advantage: jax.Array, alive: jax.Array, eta: Any, cap: Any) -> jax.Array:
    """T_η(G − V), capped and standardised. Without the weight exp(ηC_<t) it is biased, but it learns."""
    transformed = exp_transform(capped(advantage, eta, cap), eta)
    return (transformed - transformed.mean(where=alive)) / (transformed.std(where=alive) + 1e-8)


class Learned(NamedTuple):
    actor: Trainable
    value: Trainable


class Rollout(NamedTuple):
    obs: jax.Array
    """One step longer than the rest."""
    noise: jax.Array
    log_pi: jax.Array
    outcome: Outcome
    alive: jax.Array


@dataclass(frozen=True)
class RSPG:
    design: Design

    @property
    def stride(self) -> int:
        return self.design.batch_size * self.design.simulator.task.horizon

    @property
    def samples(self) -> int:
        return self.stride

    def init(self, key: jax.Array, hyper: Hyper) -> State:
        obs_size, (actor_key, value_key) = self.design.simulator.obs_size, jax.random.split(key)
        actor = self.design.actor.initial(actor_key, obs_size)
        value = self.design.network(1).initial(value_key, obs_size)
        return State(Learned(Trainable.of(actor), Trainable.of(value)))

    def advance(
        self, key: jax.Array, hyper: Hyper, state: State, tally: Tally, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Tally]:
        def iterate(i: jax.Array, carry: tuple[State, Tally]) -> tuple[State, Tally]:
            learned, tally = carry[0].learned, carry[1]
            rollout = self._collect(jax.random.fold_in(key, i), hyper, learned.actor.weights)
            cost = rollout.outcome.cost.sum(where=rollout.alive)
            tally = tally._replace(cost=tally.cost + cost, episodes=tally.episodes + self.design.batch_size)
            learned, tally = self._update(hyper, learned, tally, rollout, i)
            return State(learned), tally

        return jax.lax.fori_loop(start, stop, iterate, (state, tally))

    def _collect(self, key: jax.Array, hyper: Hyper, actor: Weights) -> Rollout:
        """`batch_size` whole episodes. One that ends early stands still until the time limit."""
        design, simulator = self.design, self.design.simulator
        shape = (simulator.task.horizon, design.batch_size)
        reset_key, noise_key, step_key = jax.random.split(key, 3)
        noise = design.distribution.noise(noise_key, shape)

        def step(carry: tuple[Episode, jax.Array], inputs: Any) -> tuple[Any, Any]:
            (episode, alive), (key, noise) = carry, inputs
            obs = flatten_observation(episode.obs)
            action, log_pi = design.distribution.sample(design.actor.at(actor, obs), noise)
            after, outcome = simulator.step(key, episode, simulator.task.actions.decode(action), hyper.physics)
            return (choose(alive, after, episode), alive & ~outcome.done), (obs, log_pi, outcome, alive)

        starts = jax.vmap(simulator.reset, (0, None))(jax.random.split(reset_key, shape[1]), hyper.physics)
        (last, _), (obs, log_pi, outcome, alive) = jax.lax.scan(
            jax.vmap(step), (starts, jnp.ones(shape[1], bool)), (jax.random.split(step_key, shape), noise)
        )
        obs = jnp.concatenate([obs, jax.vmap(flatten_observation)(last.obs)[None]])
        return Rollout(obs, noise, log_pi, outcome, alive)

    def _update(
        self, hyper: Hyper, learned: Learned, tally: Tally, rollout: Rollout, i: jax.Array
    ) -> tuple[Learned, Tally]:
        design, (obs, noise, log_pi, (cost, terminated, done), alive) = self.design, rollout
        eta, rate, cap = hyper.eta, hyper.learning_rate(i), cap_at(i / hyper.iterations)
        g = jnp.where(alive, cost + hyper.epsilon * log_pi, 0.0)

        # The network gives a cost per step, so that few updates reach the scale of a whole return.
        steps_ahead = 1 / jnp.maximum(1 - hyper.gamma, 1 / design.simulator.task.horizon)
        values, value_pullback = jax.vjp(
            lambda weights: steps_ahead * design.network(1).at(weights, obs)[..., 0], learned.value.weights
        )
        if design.loss == "paper":
            returns = costs_to_go(g)
            coefficients = paper_coefficients(g, values[:-1], eta, hyper.epsilon, entropic_risk(returns[0], eta))
        else:
            returns = lambda_returns(g, values[1:], terminated, done, hyper.gamma)
            coefficients = stable_coefficients(returns - values[:-1], alive, eta, cap)
            tally = tally.with_residuals(eta * (returns - values[:-1]), cap, alive)

        def actor_loss(weights: Weights) -> jax.Array:
            score = design.distribution.score(design.actor.at(weights, obs[:-1]), noise)
            return (jnp.where(alive, coefficients, 0.0) * score).mean()

        def value_loss(values: jax.Array) -> jax.Array:
            return stable_critic(values[:-1], 0.0, returns, eta, cap).mean(where=alive)

        (value_gradient,) = value_pullback(jax.grad(value_loss)(values))
        actor = learned.actor.descend(_clipped(jax.grad(actor_loss)(learned.actor.weights)), rate)
        return Learned(actor, learned.value.descend(_clipped(value_gradient), rate)), tally


def _clipped(gradient: Weights) -> Weights:
    return optax.clip_by_global_norm(MAX_GRADIENT_NORM).update(gradient, optax.EmptyState())[0]
