"""Differentiate the risk of a batch of episodes through the simulator, as deep hedging does (Buehler et al., 2019).

With reparameterised actions and ε log π in the cost, that estimates the gradient of Proposition 7 with far less noise
than RSPG. But it is blind to jumps, to rounding, and to chances that depend on the action.
`smoothness.py` measures how much it misses.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Scalar

from rcai.errors import InputError
from rcai.learning import metrics
from rcai.learning.learner import Hyper, Metrics
from rcai.learning.learners import smoothness
from rcai.learning.learners.one_spread import OneSpreadLearner
from rcai.learning.losses import eased_in
from rcai.learning.metrics import Tally
from rcai.learning.objectives.cvar import MEAN_WEIGHT, sampled_cvar
from rcai.learning.on_policy import OnPolicyTrainer, Played
from rcai.learning.scaling import Learned
from rcai.learning.settings import PathwiseSettings, Values
from rcai.policies.networks import Weights
from rcai.risk import entropic_risk
from rcai.simulation.player import Draw, Transition
from rcai.simulation.simulator import Physics, Simulator

LARGEST = 4.0
CHECKS = 10
"""How often in a run the gradient is compared with the simulator."""


class Terms(NamedTuple):
    cost: Float[Array, "time episode"]
    log_pi: Float[Array, "time episode"]


Pullback = Callable[[Terms], Weights]
"""From an objective's slopes in the `Terms`, to its gradient in the actor's weights."""


class Pathwise(OneSpreadLearner[PathwiseSettings]):
    Settings = PathwiseSettings
    metrics = ("entropy",)

    @property
    def needs(self) -> tuple[str, ...]:
        return super().needs if self.settings.tail is None else ("time", "spent")

    def risk(self, hyper: Hyper, costs: Float[Array, " episode"]) -> Scalar:
        """The mean gives way to the risk. Until the policy is fair, its worst episode would be all that counts."""
        share = eased_in(hyper.maturity)
        if self.settings.tail is None:
            return entropic_risk(costs, share * hyper.eta)
        return sampled_cvar(costs, self.settings.tail**share) + MEAN_WEIGHT * costs.mean()

    def init(self, key: Array) -> Learned:
        return super().init(key) | {"usual_norm": jnp.float32(0)}

    def update(self, hyper: Hyper, learned: Learned, batch: Transition, draw: Draw) -> tuple[Learned, Metrics]:
        """`draw.noise` is the batch's `Pullback`."""

        def objective(terms: Terms) -> Scalar:
            return self.risk(hyper, (terms.cost + hyper.epsilon * terms.log_pi).sum(0, where=batch.alive))

        slopes = jax.grad(objective)(Terms(batch.cost, batch.log_pi))
        gradient, usual_norm = _beside_the_usual(self.with_one_spread(draw.noise(slopes)), learned["usual_norm"])
        new = {"actor": self.descended(learned["actor"], gradient, hyper.rate), "usual_norm": usual_norm}
        return new, {"entropy": -batch.log_pi.mean(where=batch.alive)}


def _beside_the_usual(gradient: Weights, usual_norm: Scalar) -> tuple[Weights, Scalar]:
    """The gradient in units of recent ones' norm, and at most `LARGEST` of those; and the new usual norm.

    Through a long episode a gradient can have any size. But to give all one norm would slight the batches that hold
    a rare cost. One that is not finite becomes 0.
    """
    norm = optax.tree.norm(gradient)
    is_sound = jnp.isfinite(norm) & (norm > 0)
    before = jnp.where(usual_norm > 0, usual_norm, norm)
    size = jnp.minimum(norm / before, LARGEST)
    scaled = jax.tree.map(lambda each: jnp.where(is_sound, size * each / norm, 0.0), gradient)
    return scaled, jnp.where(is_sound, before * (0.9 + 0.1 * size), usual_norm)


class PathwiseTrainer(OnPolicyTrainer):
    @classmethod
    def settings_for(cls, simulator: Simulator, physics: Physics) -> Values:
        if obstacle := smoothness.obstacle(simulator, physics):
            raise InputError(f"pathwise needs the task's gradient, but {obstacle}. Use --algo ppo, rsac or best.")
        return {}

    @property
    def metrics(self) -> tuple[str, ...]:
        return *super().metrics, "unseen"

    def play(self, learned: Learned, reset_keys: Array, draws: Draw) -> Played:
        def terms_of(weights: Weights) -> tuple[Terms, Played]:
            played = OnPolicyTrainer.play(self, _with_actor(learned, weights), reset_keys, draws)
            return Terms(played.steps.cost / self.scaler.units(learned).unit, played.steps.log_pi), played

        _, pullback, played = jax.vjp(terms_of, learned["actor"].weights, has_aux=True)
        return played._replace(for_update=lambda slopes: pullback(slopes)[0])

    def iterate(self, key: Array, iteration: Scalar, learned: Learned, tally: Tally) -> tuple[Learned, Tally]:
        def checked() -> Tally:
            params = learned["actor"].weights, self.scaler.input_map(learned)
            found = smoothness.compare(self.player, params, self.physics, self.distribution, key)
            return metrics.with_values(tally, {"unseen": found.unseen}, found.moved)

        if self.is_checked:
            last = self.traced["iterations"] - 1
            tally = jax.lax.cond((last - iteration) % jnp.maximum(last // CHECKS, 1) == 0, checked, lambda: tally)
        return super().iterate(key, iteration, learned, tally)

    @property
    def is_checked(self) -> bool:
        """Within `best` its policy is judged by its costs."""
        return self.learner.settings.algo == "pathwise"


def _with_actor(learned: Learned, weights: Weights) -> Learned:
    return learned | {"actor": learned["actor"]._replace(weights=weights)}
