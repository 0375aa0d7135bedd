"""How a saved policy's arrays act."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rcai.errors import unknown
from rcai.policies import KINDS
from rcai.simulation.observations import Encoding, History
from rcai.simulation.player import Decision, View
from rcai.simulation.spaces import Actions, actions_from

if TYPE_CHECKING:
    from jaxtyping import Array, PyTree

Act = Callable[["Actor", "PyTree", View, "Array | None"], "Array"]
"""(actor, arrays, view with a flat observation, key) → action in the task's units. No key: the deterministic one."""


@dataclass(frozen=True)
class Actor:
    """All of a saved policy but its arrays, as a `Policy`. It is hashable, so it can key a compilation."""

    kind: str
    rule: Act
    obs_size: int
    obs_shape: tuple[int, ...] | None
    actions: Actions
    hidden: tuple[int, ...] = ()
    activation: str = ""
    precision: str = ""
    needs: tuple[str, ...] = ()
    """Which of `history`, `time`, `spent` and `signals` it reads."""
    encoding: Encoding = Encoding()  # noqa: RUF009 (it is frozen)
    """How an observation becomes the vector that `rule` gets."""
    masked: bool = False
    """Whether it obeys an action mask."""
    remembers: int = 0
    """How many earlier steps its history holds."""
    signals: tuple[str, ...] = ()
    """The signals whose sums so far it reads, in that order."""

    @classmethod
    def of(cls, record: Mapping[str, Any], task_kinds: Mapping[str, Act]) -> Actor:
        """The actor in a variant's record of its policy. `task_kinds` are the kinds that its task defines."""
        kind = record["kind"]
        if kind not in task_kinds and kind not in KINDS:
            raise unknown("kind of policy", kind, KINDS)
        return cls(
            kind=kind,
            rule=task_kinds.get(kind) or pkgutil.resolve_name(KINDS[kind]),
            obs_size=record["obs_size"],
            obs_shape=None if record["obs_shape"] is None else tuple(record["obs_shape"]),
            actions=actions_from(record["actions"]),
            hidden=tuple(record.get("hidden", ())),
            activation=record.get("activation", ""),
            precision=record.get("precision", ""),
            needs=tuple(record.get("needs", ())),
            encoding=Encoding.of(record),
            masked=record.get("masked", False),
            remembers=record.get("history", 0),
            signals=tuple(record.get("signals", ())),
        )

    @property
    def encoded_size(self) -> int:
        """The length of an observation as `rule` gets it."""
        return self.encoding.size(self.obs_size)

    @property
    def history(self) -> History | None:
        return History(self.remembers, self.actions, self.encoding) if self.remembers else None

    def start(self) -> PyTree:
        return ()

    def act(self, params: PyTree, memory: PyTree, view: View, noise: Array | None) -> Decision:
        flat = view._replace(obs=self.encoding.encode(view.obs))
        if isinstance(view.signals, Mapping):
            flat = flat._replace(signals=[view.signals[name] for name in self.signals])
        return Decision(self.actions.conform(self.rule(self, params, flat, noise)))
