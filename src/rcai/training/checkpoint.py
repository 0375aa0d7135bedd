"""An agent's state as named arrays, and back. The names are part of the storage format."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rcai.learning.environments import Spares
from rcai.learning.gym_player import Queue
from rcai.learning.learner import Trainable
from rcai.learning.off_policy import Experience, HostExperience
from rcai.learning.scaling import Learned, Moments, Scales
from rcai.learning.trainer import AgentState
from rcai.simulation.player import Play, Total
from rcai.simulation.simulator import Episode
from rcai.store.batches import Arrays
from rcai.training.program import Carry

_NAMES: dict[type, tuple[str, ...]] = {
    Carry: ("state", "tally", "finite"),
    AgentState: ("learned", "experience"),
    Trainable: ("weights", "moments"),
    Scales: ("inputs", "costs", "ends_early"),
    Moments: ("rows", "mean", "variance", "low", "high"),
    Experience: ("buffer", "", ""),
    HostExperience: ("buffer", "queues"),
    Queue: ("rows", "count", "episodes", "extremes"),
    Play: ("episode", "memory", "", "over", "sums", "history"),
    Total: ("episode_cost", "episode_cost_rest"),
    Spares: ("spare", "spare_spent"),
    Episode: ("state", "obs", "time", "drawn", "pending", "mask"),
}
"""The stored names of rcai's tuples, by position, so that an attribute can be renamed. A dictionary's are its keys."""


def map_named(function: Callable[[str, PyTree], PyTree], tree: PyTree, *prefix: str) -> PyTree:
    """`tree`, with function(stored name, leaf) for each leaf."""
    if type(tree) in _NAMES:
        parts = zip(_NAMES[type(tree)], tree, strict=True)
        return type(tree)(*(map_named(function, part, *prefix, name) for name, part in parts))

    def visit(path: jax.tree_util.KeyPath, node: PyTree) -> PyTree:
        names = (*prefix, *(jax.tree_util.keystr((key,), simple=True) for key in path))
        if type(node) in _NAMES:
            return map_named(function, node, *names)
        return function(".".join(filter(None, names)), node)

    return jax.tree.map_with_path(visit, tree, is_leaf=lambda node: type(node) in _NAMES)


def named(tree: PyTree) -> Arrays:
    found: Arrays = {}
    map_named(found.setdefault, tree)
    return found


def restored(shapes: Carry, saved: Arrays) -> Carry:
    """Agents [count, ...] from their saved arrays. `shapes` are one agent's."""
    count = len(saved["finite"])

    def leaf(name: str, like: Array) -> PyTree:
        if is_key(like):
            return jax.random.wrap_key_data(jnp.reshape(saved[name], (count, *like.shape, -1)))
        return saved[name].reshape(count, *like.shape).astype(like.dtype, copy=False)

    return map_named(leaf, shapes)


def networks(learned: Learned) -> Arrays:
    """What a finished agent keeps for `--from`: all that it has learned, less the optimiser's moments."""
    return {name: array for name, array in named(learned).items() if ".moments." not in name}


def is_key(array: Array) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))
