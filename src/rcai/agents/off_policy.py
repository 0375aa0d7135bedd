"""Soft actor-critic's frame, for one agent: act, store, sample a batch, update. A learner adds the update."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from rcai.agents import metrics
from rcai.agents.environments import Environments
from rcai.agents.learner import Hyper, Learned, Learner, State, Trainable
from rcai.agents.metrics import Tally
from rcai.agents.replay import Replay, Transitions
from rcai.agents.scaling import Scales, epsilon_at
from rcai.agents.settings import AUTO, MAX_STEPS, Settings, Values
from rcai.declared import shared, static, traced
from rcai.deferred import jax, jnp
from rcai.envs.simulator import choose
from rcai.errors import InputError
from rcai.policies.distributions import Categorical
from rcai.policies.networks import MLP, Weights

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, UInt32

BLOCK = 50
"""Random numbers are drawn for this many iterations at once. Changing it changes every agent."""
AUTO_ENVS = 32
AUTO_UPDATES = 20_000
_SHORT_EPISODE, _MOST_STRETCH = 250, 4
"""`auto` stretches a run by its episodes' length over 250 steps, so that it still holds many of them."""
_LEAST_ROWS = 2**16
HOLDS = (1, 2, 5, 25)
"""For how many steps each explorer in turn keeps to a random action. They divide `BLOCK`."""
DETOUR_CHANCE = 0.25
_AUTO = {**AUTO, "envs": AUTO_ENVS, "steps": AUTO_ENVS * AUTO_UPDATES, "buffer_size": 2**17, "lr": 3e-3}
"""A buffer that forgets lets the critics spend themselves on the states that the policy now visits."""


class OffPolicySettings(Settings):
    presets: ClassVar[Mapping[str, Values]] = {
        "auto": _AUTO,
        "quick": _AUTO | {"envs": 16, "steps": 64_000, "buffer_size": 2**16, "lr": 6e-3, "tau": 0.03, "gamma": 0.98},
    }

    envs: int = static("Environments an agent. Each takes a step for one update.", 1, added=True, ge=1, le=65_536)
    tau: float = traced("The targets' Polyak step.", 0.02, gt=0, le=1)
    warmup: int = shared("Random steps before the first update.", 100, ge=0, le=MAX_STEPS)
    buffer_size: int = static("The most transitions kept.", 1_000_000, ge=1, le=MAX_STEPS)

    @classmethod
    def dependent(cls, preset: str, values: Values, given: Set[str], horizon: int) -> Values:
        steps, envs, longer = values["steps"], values["envs"], {}
        if values["auto"] and "steps" in given:
            envs = min(max(steps // AUTO_UPDATES, 1), AUTO_ENVS, values["buffer_size"])
        elif values["auto"]:
            usual = cls.presets[preset]
            stretch = min(max(round(horizon / _SHORT_EPISODE), 1), _MOST_STRETCH) if preset == "auto" else 1
            steps = envs * stretch * (usual["steps"] // usual["envs"])
            if stretch > 1:
                longer = {"buffer_size": stretch * usual["buffer_size"], "lr": round(_AUTO["lr"] / stretch**0.5, 4)}
        # With fewer random steps, a few seeds in a hundred settle on a poor policy.
        warmup = min(max(steps // 10, 100), 1000)
        if values["auto"]:
            return {"steps": steps, "envs": envs, "warmup": max(warmup, steps // 50), **longer}
        return {"warmup": warmup} if preset == "fast" else {}

    def check(self, etas: Sequence[float]) -> None:
        super().check(etas)
        if self.buffer_size < self.envs:
            raise InputError(f"A buffer of {self.buffer_size} cannot hold one step of {self.envs} environments.")

    def fixed(self) -> dict[str, Any]:
        """A buffer that never fills is allocated in few sizes, so that most new `steps` compile nothing."""
        rows = _LEAST_ROWS * 4 ** max(0, math.ceil(math.log((self.steps + 2 * self.envs) / _LEAST_ROWS, 4)))
        return super().fixed() | {"buffer_size": min(self.buffer_size, rows) // self.envs * self.envs}


class TailSettings(OffPolicySettings):
    """For a learner that minimises a CVaR, and so has no η."""

    takes_eta = False
    named = ("tail",)

    tail: float = traced("For dsac and cvar: α, the share of worst cases to mind.", 0.05, several=True, gt=0, le=1)


class Draw(NamedTuple):
    """The random inputs of one iteration."""

    action_noise: Float[Array, "envs action"]
    step_key: jax.Array
    reset_key: jax.Array
    replay_bits: UInt32[Array, " batch"]
    update_noise: Float[Array, "2 batch action"]
    """For u' at x', and for u at x."""
    detour: Float[Array, "explorers action"]
    on_detour: Bool[Array, " explorers"]


class OffPolicy(Learner):
    """An actor, two critics with Polyak targets, and a replay buffer."""

    block = BLOCK

    @property
    def critic_outputs(self) -> int:
        """How many numbers a critic gives for one action."""
        return 1

    @abstractmethod
    def update(
        self, hyper: Hyper, learned: Learned, batch: Transitions, noise: Float[Array, "2 batch action"]
    ) -> tuple[Learned, dict[str, jax.Array]]:
        """One gradient step, and its metrics, of which `q` and `critic_loss` are in the batch's units.

        `hyper` is in those units too, and also has this iteration's `rate` and `maturity`.
        """

    @property
    def metrics(self) -> tuple[str, ...]:
        return "critic_loss", "q", "entropy", "epsilon", *(() if self.discrete else ("at_bound",))

    @property
    def stride(self) -> int:
        return int(self.fixed.envs)

    @property
    def explorers(self) -> int:
        """The last so many environments take random detours, so that the critics keep seeing other actions.

        Their episodes are not the policy's, and count in no figure.
        """
        return int(self.fixed.envs) // 4 if self.fixed.auto else 0

    @property
    def environments(self) -> Environments:
        return Environments(self.simulator, self.fixed.envs, self.lockstep)

    @property
    def replay(self) -> Replay:
        return Replay(self.fixed.buffer_size, self.input_size, self.distribution.size)

    def init(self, key: jax.Array, hyper: Hyper) -> State:
        actor_key, *critic_keys, _, reset_key = jax.random.split(key, 5)
        inputs = self.input_size if self.discrete else self.input_size + self.distribution.size
        critics = jax.vmap(partial(self.critic.initial, inputs=inputs))(jnp.stack(critic_keys))
        learned = {
            "actor": Trainable.of(self.actor.initial(actor_key, self.input_size)),
            "critics": Trainable.of(critics),
            "target": critics,
        }
        if self.fixed.auto:
            learned["scales"] = Scales.empty(self.input_size)
        return State(learned, {"buffer": self.replay.empty(), **self.environments.start(reset_key, hyper.physics)})

    def advance(
        self, key: jax.Array, hyper: Hyper, state: State, tally: Tally, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Tally]:
        warmup = (hyper.warmup + self.stride - 1) // self.stride

        def run_block(block: jax.Array, carry: tuple[State, Tally]) -> tuple[State, Tally]:
            draws = self._draw_block(jax.random.fold_in(key, block))

            def iterate(t: jax.Array, carry: tuple[State, Tally]) -> tuple[State, Tally]:
                draw = jax.tree.map(lambda each: each[t % BLOCK], draws)
                state, tally = self._act(hyper, *carry, draw, t, warming=t < warmup)
                batch = self.replay.sample(state.experience["buffer"], (t + 1) * self.stride, draw.replay_bits)
                learn = partial(self._learn, hyper, batch, draw, t)
                learned, tally = jax.lax.cond(t < warmup, lambda *same: same, learn, state.learned, tally)
                return state._replace(learned=learned), tally

            first, last = jnp.maximum(start, block * BLOCK), jnp.minimum(stop, (block + 1) * BLOCK)
            return jax.lax.fori_loop(first, last, iterate, carry)

        def run_in_lockstep(carry: tuple[State, Tally]) -> tuple[State, Tally]:
            """The same block without a branch: compute every iteration, and keep those that were asked for."""
            from jax.flatten_util import ravel_pytree

            block = start // BLOCK
            # In one vector, the tally takes one kernel and not one for each of its numbers.
            packed, unpack = ravel_pytree(carry[1])

            def iterate(carry: tuple[State, jax.Array], inputs: tuple[jax.Array, Draw]) -> tuple[Any, None]:
                t, draw = inputs
                asked = (start <= t) & (t < stop)
                state, tally = self._act(hyper, carry[0], unpack(carry[1]), draw, t, warming=t < warmup, only_if=asked)
                batch = self.replay.sample(state.experience["buffer"], (t + 1) * self.stride, draw.replay_bits)
                updated = self._learn(hyper, batch, draw, t, state.learned, tally)
                learned, tally = choose(asked & (t >= warmup), updated, (state.learned, tally))
                return (state._replace(learned=learned), ravel_pytree(tally)[0]), None

            inputs = block * BLOCK + jnp.arange(BLOCK), self._draw_block(jax.random.fold_in(key, block))
            state, packed = jax.lax.scan(iterate, (carry[0], packed), inputs)[0]
            return state, unpack(packed)

        if self.lockstep:
            return run_in_lockstep((state, tally))
        return jax.lax.fori_loop(start // BLOCK, (stop + BLOCK - 1) // BLOCK, run_block, (state, tally))

    def _draw_block(self, key: jax.Array) -> Draw:
        batch, envs, explorers = self.fixed.batch_size, self.fixed.envs, self.explorers
        keys = jax.random.split(key, 2 + 2 * BLOCK)
        noise = self.distribution.noise(keys[0], (BLOCK, envs + 2 * batch + explorers))
        bits = jax.random.bits(keys[1], (BLOCK, batch + explorers), jnp.uint32)
        holds, each = np.resize(HOLDS, explorers), np.arange(explorers)
        began = np.arange(BLOCK)[:, None] // holds[None] * holds[None]
        return Draw(
            action_noise=noise[:, :envs],
            step_key=keys[2 : 2 + BLOCK],
            reset_key=keys[2 + BLOCK :],
            replay_bits=bits[:, :batch],
            update_noise=noise[:, envs : envs + 2 * batch].reshape(BLOCK, 2, batch, -1),
            detour=self.distribution.uniform(noise[:, envs + 2 * batch :][began, each]),
            on_detour=bits[:, batch:][began, each] < np.uint32(DETOUR_CHANCE * 2**32),
        )

    def _act(
        self, hyper: Hyper, state: State, tally: Tally, draw: Draw, t: jax.Array, warming: Any, only_if: Any = None
    ) -> tuple[State, Tally]:
        """One step of every environment, stored. While `warming`, an untrained agent acts uniformly."""
        learned, experience = state
        obs = jax.vmap(self.inputs)(experience["episode"], experience["episode_cost"])
        action, _ = self.sample(learned["actor"].weights, self.seen(hyper, learned, obs), draw.action_noise)
        if not self.fixed.started_from:
            action = jnp.where(warming, self.distribution.uniform(draw.action_noise), action)
        own = self.stride - self.explorers
        if self.explorers:
            action = jnp.concatenate([action[:own], jnp.where(draw.on_detour[:, None], draw.detour, action[own:])])
        keys = self.environments.keys(draw.step_key)
        episodes, (cost, terminated, done, _) = jax.vmap(lambda k, e, a: self.step(k, hyper, e, a))(
            keys, experience["episode"], action
        )
        spent = experience["episode_cost"] + cost
        new = Transitions(obs, action, cost, jax.vmap(self.inputs)(episodes, spent), terminated)
        buffer = self.replay.add(experience["buffer"], t * self.stride, new, only_if)

        early = terminated & (episodes.time < self.simulator.task.horizon)
        counted = done & (np.arange(self.stride) < own)
        seen = metrics.with_episodes(tally, spent, counted)
        if not isinstance(self.distribution, Categorical):
            seen = metrics.with_values(seen, {"at_bound": self.distribution.at_bound(action[:own]).mean()})
        before = {name: part for name, part in experience.items() if name != "buffer"}
        stepped = before | {"episode": episodes, "episode_cost": spent}
        after = (
            self.noticing(hyper, learned, new, counted, early),
            self.environments.restart(draw.reset_key, hyper.physics, stepped, done),
            seen,
        )
        learned, experience, tally = after if only_if is None else choose(only_if, after, (learned, before, tally))
        return State(learned, experience | {"buffer": buffer}), tally

    def _learn(
        self, hyper: Hyper, batch: Transitions, draw: Draw, t: jax.Array, learned: Learned, tally: Tally
    ) -> tuple[Learned, Tally]:
        hyper = hyper.but(rate=hyper.learning_rate(t), maturity=self.maturity(hyper, t))
        unit, offset = 1.0, 0.0
        if self.fixed.auto:
            unit, offset = learned["scales"].cost_unit, learned["scales"].cost_offset
            epsilon = epsilon_at(hyper.maturity, self.entropy_unit(hyper, unit), hyper.eta, hyper.epsilon)
            hyper = hyper.but(eta=hyper.eta * unit, epsilon=epsilon / unit)
            batch = self.rescaled(hyper, learned, batch, draw)
        learned, seen = self.update(hyper, learned, batch, draw.update_noise)
        return learned, metrics.with_values(tally, self.in_task_units(hyper, seen, unit, offset))

    # A learner that changes what its networks see, or what a step costs, overrides these.

    def seen(self, hyper: Hyper, learned: Learned, obs: Float[Array, "envs inputs"]) -> Float[Array, "envs inputs"]:
        """The actor's inputs while it acts."""
        return learned["scales"].inputs.standardised(obs) if self.fixed.auto else obs

    def noticing(self, hyper: Hyper, learned: Learned, new: Transitions, done: jax.Array, early: jax.Array) -> Learned:
        """`learned`, with its running statistics brought up to these steps."""
        if not self.fixed.auto:
            return learned
        return learned | {"scales": learned["scales"].including(new.obs, new.cost, early)}

    def rescaled(self, hyper: Hyper, learned: Learned, batch: Transitions, draw: Draw) -> Transitions:
        """Under `auto`, a batch in the units that the networks work in."""
        scales = learned["scales"]
        return batch._replace(
            obs=scales.inputs.standardised(batch.obs),
            cost=(batch.cost - scales.cost_offset) / scales.cost_unit,
            next_obs=scales.inputs.standardised(batch.next_obs),
        )

    def entropy_unit(self, hyper: Hyper, cost_unit: jax.Array) -> jax.Array:
        """The scale that ε is a share of."""
        return cost_unit

    # The networks, and the actor's half of an update.

    @property
    def discrete(self) -> bool:
        return isinstance(self.distribution, Categorical)

    @property
    def critic(self) -> MLP:
        """Reads (x, u). With discrete actions it reads x, and gives every action's outputs."""
        return self.network(self.critic_outputs * (self.distribution.size if self.discrete else 1))

    def sample(
        self, actor: Weights, obs: Float[Array, "n inputs"], noise: Float[Array, "n action"]
    ) -> tuple[Float[Array, "n action"], Float[Array, " n"]]:
        """u ∼ π(·|x), reparameterised, and log π(u|x)."""
        return self.distribution.sample(self.actor.at(actor, obs), noise)

    def critique(
        self, hyper: Hyper, critics: Weights, obs: Float[Array, "n inputs"], action: Float[Array, "n action"]
    ) -> Float[Array, "2 n outputs"]:
        if self.discrete:
            return (self._each_action(hyper, critics, obs) * action[None, :, :, None]).sum(2)
        return self._both(hyper, critics, jnp.concatenate([obs, action], -1))

    def _each_action(self, hyper: Hyper, critics: Weights, obs: jax.Array) -> Float[Array, "2 n action outputs"]:
        return self._both(hyper, critics, obs).reshape(2, len(obs), self.distribution.size, self.critic_outputs)

    def _both(self, hyper: Hyper, critics: Weights, inputs: jax.Array) -> jax.Array:
        # A copy of the inputs for each critic spares XLA a transpose of every layer's output.
        return self.as_value(hyper, jax.vmap(self.critic.at)(critics, jnp.stack([inputs, inputs])))

    def as_value(self, hyper: Hyper, outputs: Any) -> jax.Array:
        """A network's outputs as values. Under `auto`, they are stretched to the spread of a sum of steps."""
        return outputs * jnp.sqrt(self.steps_ahead(hyper.gamma)) if self.fixed.auto else outputs

    def actor_loss(
        self,
        actor: Weights,
        hyper: Hyper,
        critics: Weights,
        obs: Float[Array, "batch inputs"],
        noise: Float[Array, "batch action"],
        value: Callable[[jax.Array], jax.Array],
        loss: Callable[[jax.Array], jax.Array] = lambda soft_q: soft_q,
    ) -> tuple[jax.Array, tuple[Float[Array, " batch"], Float[Array, " batch"]]]:
        """The mean `loss` of a = Q + ε log π; and a and log π at the sampled action.

        `value` makes one Q of the two critics' outputs [2, ..., outputs].
        """
        action, log_pi = self.sample(actor, obs, noise)
        soft_q = value(self.critique(hyper, critics, obs, action)) + hyper.epsilon * log_pi
        if not self.discrete:
            return loss(soft_q).mean(), (soft_q, log_pi)
        # A choice cannot be reparameterised, so take the expectation over all of them.
        each_log_pi = jax.nn.log_softmax(self.actor.at(actor, obs))
        each_q = value(self._each_action(hyper, critics, obs))
        if self.fixed.auto:
            # The cross-entropy has the same minimiser, the Gibbs policy, and keeps its gradient at a small ε.
            each = -jax.nn.softmax(-each_q / hyper.epsilon) * each_log_pi
        else:
            each = jnp.exp(each_log_pi) * loss(each_q + hyper.epsilon * each_log_pi)
        return each.sum(-1).mean(), (soft_q, log_pi)
