"""How a policy's arrays act, and what they may look at."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rcai.deferred import jax
from rcai.envs.spaces import Actions, actions_from, flatten_observation
from rcai.errors import unknown
from rcai.policies import KINDS


class View(NamedTuple):
    """What a policy sees at one step."""

    obs: Any
    time: Any = None
    """Steps taken in this episode."""
    spent: Any = None
    """This episode's cost so far."""


Act = Callable[["Actor", Any, View, Any], Any]
"""(actor, arrays, view with a flat observation, key) → action in the task's units. No key: the deterministic one."""


@dataclass(frozen=True)
class Actor:
    """All of a policy but its arrays. It is hashable, so it can key a compilation."""

    kind: str
    act: Act
    obs_size: int
    obs_shape: tuple[int, ...] | None
    actions: Actions
    activation: str = ""
    precision: str = ""
    needs: tuple[str, ...] = ()
    """Which of `time` and `spent` it reads."""
    categories: int = 0
    """If not 0, the observation is one of so many whole numbers, and `act` gets it as a one-hot vector."""

    @classmethod
    def of(cls, record: Mapping[str, Any], own_kinds: Mapping[str, Act]) -> Actor:
        """From a variant's record of its policy. `own_kinds` are those that its task defines."""
        kind = record["kind"]
        if kind not in own_kinds and kind not in KINDS:
            raise unknown("kind of policy", kind, KINDS)
        return cls(
            kind,
            own_kinds.get(kind) or pkgutil.resolve_name(KINDS[kind]),
            record["obs_size"],
            None if record["obs_shape"] is None else tuple(record["obs_shape"]),
            actions_from(record["actions"]),
            record.get("activation", ""),
            record.get("precision", ""),
            tuple(record.get("needs", ())),
            record.get("categories", 0),
        )

    def __call__(self, arrays: Any, view: View, key: jax.Array | None) -> jax.Array:
        flat = view._replace(obs=flatten_observation(view.obs, self.categories))
        return self.actions.conform(self.act(self, arrays, flat, key))
