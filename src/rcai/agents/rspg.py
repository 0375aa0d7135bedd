"""Risk-sensitive policy gradient (Proposition 7), for one agent.

Arrays are [time, episode], and g = c + ε log π(u|x) is zero once an episode has ended. Each form
gives every step a coefficient, and the actor descends Σ coefficient · ∇log π(u|x).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from rcai.agents import metrics
from rcai.agents.learner import Hyper, Learned, Learner, State, Trainable
from rcai.agents.losses import cap_at, capped, stable_critic
from rcai.agents.metrics import Tally
from rcai.agents.scaling import Scales, epsilon_at
from rcai.agents.settings import AUTO, Settings, Values
from rcai.declared import static
from rcai.deferred import jax, jnp, optax
from rcai.envs.simulator import Episode, Outcome, choose
from rcai.errors import InputError
from rcai.policies.distributions import SquashedGaussian
from rcai.policies.networks import Weights
from rcai.risk import entropic_risk, exp_transform

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float

TRACE_DECAY = 0.9
MAX_GRADIENT_NORM = 1.0
_AUTO_UPDATES = 1500
_USUAL = {"steps": 4_800_000, "activation": "tanh", "batch_size": 16, "lr_decay": 0.1}


class RSPGSettings(Settings):
    presets: ClassVar[Mapping[str, Values]] = {
        "auto": {**AUTO, **_USUAL},
        "fast": _USUAL | {"epsilon": 0.1, "gamma": 0.97},
    }
    unused: ClassVar[Values] = {"tau": 0.02, "warmup": 100, "buffer_size": 1_000_000, "value_network": False}
    named = ("loss",)

    loss: str = static("stable (the default) or paper.", "stable", metavar="LOSS")

    @classmethod
    def dependent(cls, preset: str, values: Values, given: Set[str], horizon: int) -> Values:
        """Under `auto`, short episodes come in larger batches."""
        return (
            {"batch_size": min(max(values["steps"] // _AUTO_UPDATES // horizon, 16), 256)} if preset == "auto" else {}
        )

    @classmethod
    def forced(cls, values: Values) -> Mapping[str, tuple[Any, str]]:
        if values.get("loss") == "paper":
            return {"gamma": (1.0, "rspg with --loss paper minimises the undiscounted objective")}
        return super().forced(values)

    def check(self, etas: Sequence[float]) -> None:
        super().check(etas)
        if self.loss not in ("stable", "paper"):
            raise InputError(f"rspg has no loss '{self.loss}'. With rspg, use --loss stable or paper.")


def costs_to_go(g: Float[Array, "time episode"]) -> Float[Array, "time episode"]:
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


class Rollout(NamedTuple):
    obs: Float[Array, "time+1 episode inputs"]
    noise: Float[Array, "time episode action"]
    action: Float[Array, "time episode action"]
    log_pi: Float[Array, "time episode"]
    outcome: Outcome
    alive: Bool[Array, "time episode"]


class RSPG(Learner):
    Settings = RSPGSettings

    @property
    def metrics(self) -> tuple[str, ...]:
        bound = ("at_bound",) if isinstance(self.distribution, SquashedGaussian) else ()
        cap = ("cap_rate", "cap_excess") if self.fixed.loss == "stable" else ()
        return "critic_loss", "q", "entropy", "epsilon", *bound, *cap

    @property
    def stride(self) -> int:
        return int(self.fixed.batch_size * self.simulator.task.horizon)

    @property
    def samples(self) -> int:
        return self.stride

    def init(self, key: jax.Array, hyper: Hyper) -> State:
        actor_key, value_key = jax.random.split(key)
        learned: Learned = {
            "actor": Trainable.of(self.actor.initial(actor_key, self.input_size)),
            "value": Trainable.of(self.network(1).initial(value_key, self.input_size)),
        }
        return State(learned | ({"scales": Scales.empty(self.input_size)} if self.fixed.auto else {}), {})

    def advance(
        self, key: jax.Array, hyper: Hyper, state: State, tally: Tally, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Tally]:
        def iterate(i: jax.Array, carry: tuple[Learned, Tally]) -> tuple[Learned, Tally]:
            learned, tally = carry
            rollout = self._collect(jax.random.fold_in(key, i), hyper, learned)
            costs = rollout.outcome.cost.sum(0, where=rollout.alive)
            tally = metrics.with_episodes(tally, costs, jnp.ones(len(costs), bool))
            learned, seen = self._learn(hyper, learned, rollout, i)
            return learned, metrics.with_values(tally, seen)

        carry = state.learned, tally
        learned, tally = iterate(start, carry) if self.lockstep else jax.lax.fori_loop(start, stop, iterate, carry)
        return State(learned, {}), tally

    def _seen(self, learned: Learned, obs: jax.Array) -> jax.Array:
        return learned["scales"].inputs.standardised(obs) if self.fixed.auto else obs

    def _collect(self, key: jax.Array, hyper: Hyper, learned: Learned) -> Rollout:
        """`batch_size` whole episodes. One that ends early stands still until the time limit."""
        shape = (self.simulator.task.horizon, self.fixed.batch_size)
        reset_key, noise_key, step_key = jax.random.split(key, 3)
        noise = self.distribution.noise(noise_key, shape)

        def step(carry: tuple[Episode, jax.Array], inputs: Any) -> tuple[Any, Any]:
            (episode, alive), (key, noise) = carry, inputs
            obs = self.inputs(episode)
            outputs = self.actor.at(learned["actor"].weights, self._seen(learned, obs))
            action, log_pi = self.distribution.sample(outputs, noise)
            after, outcome = self.step(key, hyper, episode, action)
            return (choose(alive, after, episode), alive & ~outcome.done), (obs, action, log_pi, outcome, alive)

        starts = jax.vmap(self.simulator.reset, (0, None))(jax.random.split(reset_key, shape[1]), hyper.physics)
        (last, _), (obs, *rest) = jax.lax.scan(
            jax.vmap(step), (starts, jnp.ones(shape[1], bool)), (jax.random.split(step_key, shape), noise)
        )
        return Rollout(jnp.concatenate([obs, jax.vmap(self.inputs)(last)[None]]), noise, *rest)

    def _learn(self, hyper: Hyper, learned: Learned, rollout: Rollout, i: jax.Array) -> tuple[Learned, dict[str, Any]]:
        """Update in the networks' units, and report in the task's."""
        hyper = hyper.but(rate=hyper.learning_rate(i), maturity=self.maturity(hyper, i))
        raw, outcome, alive = rollout.obs[:-1], rollout.outcome, rollout.alive
        rollout = rollout._replace(obs=self._seen(learned, rollout.obs))  # as the actor saw them when it acted
        unit, offset = 1.0, 0.0
        if self.fixed.auto:
            early = outcome.terminated.at[-1].set(False).ravel()
            scales = learned["scales"].including(jnp.concatenate(raw), outcome.cost.ravel(), early, alive.ravel())
            learned, unit, offset = learned | {"scales": scales}, scales.cost_unit, scales.cost_offset
            epsilon = epsilon_at(hyper.maturity, unit, hyper.eta, hyper.epsilon)
            hyper = hyper.but(eta=hyper.eta * unit, epsilon=epsilon / unit)
            rollout = rollout._replace(outcome=outcome._replace(cost=(outcome.cost - offset) / unit))
        learned, seen = self._update(hyper, learned, rollout)
        if isinstance(self.distribution, SquashedGaussian):
            seen["at_bound"] = self.distribution.at_bound(rollout.action).mean(-1).mean(where=alive)
        seen["entropy"] = -rollout.log_pi.mean(where=alive)
        return learned, self.in_task_units(hyper, seen, unit, offset)

    def _update(self, hyper: Hyper, learned: Learned, rollout: Rollout) -> tuple[Learned, dict[str, Any]]:
        obs, noise, _, log_pi, (cost, terminated, done, _), alive = rollout
        eta, cap, seen = hyper.eta, cap_at(hyper.maturity), {}
        g = jnp.where(alive, cost + hyper.epsilon * log_pi, 0.0)

        def values_of(weights: Weights) -> Float[Array, "time+1 episode"]:
            """The network gives a cost per step, so that few updates reach the scale of a whole return."""
            return self.steps_ahead(hyper.gamma) * self.network(1).at(weights, obs)[..., 0]

        values, value_pullback = jax.vjp(values_of, learned["value"].weights)
        if self.fixed.loss == "paper":
            returns = costs_to_go(g)
            coefficients = paper_coefficients(g, values[:-1], eta, hyper.epsilon, entropic_risk(returns[0], eta))
        else:
            returns = lambda_returns(g, values[1:], terminated, done, hyper.gamma)
            coefficients = stable_coefficients(returns - values[:-1], alive, eta, cap)
            seen = metrics.of_cap(eta * (returns - values[:-1]), cap, alive)

        def actor_loss(weights: Weights) -> jax.Array:
            score = self.distribution.score(self.actor.at(weights, obs[:-1]), noise)
            return (jnp.where(alive, coefficients, 0.0) * score).mean()

        def value_loss(values: jax.Array) -> jax.Array:
            return stable_critic(values[:-1], 0.0, returns, eta, cap).mean(where=alive)

        loss, slope = jax.value_and_grad(value_loss)(values)
        new = {
            "actor": learned["actor"].descend(_clipped(jax.grad(actor_loss)(learned["actor"].weights)), hyper.rate),
            "value": learned["value"].descend(_clipped(*value_pullback(slope)), hyper.rate),
        }
        return learned | new, seen | {"critic_loss": loss, "q": values[:-1].mean(where=alive)}


def _clipped(gradient: Weights) -> Weights:
    return optax.clip_by_global_norm(MAX_GRADIENT_NORM).update(gradient, optax.EmptyState())[0]
