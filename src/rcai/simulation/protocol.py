"""All that rcai asks of an environment. Built-in tasks follow it directly; gymnax's go through an adapter."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import jax

    from rcai.simulation.spaces import Actions

Signals = dict[str, Any]
"""Each single number in a step's `info`, under the name `info.KEY`."""
COST_SIGNAL = "info.cost"
"""A second cost, apart from the reward, as safe-RL suites report it."""
SCENARIO = "info.scenario"
"""The piece of data that an episode replays. It is a name, and so no signal."""


class Step(NamedTuple):
    obs: Any
    """The physical successor's, and never that of a reset."""
    state: Any
    cost: Any
    terminated: Any = False
    """The task has really ended, so nothing more is owed."""
    truncated: Any = False
    """The episode stops, though the task would go on. The simulator adds the time limit."""
    signals: Signals = {}  # noqa: RUF012 (never changed)
    arrays: dict[str, Any] = {}  # noqa: RUF012
    """The rest of `info`: its arrays of several numbers, named as signals are."""


class Reading(NamedTuple):
    """How rcai reads a user's task, and what it finds there that it does not use."""

    order: tuple[str, ...] = ()
    """The names of the values that a step returns after (obs, state)."""
    numeric_flags: tuple[str, ...] = ()
    """Those of them that end an episode, though they are no booleans."""
    info_is_a_number: bool = False
    costs: tuple[str, ...] = ()
    """What `info` holds that is named as a cost."""
    masks: tuple[str, ...] = ()
    """Where the task says which actions it allows."""
    markers: tuple[str, ...] = ()
    """The parts of the state that start as NaN or infinity. There those mean "none yet", and no blow-up."""


class Environment(Protocol):
    """Pure functions that JAX traces. `params` is `default_params` with some fields replaced.

    An adapter may offer more, which rcai asks for only where it is there:

    - `bounds(params)`: the box's (low, high) at traced parameters, if the environment does not clip to it itself.
    - `allowed(obs, state, params, method_name)`: the action mask that its method of that name returns.
    - `declared_size(params)` and `categories(params)`: what it says of its observations.
    - `states_length`, `own_length`: false if `max_steps_in_episode` is not its length; that length, if it is known.
    - `starts_elsewhere`, `takes_arguments`, `uses_step_env`, `derived_from`, `hazard`: which checks apply to it.

    Call `reset` and `step` through a `Task`, which sets their precision.
    """

    @property
    def default_params(self) -> Any:
        """A dataclass. Its numbers are the task's parameters, and `max_steps_in_episode` is among them."""

    def reset(self, key: jax.Array, params: Any, training: bool) -> tuple[Any, Any]:
        """(obs, state). Training may start elsewhere than evaluation."""

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step: ...

    def actions(self, params: Any) -> Actions: ...
