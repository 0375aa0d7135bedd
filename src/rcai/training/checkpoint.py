"""An agent's state as named arrays, and back. The names are part of the storage format."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rcai.agents.learner import State, Trainable
from rcai.agents.scaling import Moments, Scales
from rcai.envs.simulator import Episode
from rcai.store.batches import Arrays
from rcai.training.program import Carry

_NAMES: dict[type, tuple[str, ...]] = {
    Carry: ("state", "tally", "finite"),
    State: ("learned", "experience"),
    Trainable: ("weights", "moments"),
    Scales: ("inputs", "costs", "ends_early"),
    Moments: ("rows", "mean", "variance", "low", "high"),
    Episode: ("state", "obs", "time", "drawn", "pending"),
}
"""The stored names of rcai's tuples, by position, so that an attribute can be renamed. A dictionary's are its keys."""

_FORMAT_1 = {
    "tally.cost.total": "tally.cost",
    "tally.cost.count": "tally.episodes",
    "tally.cap_rate.total": "tally.capped",
    "tally.cap_rate.count": "tally.updates",
    "tally.cap_excess.total": "tally.excess",
    "tally.cap_excess.count": "tally.updates",
}


def map_named(function: Callable[[str, Any], Any], tree: Any, *prefix: str) -> Any:
    """`tree`, with function(stored name, leaf) for each leaf."""
    if type(tree) in _NAMES:
        parts = zip(_NAMES[type(tree)], tree, strict=True)
        return type(tree)(*(map_named(function, part, *prefix, name) for name, part in parts))

    def visit(path: Any, node: Any) -> Any:
        names = (*prefix, *(jax.tree_util.keystr((key,), simple=True) for key in path))
        return map_named(function, node, *names) if type(node) in _NAMES else function(".".join(names), node)

    return jax.tree.map_with_path(visit, tree, is_leaf=lambda node: type(node) in _NAMES)


def named(tree: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_named(found.setdefault, tree)
    return found


def restored(shapes: Carry, saved: Arrays) -> Carry:
    """Agents [count, ...] from their saved arrays. `shapes` are one agent's."""
    count = len(saved["finite"])

    def leaf(name: str, like: Any) -> Any:
        if name.startswith("tally."):  # a metric that the checkpoint lacks starts afresh
            return saved.get(name, saved.get(_FORMAT_1.get(name, ""), np.zeros(count, like.dtype)))
        if is_key(like):
            return jax.random.wrap_key_data(jax.numpy.reshape(saved[name], (count, *like.shape, -1)))
        array = saved[name]
        if name == "state.experience.buffer":  # format 1 allocated only the rows that a run could fill
            array = np.pad(array, ((0, 0), (0, like.shape[0] - array.shape[1]), (0, 0)))
        return array.reshape(count, *like.shape).astype(like.dtype, copy=False)  # a task's state may now be wider

    return map_named(leaf, shapes)


def networks(learned: Any) -> Arrays:
    """What a finished agent keeps for `--from`: all that it has learned, less the optimiser's moments."""
    return {name: array for name, array in named(learned).items() if ".moments." not in name}


def is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))
