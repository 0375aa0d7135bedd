"""An agent's state as named arrays, and back. The names of what it has learned are part of the storage format."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rcai.learning.objectives.cvar import RecentCosts
from rcai.learning.objectives.lagrangian import DualState
from rcai.learning.trainer import Learned
from rcai.store.batches import Arrays
from rcai.training.program import Carry

_NAMES: dict[type, tuple[str, ...]] = {
    Learned: ("", "scales", "", "lately", "earlier", "ranges"),
    RecentCosts: tuple(f"recent_episodes.{name}" for name in ("count", "mean", "variance")),
    DualState: tuple(f"market.{name}" for name in ("centres", "budgets", "recent", "steps", "iteration")),
}
"""The stored names of the tuples whose fields are called otherwise. Any other field or key is stored under its name.

`--from` reads the names within `Learned`. So a tuple in there needs a line here before a field of it is renamed.
"""


def map_named(function: Callable[[str, PyTree], PyTree], tree: PyTree, *prefix: str) -> PyTree:
    """Replace each leaf of `tree` by function(stored name, leaf)."""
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
    """Return the leaves of `tree` by their stored names."""
    found: Arrays = {}
    map_named(found.setdefault, tree)
    return found


def restored(shapes: Carry, saved: Arrays) -> Carry:
    """Rebuild agents [count, ...] from their saved arrays. `shapes` are one agent's."""
    count = len(saved["finite"])

    def leaf(name: str, like: Array) -> PyTree:
        if is_key(like):
            return jax.random.wrap_key_data(jnp.reshape(saved[name], (count, *like.shape, -1)))
        return saved[name].reshape(count, *like.shape).astype(like.dtype, copy=False)

    return map_named(leaf, shapes)


def networks(learned: Learned) -> Arrays:
    """Return what a finished agent keeps for `--from`: what it has learned, less the optimiser's moments."""
    return {name: array for name, array in named(learned._replace(ranges=None)).items() if ".moments." not in name}


def is_key(array: Array) -> bool:
    """Whether the array holds random keys, which are stored as their bits."""
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))
