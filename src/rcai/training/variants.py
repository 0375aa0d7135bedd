"""Make a variant's record, and find the name under which it joins a folder."""

import dataclasses
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import rcai
from rcai import devices
from rcai.envs.records import policy_record
from rcai.envs.simulator import PERTURBATIONS
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.store import files
from rcai.store.folder import MAX_NAME_LENGTH, Folder, Variant, check_name


def changed_parameters(task: Task, values: Mapping[str, float]) -> dict[str, float]:
    """Those of `values` that are not the task's own, checked and under their names in rcai."""
    overrides = task.with_parameters(values).overrides
    return {name: value for name, value in overrides if value != task.parameters[name]}


def new_variant(
    name: str, settings: dict[str, Any], task: Task, policy: dict[str, Any], requested: dict[str, Any]
) -> Variant:
    """The record of a variant of `task`, which is at the variant's own parameters."""
    policy = policy | policy_record(task)
    libraries = ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")
    packages = {"rcai": rcai.__version__} | {library: version(library) for library in libraries}
    parameters = task.parameters | dict.fromkeys(PERTURBATIONS, 0.0)
    variant = Variant(name, settings, parameters, policy, packages, "cpu", [requested])
    # Asking for the devices starts an accelerator, which only training needs.
    return dataclasses.replace(variant, device=devices.describe(devices.lanes())) if variant.is_trained else variant


def place(folder: Folder, variant: Variant, name_is_derived: bool) -> Variant:
    """Give `variant` the name under which it joins the folder, so that none is pooled or overwritten."""
    check_name(variant.name[:MAX_NAME_LENGTH] if name_is_derived else variant.name)
    known = folder.variants()
    same = [name for name, other in known.items() if not _differences(other, variant)]
    name = variant.name
    if name_is_derived and same and name not in same:
        name = same[0]
    elif name_is_derived and name not in same and (name in known or len(name) > MAX_NAME_LENGTH):
        name = f"{name[: MAX_NAME_LENGTH - 11]}-{files.digest(variant.settings)}"
    if name in known and name not in same:
        raise InputError(
            f"The variant '{name}' exists with other settings ({', '.join(_differences(known[name], variant))}). "
            "Choose another name, or repeat its settings."
        )
    return dataclasses.replace(variant, name=name)


def _differences(old: Variant, new: Variant) -> list[str]:
    before, after = old.settings, new.settings
    keys = ["algo"] if before["algo"] != after["algo"] else before | after
    return [
        f"the {_FILES[key]} was edited" if key in _FILES else f"{key} is {before.get(key)}, not {after.get(key)}"
        for key in keys
        if before.get(key) != after.get(key)
    ]


_FILES = {"env_hash": "environment file", "controller_hash": "controller's file"}
