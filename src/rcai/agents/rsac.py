"""Risk-sensitive soft actor-critic (Section 4.2), for one agent."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rcai.agents.learner import Design, Hyper, State, Tally, Trainable
from rcai.agents.losses import LOSSES, Loss, cap_at, eta_at
from rcai.agents.replay import Replay, Transition
from rcai.envs.simulator import Episode, choose
from rcai.envs.spaces import flatten_observation
from rcai.policies.distributions import Categorical
from rcai.policies.networks import MLP, Weights

BLOCK = 50
"""Random numbers are drawn for this many steps at once. Changing it changes every agent."""


class Learned(NamedTuple):
    actor: Trainable
    critics: Trainable
    """Both critics, stacked on a leading axis."""
    value: Trainable | None
    target: Weights
    """The Polyak average of the value network if there is one, else of the critics."""
    recent_weight: jax.Array
    """A running mean of the capped exp(ηδ)."""


class Experience(NamedTuple):
    buffer: jax.Array
    episode: Episode
    episode_cost: jax.Array


class Draw(NamedTuple):
    """The random inputs of one step."""

    action_noise: jax.Array
    env_key: jax.Array
    fresh_episode: Episode
    replay_bits: jax.Array
    update_noise: jax.Array
    """[2, batch, action]: for u' at x', and for u at x."""


@dataclass(frozen=True)
class RSAC:
    design: Design

    @property
    def stride(self) -> int:
        return 1

    @property
    def samples(self) -> int:
        return self.design.batch_size

    @property
    def loss(self) -> Loss:
        return LOSSES[self.design.loss]

    @property
    def replay(self) -> Replay:
        return Replay(self.design.capacity, self.design.simulator.obs_size, self.design.distribution.size)

    @property
    def discrete(self) -> bool:
        return isinstance(self.design.distribution, Categorical)

    @property
    def critic(self) -> MLP:
        """Reads (x, u) and gives Q; with discrete actions, reads x and gives every action's Q."""
        return self.design.network(self.design.distribution.size if self.discrete else 1)

    def init(self, key: jax.Array, hyper: Hyper) -> State:
        design, obs_size = self.design, self.design.simulator.obs_size
        keys = jax.random.split(key, 5)
        inputs = obs_size if self.discrete else obs_size + design.distribution.size
        actor = Trainable.of(design.actor.initial(keys[0], obs_size))
        critics = Trainable.of(jax.vmap(partial(self.critic.initial, inputs=inputs))(keys[1:3]))
        value = Trainable.of(design.network(1).initial(keys[3], obs_size)) if design.value_network else None
        learned = Learned(actor, critics, value, (value or critics).weights, jnp.float32(1))
        episode = design.simulator.reset(keys[4], hyper.physics)
        return State(learned, Experience(self.replay.empty(), episode, jnp.float32(0)))

    def advance(
        self, key: jax.Array, hyper: Hyper, state: State, tally: Tally, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Tally]:
        def run_block(block: jax.Array, carry: Any) -> Any:
            draws = self._draw_block(jax.random.fold_in(key, block), hyper)
            first, last = jnp.maximum(start, block * BLOCK), jnp.minimum(stop, (block + 1) * BLOCK)

            def step(t: jax.Array, carry: Any, learn: bool) -> Any:
                state, tally = carry
                return self._step(hyper, state, tally, jax.tree.map(lambda d: d[t % BLOCK], draws), t, learn)

            warm = jnp.clip(hyper.warmup, first, last)
            carry = jax.lax.fori_loop(first, warm, partial(step, learn=False), carry)
            return jax.lax.fori_loop(warm, last, partial(step, learn=True), carry)

        return jax.lax.fori_loop(start // BLOCK, (stop + BLOCK - 1) // BLOCK, run_block, (state, tally))

    def _draw_block(self, key: jax.Array, hyper: Hyper) -> Draw:
        batch = self.design.batch_size
        keys = jax.random.split(key, 2 + 2 * BLOCK)
        noise = self.design.distribution.noise(keys[0], (BLOCK, 1 + 2 * batch))
        return Draw(
            action_noise=noise[:, 0],
            env_key=keys[2 : 2 + BLOCK],
            fresh_episode=jax.vmap(self.design.simulator.reset, (0, None))(keys[2 + BLOCK :], hyper.physics),
            replay_bits=jax.random.bits(keys[1], (BLOCK, batch), jnp.uint32),
            update_noise=noise[:, 1:].reshape(BLOCK, 2, batch, -1),
        )

    def _step(
        self, hyper: Hyper, state: State, tally: Tally, draw: Draw, t: jax.Array, learn: bool
    ) -> tuple[State, Tally]:
        """Act once, store the transition, and update once. During warm-up, act uniformly and only store."""
        simulator, (learned, (buffer, episode, episode_cost)) = self.design.simulator, state
        obs = flatten_observation(episode.obs)
        if learn:
            action = self._sample(learned.actor.weights, obs, draw.action_noise)[0]
        else:
            action = self.design.distribution.uniform(draw.action_noise)
        applied = simulator.task.actions.decode(action)
        episode, (cost, terminated, done) = simulator.step(draw.env_key, episode, applied, hyper.physics)
        transition = Transition(obs, action, cost, flatten_observation(episode.obs), terminated)
        buffer = self.replay.add(buffer, t, transition)

        episode_cost += cost
        tally = tally._replace(cost=tally.cost + done * episode_cost, episodes=tally.episodes + done)
        episode, episode_cost = choose(done, (draw.fresh_episode, 0.0), (episode, episode_cost))
        if learn:
            batch = self.replay.sample(buffer, t + 1, draw.replay_bits)
            learned, tally = self.update(hyper, learned, tally, batch, draw.update_noise, t)
        return State(learned, Experience(buffer, episode, episode_cost)), tally

    def update(
        self, hyper: Hyper, learned: Learned, tally: Tally, batch: Transition, noise: jax.Array, t: jax.Array
    ) -> tuple[Learned, Tally]:
        """One gradient step each for the critics, the actor and any value network; then the target."""
        actor, critics, value, target, recent_weight = learned
        progress, rate = t / hyper.iterations, hyper.learning_rate(t)
        eta, cap = eta_at(progress, hyper.eta) if self.loss.is_guarded else hyper.eta, cap_at(progress)

        if value is None:
            next_value = self._soft_q(actor.weights, target, batch.next_obs, noise[0], hyper)
        else:
            next_value = self._value(target, batch.next_obs)
        future = hyper.gamma * (1 - batch.terminated) * next_value

        def critic_loss(weights: Weights) -> tuple[jax.Array, jax.Array]:
            q = self.q_values(weights, batch.obs, batch.action)
            loss = self.loss.critic(q, batch.cost, future[None], eta, cap).mean(1).sum()
            # Scaling by past batches calms a spell of large weights. This batch's own mean weight
            # would shrink exactly the batches that hold a rare cost, and bias the value low.
            return loss / jnp.maximum(1.0, recent_weight), q

        gradient, q = jax.grad(critic_loss, has_aux=True)(critics.weights)
        critics = critics.descend(gradient, rate)
        if self.loss.is_guarded:
            z = eta * ((batch.cost + future)[None] - q)
            recent_weight += 0.1 * (jnp.exp(jnp.minimum(z, cap)).mean() - recent_weight)
            tally = tally.with_residuals(z, cap)

        actor_gradient = jax.grad(self._actor_loss, has_aux=True)
        gradient, soft_q = actor_gradient(actor.weights, critics.weights, batch.obs, noise[1], hyper)
        actor = actor.descend(gradient, rate)

        if value is not None:

            def value_loss(weights: Weights) -> jax.Array:
                return self.loss.critic(self._value(weights, batch.obs), 0.0, soft_q, eta, cap).mean()

            value = value.descend(jax.grad(value_loss)(value.weights), rate)
        target = optax.incremental_update((value or critics).weights, target, hyper.tau)
        return Learned(actor, critics, value, target, recent_weight), tally

    def _actor_loss(
        self, actor: Weights, critics: Weights, obs: jax.Array, noise: jax.Array, hyper: Hyper
    ) -> tuple[jax.Array, jax.Array]:
        """The loss, and a at the sampled action."""
        sampled = self._soft_q(actor, critics, obs, noise, hyper)
        if not self.discrete:
            return self.loss.actor(sampled, hyper.eta).mean(), sampled
        # A choice cannot be reparameterised, so take the expectation over all of them.
        log_pi = jax.nn.log_softmax(self.design.actor.at(actor, obs))
        q = self.loss.combine(self._both(critics, obs), axis=0)
        each = self.loss.actor(q + hyper.epsilon * log_pi, hyper.eta)
        return (jnp.exp(log_pi) * each).sum(-1).mean(), sampled

    def _soft_q(self, actor: Weights, critics: Weights, obs: jax.Array, noise: jax.Array, hyper: Hyper) -> jax.Array:
        """a = Q(x,u) + ε log π(u|x), at the u ∼ π(·|x) that `noise` gives."""
        action, log_pi = self._sample(actor, obs, noise)
        return self.loss.combine(self.q_values(critics, obs, action), axis=0) + hyper.epsilon * log_pi

    def q_values(self, critics: Weights, obs: jax.Array, action: jax.Array) -> jax.Array:
        """Both critics' Q: [2, batch]."""
        if self.discrete:
            return (self._both(critics, obs) * action[None]).sum(-1)
        return self._both(critics, jnp.concatenate([obs, action], -1))[..., 0]

    def _both(self, critics: Weights, inputs: jax.Array) -> jax.Array:
        # A copy of the inputs for each critic spares XLA a transpose of every layer's output.
        return jax.vmap(self.critic.at)(critics, jnp.stack([inputs, inputs]))

    def _sample(self, actor: Weights, obs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.design.distribution.sample(self.design.actor.at(actor, obs), noise)

    def _value(self, weights: Weights, obs: jax.Array) -> jax.Array:
        return self.design.network(1).at(weights, obs)[..., 0]
