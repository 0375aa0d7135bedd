"""Make any learner obey a task's action mask, without its knowing.

The mask follows the networks' inputs, unscaled. The critics read it as so many more inputs. The actor does not
read it, and gives a forbidden action no probability.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rcai.learning.learner import Learner
from rcai.policies.distributions import among
from rcai.simulation.player import Transition, View

L = TypeVar("L", bound=Learner)


@dataclass(frozen=True)
class MaskedActor:
    """It stands in for a Flax module, and has the weights of `plain`."""

    plain: nn.Module
    actions: int

    def init(self, key: Array, x: Array) -> PyTree:
        return self.plain.init(key, x[..., : -self.actions])

    def apply(self, variables: PyTree, x: Array) -> Array:
        logits = jnp.asarray(self.plain.apply(variables, x[..., : -self.actions]))
        return among(x[..., -self.actions :] > 0.5, logits)


@cache
def obeying(learner_class: type[L]) -> type[L]:
    base: Any = learner_class

    class Obeying(base):
        @property
        def actor(self) -> MaskedActor:
            return MaskedActor(super().actor, self.distribution.size)

    return Obeying


def with_mask(inputs: Array, mask: Array | None) -> Array:
    return inputs if mask is None else jnp.concatenate([inputs, mask.astype(inputs.dtype)], -1)


def with_masks(batch: Transition) -> Transition:
    def seen(view: View) -> View:
        return view._replace(obs=with_mask(view.obs, view.mask))

    return batch._replace(view=seen(batch.view), next_view=seen(batch.next_view))
