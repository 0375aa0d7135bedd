"""Refuse the names and classes of other libraries, and say what to write in their place."""

from collections.abc import Iterable

from rcai.errors import InputError
from rcai.tasks.hazards import PLACES

_CURE = "Use gym:ID, a gymnax id, a task of MuJoCo Playground as playground:NAME, or your own class."


def refuse_name(spec: str) -> None:
    """Refuse what looks like a name from Gymnasium, Brax or Playground. Return for any other."""
    if spec in PLACES:
        raise InputError(f"{spec} is a task of MuJoCo Playground. Write playground:{spec}.")
    library, _, name = spec.replace("/", ":").rpartition(":")
    if library.lower() in ("gym", "gymnasium") or (not library and _in_gymnasium_alone(name)):
        raise InputError(f"{spec} is a name from Gymnasium. Write gym:{name}.")
    if library.lower() == "brax":
        raise InputError(f"{spec} is a name from Brax, which rcai cannot run. {_CURE}")


def _in_gymnasium_alone(name: str) -> bool:
    import gymnasium
    import gymnax

    def stems(ids: Iterable[str]) -> set[str]:
        return {each.partition("-")[0] for each in ids}

    return name.partition("-")[0] in stems(gymnasium.registry) - stems(gymnax.registered_envs)


def refuse_class(name: str, kind: type) -> None:
    """Refuse a class of Brax or Playground."""
    for package in (base.__module__.partition(".")[0] for base in kind.__mro__):
        if package == "mujoco_playground":
            raise InputError(f"{name} is a class of MuJoCo Playground. rcai takes its tasks by name: playground:NAME.")
        if package == "brax":
            raise InputError(f"{name} is a Brax environment, which rcai cannot run. {_CURE}")
