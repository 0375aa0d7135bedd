"""What the wrappers around a Gym task mean for its length, its actions and its units."""

from typing import Any

from rcai.errors import InputError

LIBRARIES = ("gymnasium", "gym")
_LIMIT = "_max_episode_steps"
_ADDED_BY_MAKE = {"TimeLimit", "OrderEnforcing", "PassiveEnvChecker"}
_BASES = {"Wrapper", "ObservationWrapper", "ActionWrapper", "RewardWrapper"}
_ONE_STEP_EACH = {
    *_ADDED_BY_MAKE,
    *_BASES,
    "DelayObservation",
    "FrameStack",
    "FrameStackObservation",
    "NormalizeObservation",
    "NormalizeReward",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "StepAPICompatibility",
    "StickyAction",
    "TimeAwareObservation",
}
"""The library's classes whose step is exactly one step of what they wrap, and whose reset takes none."""
_NORMALISERS = {"NormalizeObservation": "observations", "NormalizeReward": "rewards"}
_REARRANGING = {"DelayObservation", "FlattenObservation", "FrameStack", "ReshapeObservation", "TimeAwareObservation"}
"""The library's observation wrappers that do the same at any scale."""


def layers(env: Any) -> list[Any]:
    """`env`, and each environment that it wraps, from the outside in."""
    inner = getattr(env, "__dict__", {}).get("env")
    return [env, *layers(inner)] if _is_environment(inner) else [env]


def _is_environment(value: Any) -> bool:
    return hasattr(type(value), "step") and hasattr(value, "action_space")


def _library_name(kind: type) -> str | None:
    """The name of a class of Gymnasium or Gym. A user's class has none, whatever it is called."""
    return kind.__name__ if kind.__module__.partition(".")[0] in LIBRARIES else None


def _defined_by(layer: Any, method: str) -> str | None:
    """The library's class whose `method` the layer uses. It is None where other code defines the method."""
    if method in getattr(layer, "__dict__", {}):
        return None
    return _library_name(next((kind for kind in type(layer).__mro__ if method in vars(kind)), object))


def _is_a(layer: Any, name: str) -> bool:
    return name in map(_library_name, type(layer).__mro__)


def keeps_count(layer: Any) -> bool:
    """Whether a layer is known to take one step of the next for each of its own."""
    return {_defined_by(layer, "step"), _defined_by(layer, "reset")} <= _ONE_STEP_EACH


def hands_seed_on(layer: Any) -> bool:
    """Whether a layer passes the seed of a reset to the next, even if that one cannot take it."""
    return _is_a(layer, "Wrapper") and _defined_by(layer, "reset") is not None


class Stack:
    """A task with its wrappers, as it was built.

    Attributes:
        layers: All its layers, from the outside in.
        played: Those that rcai calls. What `make` puts outermost refuses a step of four or six values, and only
            checks and counts, so rcai does that work itself.
        length: The most decisions in an episode, if a time limit is known to count them.
        inner_limit: The least of the time limits that rcai does not move. It may count ticks, and not decisions.
    """

    def __init__(self, env: Any) -> None:
        self.layers = layers(env)
        self.played = list(self.layers)
        while _library_name(type(self.played[0])) in _ADDED_BY_MAKE and keeps_count(self.played[0]):
            del self.played[0]

        self._adjustable: list[tuple[Any, int]] = []
        stated = []
        others = []
        counts_decisions = True
        for layer in self.layers:
            counts_decisions &= layer is self.layers[-1] or keeps_count(layer)
            if limit := getattr(layer, "__dict__", {}).get(_LIMIT):
                if counts_decisions:
                    stated.append(int(limit))
                if counts_decisions and _defined_by(layer, "step") == "TimeLimit":
                    self._adjustable.append((layer, limit))
                else:
                    others.append(int(limit))
        self.length = min(stated, default=None)
        self.inner_limit = min(others, default=None)

    def lengthen(self, steps: int) -> float:
        """Let the library's limits that count decisions allow at least so many. Return the least of them."""
        least = float("inf")
        for layer, limit in self._adjustable:
            setattr(layer, _LIMIT, max(limit, steps))
            least = min(least, max(limit, steps))
        return least

    def acting_layer(self) -> Any:
        """The layer whose `action_space` holds. `ClipAction` declares no bounds, and clips to those within it."""
        acting = self.played[0]
        for layer in self.played:
            if _library_name(type(layer)) == "ClipAction" and layer.action_space is acting.action_space:
                acting = layer.env
            elif _is_a(layer, "ActionWrapper") and _library_name(type(layer)) != "StickyAction":
                break
        return acting


def without_normalisers(env: Any) -> tuple[Any, list[str]]:
    """`env` without the library's normalising wrappers, and their names.

    Their running statistics change from one episode to the next, and would be no part of a saved policy.
    """
    kept: list[Any] = []
    removed = []
    for layer in layers(env):
        if (name := _normaliser(layer)) is None:
            _refuse_hidden_normaliser(layer)
            kept.append(layer)
            continue
        if _defined_by(layer, "step") is None or (
            hasattr(type(layer), "observation") and not _defined_by(layer, "observation")
        ):
            raise _not_removable(name, f"{type(layer).__name__} adds code of its own to it")
        for outer in kept:
            if _may_depend_on_scale(outer, name):
                reason = f"{type(outer).__name__} lies around it, and may expect normalised {_NORMALISERS[name]}"
                raise _not_removable(name, reason)
        if kept:
            kept[-1].env = layer.env
        removed.append(name)
    return kept[0], removed


def _normaliser(layer: Any) -> str | None:
    return next((name for name in _NORMALISERS if _is_a(layer, name)), None)


def _refuse_hidden_normaliser(layer: Any) -> None:
    for attribute, value in getattr(layer, "__dict__", {}).items():
        if attribute != "env" and _is_environment(value):
            for name in filter(None, map(_normaliser, layers(value))):
                raise _not_removable(name, f"{type(layer).__name__} holds it as {attribute}")


def _may_depend_on_scale(layer: Any, normaliser: str) -> bool:
    if _defined_by(layer, "step") not in {*_ONE_STEP_EACH, "MaxAndSkipObservation"}:
        return True
    if normaliser == "NormalizeReward":
        return _is_a(layer, "RewardWrapper")
    return _is_a(layer, "ObservationWrapper") and _library_name(type(layer)) not in _REARRANGING


def _not_removable(name: str, reason: str) -> InputError:
    return InputError(
        f"rcai cannot remove the wrapper {name}, since {reason}. Its running statistics would make results depend on "
        "earlier episodes. Leave it out, together with any clipping of what it returns: rcai scales by itself."
    )
