"""Refuse the names and classes of other libraries, and say what to write in their place."""

import re
from collections.abc import Iterable

from rcai.errors import InputError
from rcai.tasks.hazards import PLACES

_NEAREST = {
    "halfcheetah": "playground:CheetahRun",
    "hopper": "playground:HopperHop",
    "walker2d": "playground:WalkerWalk",
    "humanoid": "playground:HumanoidWalk",
    "humanoidstandup": "playground:HumanoidStand",
    "swimmer": "playground:SwimmerSwimmer6",
    "reacher": "playground:ReacherEasy",
    "invertedpendulum": "playground:CartpoleBalance",
    "inverteddoublependulum": "playground:CartpoleBalance",
    "ant": "playground:WalkerWalk",
    "pusher": "playground:ReacherHard",
    "frozenlake": "FrozenLake-misc",
}
_CURE = "Use gym:ID, a gymnax id, a task of MuJoCo Playground as playground:NAME, or your own class."
_EXTRA = " (pip install 'rcai[playground]')"


def refuse_name(spec: str) -> None:
    """Refuse what looks like a name from Gymnasium, Brax or Playground. Return for any other."""
    if spec in PLACES:
        raise InputError(f"{spec} is a task of MuJoCo Playground. Write playground:{spec}{_EXTRA}.")
    prefix, _, name = spec.replace("/", ":").rpartition(":")
    stem = re.sub(r"-v\d+$|[_-]", "", name.lower())
    if prefix.lower() not in ("", "gymnasium", "gym", "brax"):
        return
    nearest = _NEAREST.get(stem, "")
    in_jax = f" The nearest in JAX is {nearest}{_EXTRA if nearest.startswith('playground') else ''}." if nearest else ""
    if prefix.lower().startswith("gym") or (not prefix and _in_gymnasium_alone(name)):
        raise InputError(f"{spec} is a name from Gymnasium. Write gym:{name}.{in_jax}")
    if prefix or nearest:
        raise InputError(f"{spec} is a name from Brax, which rcai cannot run.{in_jax or f' {_CURE}'}")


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
