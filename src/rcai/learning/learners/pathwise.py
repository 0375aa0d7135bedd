"""Differentiate the risk of a batch of episodes through the simulator, as deep hedging does (Buehler et al., 2019).

With reparameterised actions and ε log π in the cost, that estimates the gradient of Proposition 7 with far less noise
than RSPG. But it is blind to jumps, to rounding, and to chances that depend on the action.
`compare` measures how much it misses.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from rcai.errors import InputError
from rcai.learning import metrics
from rcai.learning.auto.exploration import ActionNoise
from rcai.learning.learner import Hyper, Metrics
from rcai.learning.learners.one_spread import OneSpreadLearner, beside_the_usual
from rcai.learning.losses import ramp
from rcai.learning.metrics import Tally
from rcai.learning.objectives.cvar import tail_risk
from rcai.learning.on_policy import OnPolicyTrainer, Played
from rcai.learning.settings import PathwiseSettings, Values
from rcai.learning.trainer import Learned
from rcai.policies.distributions import Distribution
from rcai.policies.networks import InputMap, Networks, Weights
from rcai.risk import entropic_risk
from rcai.simulation.player import Draw, Player, Transition
from rcai.simulation.simulator import Simulator, TracedParameters

CHECKS = 10
"""How often in a run the gradient is compared with the simulator."""
NUDGE = 0.003
"""How far that comparison moves the actor's means, either way, before the tanh."""
_CHECKED_STEPS = 80_000
_ROUNDING = 1e-6
"""A difference of this share of the steps' costs may be float32's."""


class Terms(NamedTuple):
    """The terms of the objective that depend on the actor."""

    cost: Float[Array, "time episode"]
    log_pi: Float[Array, "time episode"]


Pullback = Callable[[Terms], Weights]
"""From an objective's slopes in the `Terms`, to its gradient in the actor's weights."""


class Pathwise(OneSpreadLearner[PathwiseSettings]):
    """An actor with no critic."""

    Settings = PathwiseSettings
    metrics = ("entropy",)
    has_critic = False
    passes = 4

    @property
    def needs(self) -> tuple[str, ...]:
        return super().needs if self.settings.tail is None else ("time", "spent")

    def risk(self, hyper: Hyper, costs: Float[Array, " episode"]) -> Scalar:
        """The mean gives way to the risk. Until the policy is fair, its worst episode would be all that counts."""
        share = ramp(hyper.maturity)
        if self.settings.tail is None:
            return entropic_risk(costs, share * hyper.eta)
        return tail_risk(costs, self.settings.tail**share)

    def update(self, hyper: Hyper, networks: Networks, batch: Transition, draw: Draw) -> tuple[Networks, Metrics]:
        """`draw.noise` is the batch's `Pullback`."""

        def objective(terms: Terms) -> Scalar:
            return self.risk(hyper, (terms.cost + hyper.epsilon * terms.log_pi).sum(0, where=batch.alive))

        slopes = jax.grad(objective)(Terms(batch.cost, batch.log_pi))
        gradient, usual_norm = beside_the_usual(draw.noise(slopes), networks["usual_norm"])
        actor = networks["actor"].descend(gradient, hyper.rate)
        return {"actor": actor, "usual_norm": usual_norm}, {"entropy": -batch.log_pi.mean(where=batch.alive)}


class PathwiseTrainer(OnPolicyTrainer):
    """The on-policy loop, which differentiates its episodes as it plays them."""

    @classmethod
    def settings_for(cls, simulator: Simulator, task_params: TracedParameters) -> Values:
        if reason := obstacle(simulator, task_params):
            raise InputError(f"pathwise needs the task's gradient, but {reason}. Use --algo ppo, rsac or best.")
        return {}

    @property
    def metrics(self) -> tuple[str, ...]:
        return *super().metrics, "unseen"

    def play(self, learned: Learned, reset_keys: Array, draws: Draw) -> Played:
        def terms_of(weights: Weights) -> tuple[Terms, Played]:
            played = OnPolicyTrainer.play(self, learned.with_actor(weights), reset_keys, draws)
            return Terms(played.steps.cost / self.units(learned).unit, played.steps.log_pi), played

        _, pullback, played = jax.vjp(terms_of, learned.actor, has_aux=True)
        return played._replace(for_update=lambda slopes: pullback(slopes)[0])

    def iterate(self, key: Array, iteration: Scalar, learned: Learned, tally: Tally) -> tuple[Learned, Tally]:
        def checked() -> Tally:
            params = learned.actor, self.input_map(learned)
            found = compare(self.player, params, self.task_params, self.distribution, key)
            return metrics.with_values(tally, {"unseen": found.unseen}, found.moved)

        if self.settings.algo == "pathwise":  # within `best` its policy is judged by its costs
            last = self.traced["iterations"] - 1
            tally = jax.lax.cond((last - iteration) % jnp.maximum(last // CHECKS, 1) == 0, checked, lambda: tally)
        return super().iterate(key, iteration, learned, tally)

    def first_comparison(self) -> "Comparison":
        """Return what `compare` finds of an untrained actor."""
        key = jax.random.key(0)
        params = self.learner.init(key)["actor"].weights, InputMap.identity(self.input_size)
        return compare(self.player, params, self.task_params, self.distribution, key)


def obstacle(simulator: Simulator, task_params: TracedParameters) -> str | None:
    """Say why no gradient passes through the task, if none does."""
    task = simulator.task
    if task.info.why_no_gradient:
        return task.info.why_no_gradient

    def two_steps(action: Array, key: Array) -> Scalar:
        episode, first = simulator.step(key, simulator.reset(key, task_params), action, task_params)
        return first.cost + simulator.step(key, episode, action, task_params)[1].cost

    try:
        jax.eval_shape(jax.grad(two_steps), task.actions.idle(), jax.random.key(0))
    except (ValueError, TypeError, NotImplementedError) as error:
        return f"JAX cannot differentiate its step ({str(error).splitlines()[0].partition('. ')[0]})"
    return None


class Comparison(NamedTuple):
    """The result of `compare`, summed over episodes, in the task's units."""

    moved: Scalar
    """How much a nudge changed the cost, or was foretold to, whichever is more."""
    unseen: Scalar
    """How much of that change the gradient missed."""


def compare(
    player: Player,
    params: tuple[Weights, InputMap],
    task_params: TracedParameters,
    distribution: Distribution,
    key: Array,
) -> Comparison:
    """Play each episode twice, with the policy nudged either way, and set the difference beside the gradient's.

    On a smooth task the share that is missed shrinks with the nudge. A jump is met more rarely as the nudge shrinks,
    but is as large, so its share stays.
    """
    weights, input_map = params
    horizon = player.simulator.task.horizon
    bias = f"b{len(weights) // 2 - 1}"

    def one_episode(key: Array) -> Comparison:
        reset_key, step_key, noise_key, direction_key = jax.random.split(key, 4)
        noise = distribution.noise(noise_key, (horizon,))
        direction = jnp.pad(jnp.sign(distribution.noise(direction_key)), (0, distribution.size))

        def cost_at(nudge: Scalar) -> tuple[Scalar, Array]:
            nudged = weights | {bias: weights[bias] + nudge * direction}, input_map
            play = player.start(reset_key, task_params)
            _, steps = player.collect(
                nudged, task_params, play, lambda t: Draw(jax.random.fold_in(step_key, t), ActionNoise(noise[t]))
            )
            return steps.cost.sum(), steps.cost

        slopes, costs = jax.vmap(jax.grad(cost_at, has_aux=True))(jnp.array([-NUDGE, NUDGE]))
        real = (costs[1] - costs[0]).sum()
        # At a kink the change lies between what the slopes at the two ends foretell.
        ends = jnp.where(jnp.isfinite(slopes), 2 * NUDGE * slopes, 0.0)
        missed = jnp.abs(real - jnp.clip(real, ends.min(), ends.max()))
        missed = jnp.maximum(missed - _ROUNDING * jnp.abs(costs[0]).sum(), 0.0)
        return Comparison(jnp.maximum(jnp.abs(real), missed), missed)

    each = jax.vmap(one_episode)(jax.random.split(key, max(_CHECKED_STEPS // horizon // 2, 64)))
    return Comparison(jnp.nansum(each.moved), jnp.nansum(each.unseen))
