"""The tasks that release 0.1.0 misread, whose agents must not be pooled with today's."""

from collections.abc import Mapping
from typing import Any

from rcai.envs.simulator import actions_at
from rcai.envs.spaces import WholeBox
from rcai.envs.task import HORIZON, Task
from rcai.store.folder import Variant


def misreading(task: Task, settings: Mapping[str, Any]) -> str | None:
    """What 0.1.0 got wrong when it trained `task` with these settings, if anything."""
    changed = task.named(settings["env_params"])
    if isinstance(task.actions, WholeBox):
        return "gave it fractional actions"
    if not getattr(task.env, "uses_step_env", True):
        return "bypassed its own step"
    if not getattr(task.env, "states_length", True) and HORIZON not in changed and task.horizon > 1:
        return "gave it episodes of one step"
    if stale := sorted({*changed, *settings.get("randomize", ())} & set(getattr(task.env, "derived_from", ()))):
        return f"left out what follows from {stale[0]}"
    untraced = {name: value for name, value in changed.items() if not task.is_traced(name)}
    if not settings.get("action_noise") and actions_at(task, changed) != actions_at(task, untraced):
        return "trained on the default bounds of its actions"
    return None


def misread_notes(variant: Variant, task: Task) -> list[str]:
    """`task` is the variant's, at its default parameters."""
    if not variant.is_from_first_release or not (fault := misreading(task, variant.settings)):
        return []
    return [
        f"{variant.name} is from release 0.1.0, which misread {task.name}: it {fault}. Its agents learned another "
        "task than the one they are evaluated on. Train again, and remove this variant."
    ]
