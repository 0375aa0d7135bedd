"""How an observation becomes the vector that a network reads.

It takes two steps. The *flat* observation has all its numbers in a row, with a dictionary's entries in the order
of their sorted keys. The *encoded* observation has a one-hot vector in place of each number that is a category.
Importing this module, and `Encoding.encoder`, need only NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rcai.deferred import jax, jnp
from rcai.simulation.spaces import Actions, Discrete

MAX_HISTORY = 100


class Category(NamedTuple):
    """A column of the flat observation that holds one of `values` whole numbers, the least of which is `first`."""

    column: int
    first: int
    values: int


class Columns(NamedTuple):
    """How to compute each column of the encoded observation. Every field has an entry for each of them."""

    source: np.ndarray
    """The column of the flat observation that it is made from."""
    is_flag: np.ndarray
    """Whether it is part of a one-hot vector. If not, it is a copy of its source, and the other fields are 0."""
    value: np.ndarray
    """The value of the source at which the flag is 1."""
    least: np.ndarray
    greatest: np.ndarray


@dataclass(frozen=True)
class Encoding:
    """How one policy reads its task's observations. It is hashable, so it can key a compilation.

    Attributes:
        categories: The columns that become one-hot. A value that is noisy or out of range counts as the nearest.
        entries: The name and size of each array in an observation that has a dictionary, in the flat order.
            It is empty for any other observation, and for a stored policy that did not record them.
        sorts_keys: False for a stored policy that learned to read an `OrderedDict` in that dictionary's own order.
    """

    categories: tuple[Category, ...] = ()
    entries: tuple[tuple[str, int], ...] = ()
    sorts_keys: bool = True

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Encoding:
        """The encoding in a variant's record of its policy."""
        return cls(
            categories=tuple(Category(*category) for category in record.get("categories", ())),
            entries=tuple((name, size) for name, size in record.get("entries", ())),
            sorts_keys=record.get("sorts_keys", True),
        )

    def record(self) -> dict[str, Any]:
        """The encoding as JSON holds it."""
        return {
            "categories": [list(category) for category in self.categories],
            "entries": [list(entry) for entry in self.entries],
            "sorts_keys": self.sorts_keys,
        }

    def size(self, flat_size: int) -> int:
        """The length of an encoded observation, given that of a flat one."""
        return flat_size + sum(category.values - 1 for category in self.categories)

    def columns(self, flat_size: int) -> Columns:
        """The recipe of each encoded column, for a flat observation of this length."""
        least, values = np.zeros((2, flat_size), int)
        for category in self.categories:
            least[category.column] = category.first
            values[category.column] = category.values
        widths = np.maximum(values, 1)
        source = np.repeat(np.arange(flat_size), widths)
        place = np.arange(len(source)) - (np.cumsum(widths) - widths)[source]
        numbers = np.array([least[source] + place, least[source], (least + widths - 1)[source]], np.float32)
        return Columns(source, values[source] > 0, *numbers)

    def encoder(self, flat_size: int, xp: Any = np) -> Callable[[Any], Any]:
        """A function from flat observations [..., flat_size] to encoded ones. Make it once, and call it at each step.

        `xp` is the array library that it computes with: NumPy, or `jax.numpy`.
        """
        if not self.categories:
            return lambda flat: flat
        source, is_flag, value, least, greatest = self.columns(flat_size)

        def encode(flat: Any) -> Any:
            spread = flat[..., source]
            nearest = xp.minimum(xp.maximum(xp.rint(spread), least), greatest)
            return xp.where(is_flag, (nearest == value) + 0 * nearest, spread)  # the product keeps a NaN

        return encode

    def encode(self, obs: Any) -> jax.Array:
        """One observation, as its task gives it, as the float32 vector that a network reads. JAX can trace this."""
        flat = flatten_observation(obs, self.sorts_keys)
        return self.encoder(flat.size, jnp)(flat)


@dataclass(frozen=True)
class History:
    """Keeps a policy's history, which is an array with a row for each earlier step, the latest first.

    A row holds the encoded observation and then the action, in the task's units. A discrete action is one-hot.
    """

    steps: int
    actions: Actions
    encoding: Encoding

    def start(self, obs: Any) -> jax.Array:
        """Before the first step, every row has the first observation, and zeros for an action."""
        row = jnp.concatenate([self.encoding.encode(obs), jnp.zeros(self.actions.size, jnp.float32)])
        return jnp.tile(row, (self.steps, 1))

    def after(self, history: jax.Array, obs: Any, action: Any) -> jax.Array:
        """`history` once `action` has been taken at `obs`."""
        actions = self.actions
        taken = jax.nn.one_hot(actions.number(action), actions.size) if isinstance(actions, Discrete) else action
        row = jnp.concatenate([self.encoding.encode(obs), jnp.asarray(taken, jnp.float32).ravel()])
        return jnp.concatenate([row[None], jnp.asarray(history)[:-1]])


def flatten_observation(obs: Any, sorts_keys: bool = True) -> jax.Array:
    """All the numbers of one observation, as a float32 vector."""
    leaves = jax.tree.leaves(with_sorted_keys(obs) if sorts_keys else obs)
    return jnp.concatenate([jnp.ravel(jnp.asarray(leaf, jnp.float32)) for leaf in leaves])


def with_sorted_keys(obs: Any) -> Any:
    """`obs` with a plain dictionary in place of each mapping, since JAX sorts the keys of those alone."""
    if isinstance(obs, Mapping):
        return {key: with_sorted_keys(entry) for key, entry in obs.items()}
    return jax.tree.map(lambda part: with_sorted_keys(part) if _is_mapping(part) else part, obs, is_leaf=_is_mapping)


def _is_mapping(part: Any) -> bool:
    return isinstance(part, Mapping)


def entries_of(obs: Any) -> tuple[tuple[str, int], ...]:
    """The name and size of each array in `obs`, such as ("market.price", 3); nothing if it has no dictionary.

    A list of numbers counts as one array.
    """
    sizes: dict[str, int] = {}
    has_dictionary = False
    for path, leaf in jax.tree.leaves_with_path(with_sorted_keys(obs)):
        keyed = [i for i, key in enumerate(path) if not isinstance(key, jax.tree_util.SequenceKey)]
        name = jax.tree_util.keystr(path[: keyed[-1] + 1] if keyed else path[:1], simple=True, separator=".")
        sizes[name] = sizes.get(name, 0) + math.prod(np.shape(leaf))
        has_dictionary |= any(isinstance(key, jax.tree_util.DictKey) for key in path)
    return tuple(sizes.items()) if has_dictionary else ()


def described(entries: Sequence[tuple[str, int]]) -> str:
    """`entries_of` in words, for a message."""
    listed = ", ".join(name if size == 1 else f"{name} ({size} numbers)" for name, size in entries)
    return f"observations with the entries {listed}" if entries else "observations that are no dictionary"


class Declared(NamedTuple):
    """One part of an observation space, which has no further parts.

    Attributes:
        path: The keys of `Dict` spaces and the positions in `Tuple` spaces that lead to it, as text.
        size: How many numbers it has.
        ranges: For each number, its least value and how many values it has. It is empty if they are no categories.
        is_ordered: Whether the path has only positions, so that its place in a flat array is known.
    """

    path: tuple[str, ...]
    size: int
    ranges: tuple[tuple[int, int], ...]
    is_ordered: bool


def locate_categories(declared: Sequence[Declared], obs: Any) -> tuple[Category, ...]:
    """The columns of the flat `obs` that its space declares as categories. `obs` may hold shapes in place of arrays.

    Tasks often return something else than they declare: an array for a `Tuple`, or an entry that the `Dict` lacks.
    So each part of the space is looked up in `obs`, and it counts only if it is there with the right size.
    """
    paths = [
        tuple(jax.tree_util.keystr((key,), simple=True) for key in path)
        for path, leaf in jax.tree.leaves_with_path(with_sorted_keys(obs))
        for _ in range(math.prod(np.shape(leaf)))
    ]
    is_flat_tuple = all(part.is_ordered for part in declared) and sum(part.size for part in declared) == len(paths)
    categories = []
    start = 0
    for part in declared:
        if part.ranges:
            if is_flat_tuple and not entries_of(obs):
                columns = list(range(start, start + part.size))
            else:
                columns = [i for i, path in enumerate(paths) if path[: len(part.path)] == part.path]
            if len(columns) == part.size:
                categories += [Category(column, *each) for column, each in zip(columns, part.ranges, strict=True)]
        start += part.size
    return tuple(sorted(categories))
