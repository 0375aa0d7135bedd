"""The tasks that an earlier release misread, whose agents must not be pooled with today's."""

import ast
from collections.abc import Mapping
from typing import Any

from rcai.envs.masks import mask_source
from rcai.envs.simulator import actions_at
from rcai.envs.spaces import Discrete, WholeBox
from rcai.envs.task import HORIZON, Task
from rcai.errors import InputError
from rcai.store.folder import Folder, Variant, identity_of
from rcai.store.sources import Bundle


def misreading(task: Task, settings: Mapping[str, Any]) -> str | None:
    """What 0.1.0 got wrong when it trained `task` with these settings, if anything."""
    if task.on_host:
        return None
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


def misreading_in_second_release(task: Task, settings: Mapping[str, Any]) -> str | None:
    """What 0.2.0 got wrong when it trained `task` with these settings, if anything."""
    if "cost" in task.reading.order:
        return "took the cost that a step returns for the end of the episode"
    if isinstance(task.actions, Discrete) and _skipped_its_actor_loss(settings):
        return f"trained its discrete actor with SAC's loss, and not with that of --loss {settings['loss']}"
    return None


def _skipped_its_actor_loss(settings: Mapping[str, Any]) -> bool:
    return bool(settings["algo"] == "rsac" and settings.get("auto") and settings["loss"] != "stable")


def reread(task: Task, settings: Mapping[str, Any]) -> bool | str:
    """The setting of that name for a new variant. It is False unless a misread one could have the same settings."""
    if misreading_in_second_release(task, settings):
        return "0.2.0"
    return bool(misreading(task, settings)) and not settings["auto"]  # 0.1.0 had no `auto`


def set_apart_notes(folder: Folder, task: Task, record: Mapping[str, Any], name: Any) -> tuple[str, ...]:
    """What to tell of a variant that this command made under 0.2.0, and that it now leaves alone."""
    if not (fault := misreading_in_second_release(task, record)):
        return ()
    plain = {key: value for key, value in record.items() if key != "reread"}
    found = [old for then in (plain, plain | {"reread": True}) for old in folder.with_identity(identity_of(then))]
    notes = []
    for old in found:
        reason = f"{old.name} cannot be continued: release 0.2.0 misread {old.env}, and {fault}."
        if name == old.name:
            raise InputError(f"{reason} Train under a new --name.")
        if name is None:
            notes.append(f"{reason} These agents are a new variant.")
    return tuple(notes)


def _is_unmarked(variant: Variant) -> bool:
    return variant.is_trained and variant.settings.get("reread") != "0.2.0"


def misread_notes(variant: Variant, task: Task) -> list[str]:
    """`task` is the variant's, at its default parameters."""
    return [*unmasked_notes(variant, task), *_misread_notes(variant, task)]


def unmasked_notes(variant: Variant, task: Task) -> list[str]:
    if not variant.is_trained or variant.policy.get("masked") or not (task.reading.masks and mask_source(task)):
        return []
    return [
        f"{variant.name} began under an earlier release, and does not obey the action mask of {task.name}. "
        "Train under a new --name, and remove this variant."
    ]


def _misread_notes(variant: Variant, task: Task) -> list[str]:
    if variant.is_from_first_release and (fault := misreading(task, variant.settings)):
        release = "0.1.0"
    elif _is_unmarked(variant) and (fault := misreading_in_second_release(task, variant.settings)):
        release = "0.2.0"
    else:
        return []
    return [
        f"{variant.name} is from release {release}, which misread {task.name}: it {fault}. Its agents are not "
        "what was asked for. Train again, and remove this variant."
    ]


def may_be_misread_by_first_release(variant: Variant, is_built_in: bool) -> bool:
    """For a report, which runs no task."""
    return variant.is_from_first_release and bool(variant.settings.get("env_params") or not is_built_in)


def never_used_its_actor_loss(variant: Variant) -> bool:
    """For a report, which can tell this from the record alone."""
    is_discrete = "size" in variant.policy.get("actions", ())
    return is_discrete and _is_unmarked(variant) and _skipped_its_actor_loss(variant.settings)


def may_have_ended_at_a_cost(folder: Folder, variant: Variant) -> bool:
    """For a report, which runs no task: whether 0.2.0 made `variant` from code that seems to return such a cost."""
    if variant.format != 2 or variant.is_from_first_release or (source := folder.source(variant)) is None:
        return False
    if isinstance(source, Bundle):
        texts = [source.main, *(content for path, content in source.others if path.endswith(".py"))]
    else:
        texts = [source]
    return any(map(_returns_a_sixth_value, texts))


def _returns_a_sixth_value(code: bytes) -> bool:
    """Six values are gymnax's own form where the fifth reads as `truncated`."""
    try:
        nodes = ast.walk(ast.parse(code))
    except (SyntaxError, ValueError):
        return False
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    fifths = [each.elts[4] for each in returned if isinstance(each, ast.Tuple) and len(each.elts) == 6]
    return any("trunc" not in ast.unparse(fifth) for fifth in fifths)
