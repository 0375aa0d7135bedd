"""Episodes in groups that share the task's luck, and differ only in the policy's noise.

What the others in a group went on to pay does not depend on this episode's action. So it is a baseline that keeps the
policy gradient unbiased (Mao et al., 2019), and it takes the task's luck out of the advantage.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Scalar

SIZE = 4
"""So many episodes in a row form a group. A batch's last group may have fewer."""


def grouped(x: Array) -> Array:
    """[time, episode, ...] → [time, group, member, ...], with zeros where the last group lacks members."""
    padded = jnp.pad(x, [(0, 0), (0, -x.shape[1] % SIZE)] + [(0, 0)] * (x.ndim - 2))
    return padded.reshape(len(x), -1, SIZE, *x.shape[2:])


def less_luck(x: Float[Array, "*groups member"], alive: Bool[Array, "*groups member"], share: Scalar) -> Array:
    """Take from each member a `share` of the others' mean. A member whose episode is over counts as 0."""
    x = jnp.where(alive, x, 0.0)
    return jnp.where(alive, x - share * (x.sum(-1, keepdims=True) - x) / (SIZE - 1), 0.0)


def shared_luck(x: Float[Array, "*groups member"], alive: Bool[Array, "*groups member"]) -> Scalar:
    """Return the `share` that leaves the least variance. It is 0 on a task whose luck does not follow its seed."""
    own = less_luck(x - x.mean(where=alive), alive, jnp.float32(0))
    others = own - less_luck(own, alive, jnp.float32(1))
    return jnp.clip((own * others).sum() / ((others**2).sum() + 1e-30), 0.0, 1.0)
