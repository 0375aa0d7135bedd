"""How an agent acts while it trains: what its networks are shown, and how it obeys an action mask.

The networks' inputs are the observation, any history, what the learner `needs`, the objective's `sums`, and any mask.
The mask is not normalised. The critics read it as so many more inputs. The actor does not read it, and gives a
forbidden action no probability. So any learner obeys a mask without knowing of it.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from rcai.learning.auto.exploration import ActionNoise
from rcai.learning.learner import Learner
from rcai.policies.distributions import SquashedGaussian, among
from rcai.policies.networks import InputMap, Weights, network_inputs, outputs_of
from rcai.simulation.observations import History
from rcai.simulation.player import COST, Decision, Transition, View
from rcai.simulation.simulator import Simulator

L = TypeVar("L", bound=Learner)


class Ranges(NamedTuple):
    """The least and the greatest value of each raw input, over the steps so far. No learning depends on them."""

    low: Float[Array, " inputs"]
    high: Float[Array, " inputs"]

    @classmethod
    def empty(cls, inputs: int) -> "Ranges":
        """They start finite, since a number that is not marks an agent as diverged."""
        largest = np.full(inputs, np.finfo(np.float32).max)
        return cls(jnp.asarray(largest), jnp.asarray(-largest))

    def update(self, steps: Transition) -> "Ranges":
        """Widen them to hold these steps [n]."""
        where = None if steps.alive is None else steps.alive[:, None]
        low = steps.obs.min(0, where=where, initial=jnp.inf)
        high = steps.obs.max(0, where=where, initial=-jnp.inf)
        return Ranges(jnp.minimum(self.low, low), jnp.maximum(self.high, high))


@dataclass(frozen=True)
class TrainingPolicy:
    """A learner's actor as a `Policy`. Its parameters are the weights and a map of the inputs."""

    learner: Learner
    simulator: Simulator
    sums: tuple[str, ...]
    signals: tuple[str, ...]
    """These two are the objective's."""

    @property
    def history(self) -> History | None:
        steps = self.learner.settings.history
        return History(steps, self.simulator.task.actions, self.simulator.encoding) if steps else None

    @property
    def needs(self) -> tuple[str, ...]:
        return ("history", *self.learner.needs) if self.history else self.learner.needs

    def inputs(self, view: View) -> Array:
        """Return the networks' raw inputs, without the mask."""
        inputs = network_inputs(view._replace(obs=self.simulator.features(view.obs)), self.needs)
        so_far = {"": 0.0, COST: view.spent} | (view.signals or {})
        return jnp.concatenate([inputs, *(jnp.float32(so_far[name])[None] for name in self.sums)])

    def start(self) -> PyTree:
        return ()

    def act(self, params: tuple[Weights, InputMap], memory: PyTree, view: View, noise: ActionNoise | None) -> Decision:
        weights, input_map = params
        distribution = self.learner.distribution
        outputs = outputs_of(self.learner.actor, weights, with_mask(input_map(self.inputs(view)), view.mask))
        if noise is None:
            return Decision(self.simulator.task.actions.decode(distribution.mode(outputs)))
        action, log_pi = distribution.sample(outputs, noise.policy)
        instead = noise.instead
        if view.mask is not None:  # a forbidden one gives way to a uniform choice among the rest
            instead = distribution.mode(among(view.mask, jnp.where(instead, jnp.inf, noise.policy)))
        if noise.reach is not None and isinstance(distribution, SquashedGaussian):
            instead = action + noise.reach * (instead - action)
        action = jnp.where(noise.is_random, instead, action)
        log_pi = jnp.where(noise.is_random, distribution.log_prob(outputs, action), log_pi)
        return Decision(self.simulator.task.actions.decode(action), memory, action, log_pi)

    def as_saved(self, weights: Weights) -> Weights:
        """A saved policy reads each signal's sum once. So its first layer gets a row for each, in place of `sums`."""
        if not self.sums:
            return weights
        others, of_sums = jnp.split(weights["w0"], [len(weights["w0"]) - len(self.sums)])
        reads = np.array([[each == name for each in self.sums] for name in self._summed], np.float32)
        of_signals = jnp.dot(reads.reshape(-1, len(self.sums)), of_sums, precision="float32")
        return weights | {"w0": jnp.vstack([others, of_signals])}

    def record(self) -> dict[str, object]:
        """Say what the saved policy reads beside the observation."""
        signals = [name for name in self._summed if name != COST]
        needs = [*self.needs, *["spent"] * (COST in self._summed), *["signals"] * bool(signals)]
        record = {"history": self.learner.settings.history, "needs": needs, "signals": signals}
        return {name: value for name, value in record.items() if value}

    def saved_ranges(self, ranges: Ranges) -> dict[str, np.ndarray]:
        """Turn agents' ranges [agents, inputs] into NAME_low and NAME_high, for each input of the saved policy.

        The observation's are of its flat form, in which a category is one number.
        """
        low, high = map(np.asarray, ranges)
        source, is_flag, value, _, _ = self.simulator.encoding.columns(self.simulator.task.info.obs_size)
        firsts = np.unique(source, return_index=True)[1]
        category = np.where(high[:, : len(source)] > 0, value, np.nan)  # NaN for a value that was never met
        saved = {
            "obs_low": np.fmin.reduceat(np.where(is_flag, category, low[:, : len(source)]), firsts, 1),
            "obs_high": np.fmax.reduceat(np.where(is_flag, category, high[:, : len(source)]), firsts, 1),
        }

        running = [*self.learner.needs, *("spent" if name == COST else name for name in self.sums)]
        column = {name: place for place, name in enumerate(running, low.shape[1] - len(running))}
        columns: dict[str, Any] = {name: column[name] for name in ("time", "spent") if name in column}
        if signals := [column[name] for name in self._summed if name != COST]:
            columns["signals"] = signals
        for name, place in columns.items():
            saved |= {f"{name}_low": low[:, place], f"{name}_high": high[:, place]}
        return saved

    @property
    def _summed(self) -> list[str]:
        """The signals whose sums so far the policy reads. The cost sorts first."""
        return sorted(set(self.sums) - {""})


@dataclass(frozen=True)
class MaskedActor:
    """This stands in for a Flax module, and has the weights of `plain`."""

    plain: nn.Module
    actions: int

    def init(self, key: Array, x: Array) -> PyTree:
        return self.plain.init(key, x[..., : -self.actions])

    def apply(self, variables: PyTree, x: Array) -> Array:
        logits = jnp.asarray(self.plain.apply(variables, x[..., : -self.actions]))
        return among(x[..., -self.actions :] > 0.5, logits)


@cache
def masked(learner_class: type[L]) -> type[L]:
    """Return the same learner, with an actor that obeys the mask at the end of its inputs."""
    base: Any = learner_class

    class Masked(base):
        @property
        def actor(self) -> MaskedActor:
            return MaskedActor(super().actor, self.distribution.size)

    return Masked


def with_mask(inputs: Array, mask: Array | None) -> Array:
    """Append the mask to the inputs, if there is one."""
    return inputs if mask is None else jnp.concatenate([inputs, mask.astype(inputs.dtype)], -1)
