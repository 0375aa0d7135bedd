"""What an actor's outputs mean: a tanh-squashed Gaussian over a box, or a categorical choice.

Sampling takes its noise as an argument, so that noise can be drawn for many steps at once.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from rcai.simulation.spaces import Actions, Discrete

LOG_STD_RANGE = (-20.0, 2.0)
_BELOW_ONE = 1 - 2.0**-24
FORBIDDEN = -1e30
"""The logit of an action that a mask forbids. Unlike −∞, it gives 0 when multiplied by its probability."""


@dataclass(frozen=True)
class SquashedGaussian:
    """u = tanh(mean + σ·noise) in [−1, 1]ⁿ, from outputs [..., mean | log σ]."""

    size: int

    @property
    def outputs(self) -> int:
        return 2 * self.size

    def noise(self, key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
        return jax.random.normal(key, (*shape, self.size), jnp.float32)

    def uniform(self, noise: jax.Array) -> jax.Array:
        """A uniformly random action."""
        return jax.lax.erf(noise / math.sqrt(2))

    def at_bound(self, action: jax.Array) -> jax.Array:
        """Whether each component lies in the outer hundredth of its range, at either end."""
        return jnp.abs(action) > 0.98

    def mode(self, outputs: jax.Array) -> jax.Array:
        return jnp.tanh(outputs[..., : self.size])

    def sample(self, outputs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A reparameterised action and its log-density."""
        mean, log_std = self._split(outputs)
        z = mean + jnp.exp(log_std) * noise
        return jnp.tanh(z), _log_density(z, noise, log_std)

    def log_prob(self, outputs: jax.Array, action: jax.Array) -> jax.Array:
        """log π(u|x) of a given action. One that has rounded to ±1 is read as the nearest number inside."""
        mean, log_std = self._split(outputs)
        z = jnp.arctanh(jnp.clip(action, -_BELOW_ONE, _BELOW_ONE))
        return _log_density(z, (z - mean) * jnp.exp(-log_std), log_std)

    def score(self, outputs: jax.Array, noise: jax.Array) -> jax.Array:
        """A number whose gradient is ∇log π(u), with the action u that `noise` gave held fixed."""
        mean, log_std = self._split(outputs)
        held = jax.lax.stop_gradient
        offset = held(mean) - mean + held(jnp.exp(log_std)) * noise
        return (-((offset * jnp.exp(-log_std)) ** 2) / 2 - log_std).sum(-1)

    def log_ratio(self, outputs: jax.Array, old: jax.Array, noise: jax.Array) -> jax.Array:
        """log π(u)/π_old(u), of the action u that `noise` gave under the `old` outputs. The tanh cancels."""
        mean, log_std = self._split(outputs)
        old_mean, old_log_std = self._split(old)
        standardised = (old_mean - mean + jnp.exp(old_log_std) * noise) * jnp.exp(-log_std)
        return ((noise**2 - standardised**2) / 2 + old_log_std - log_std).sum(-1)

    def _split(self, outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        return mean, jnp.clip(log_std, *LOG_STD_RANGE)


def _log_density(z: jax.Array, noise: jax.Array, log_std: jax.Array) -> jax.Array:
    """Of u = tanh z, where z lies `noise` standard deviations from its mean."""
    log_slope = 2 * (math.log(2) - z - jax.nn.softplus(-2 * z))  # log(1 − u²), finite even where u rounds to ±1
    return (-(noise**2) / 2 - log_std - math.log(2 * math.pi) / 2 - log_slope).sum(-1)


@dataclass(frozen=True)
class Categorical:
    """A one-hot action, from logits. The methods mean what `SquashedGaussian`'s do."""

    size: int

    @property
    def outputs(self) -> int:
        return self.size

    def noise(self, key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
        return jax.random.gumbel(key, (*shape, self.size), jnp.float32)

    def uniform(self, noise: jax.Array) -> jax.Array:
        return self.mode(noise)

    def mode(self, outputs: jax.Array) -> jax.Array:
        return jax.nn.one_hot(jnp.argmax(outputs, -1), self.size, dtype=outputs.dtype)

    def sample(self, outputs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        action = self.mode(outputs + noise)
        return action, self.log_prob(outputs, action)

    def log_prob(self, outputs: jax.Array, action: jax.Array) -> jax.Array:
        return (action * jax.nn.log_softmax(outputs)).sum(-1)

    def score(self, outputs: jax.Array, noise: jax.Array) -> jax.Array:
        return self.sample(outputs, noise)[1]

    def log_ratio(self, outputs: jax.Array, old: jax.Array, noise: jax.Array) -> jax.Array:
        action, old_log_pi = self.sample(old, noise)
        return self.log_prob(outputs, action) - old_log_pi


def among(mask: jax.Array | None, logits: jax.Array) -> jax.Array:
    """Logits that give no probability to what `mask` forbids."""
    return logits if mask is None else jnp.where(mask, logits, FORBIDDEN)


Distribution = SquashedGaussian | Categorical


def distribution_for(actions: Actions) -> Distribution:
    return Categorical(actions.size) if isinstance(actions, Discrete) else SquashedGaussian(actions.size)
