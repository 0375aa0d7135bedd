"""The interface of an environment. Built-in tasks follow it directly, and other libraries' go through an adapter."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import jax

    from rcai.simulation.observations import Declared
    from rcai.simulation.spaces import Actions

COST_SIGNAL = "info.cost"
"""A second cost, apart from the reward, as safe-RL suites report it."""
COST_NAMES = re.compile(r"\.(costs?|constraints?|violations?|safety)(\b|_)")
"""Finds the entries of `info` whose names suggest such a cost."""
SCENARIO = "info.scenario"
"""The piece of data that an episode replays. It is a name, and so no signal."""


@dataclass(frozen=True)
class Reading:
    """How rcai reads the step of a user's task, and what it finds there that it may not use."""

    order: tuple[str, ...] = ()
    """The names of the values that a step returns after (obs, state)."""
    numeric_flags: tuple[str, ...] = ()
    """Those of them that end an episode, though they are no booleans."""
    info_is_a_number: bool = False
    costs: tuple[str, ...] = ()
    """The entries of `info` whose names suggest a cost."""
    masks: tuple[str, ...] = ()
    """The places where the task says which actions it allows."""
    markers: tuple[str, ...] = ()
    """The parts of the state that start as NaN or infinity. There those mean "none yet", and no blow-up."""


class Step(NamedTuple):
    """What an environment returns from one step."""

    obs: Any
    """The observation of the next state, and never that of a reset."""
    state: Any
    cost: Any
    terminated: Any = False
    """The task has really ended, so no more cost is to come."""
    truncated: Any = False
    """The episode stops, though the task would go on. The simulator adds the time limit."""
    signals: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    """Each single number in the step's `info`, under the name `info.KEY`."""
    arrays: dict[str, Any] = {}  # noqa: RUF012
    """The rest of `info`: its arrays of several numbers, named as signals are."""
    reading: Reading | None = None
    """How an adapter has read what its task returned."""


class Environment:
    """Pure functions that JAX traces. Their `params` are `default_params` with some fields replaced.

    A subclass defines `default_params`, `reset`, `step` and `actions`. Everything else has a default.
    Call `reset` and `step` through a `Task`, which sets their precision.
    """

    replaces_time_limit = False
    """Whether rcai skips a wrapper that would end its episodes by `state.time`, and counts the steps itself."""
    states_length = True
    """Whether the parameter `max_steps_in_episode` is the length of its episodes."""
    own_length: int | None = None
    """The length of its episodes, if it states that elsewhere than in its params."""
    inner_limit: int | None = None
    """A time limit inside one of its wrappers, which may count steps in another way."""
    has_training_reset = False
    """Whether a user wrote a second reset for training, which must be checked too."""
    observation_names: Any = None
    """A text for each number of the flat observation."""
    action_names: Any = None
    """A text for each number of the action."""

    @property
    def default_params(self) -> Any:
        """A dataclass. Its numbers are the task's parameters, and `max_steps_in_episode` is among them."""
        raise NotImplementedError

    def reset(self, key: jax.Array, params: Any, training: bool) -> tuple[Any, Any]:
        """Return the first (obs, state). Training may start from other states than evaluation."""
        raise NotImplementedError

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        """Take `action` in `state`. This never starts a new episode."""
        raise NotImplementedError

    def actions(self, params: Any) -> Actions:
        """Return the action space."""
        raise NotImplementedError

    def clip(self, action: Any, params: Any) -> Any:
        """Clip `action` to the action space at traced `params`, unless `step` does that itself."""
        return action

    def call_mask_method(self, name: str, obs: Any, state: Any, params: Any) -> Any:
        """Return the action mask that its method of this name gives, or None if it has no such method."""
        return None

    def declared_shape(self, params: Any) -> Any:
        """Return the shape that it declares for its observations, or None."""
        return None

    def categories(self, params: Any) -> tuple[Declared, ...]:
        """Return the parts of its observation space, if any of them is a category."""
        return ()

    def names(self, params: Any) -> tuple[Any, Any]:
        """Return its names for the numbers of an observation and of an action, unchecked. Either may be None."""
        return self.observation_names, self.action_names
