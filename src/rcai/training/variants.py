"""Make a variant's record, and find the name under which it joins a folder."""

import dataclasses
from collections.abc import Mapping
from importlib.metadata import version

import rcai
from rcai import devices
from rcai.envs.records import policy_record
from rcai.envs.simulator import PERTURBATIONS
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.store import files
from rcai.store.folder import MAX_NAME_LENGTH, Folder, Variant, check_name
from rcai.training import lineage
from rcai.training.cluster import destination
from rcai.training.defaults import Options


def changed_parameters(task: Task, values: Mapping[str, float]) -> dict[str, float]:
    """Those of `values` that are not the task's own, checked and under their names in rcai."""
    overrides = task.with_parameters(values).overrides
    return {name: value for name, value in overrides if value != task.parameters[name]}


def checked_ranges(task: Task, given: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    """The ranges of `--randomize`, under their parameters' names in rcai."""
    ranges = {task.canonical(name): bounds for name, bounds in given.items()}
    for name, (low, high) in ranges.items():
        if not task.can_be_drawn(name):
            raise InputError(f"{name} is fixed when the task compiles, so it cannot be randomised.")
        if low > high:
            raise InputError(f"The range of {name} runs from {low:g} down to {high:g}. Give LOW,HIGH.")
        task.check(name, low)
        task.check(name, high)
    return dict(sorted(ranges.items()))


def new_variant(name: str, settings: Options, task: Task, policy: Options, requested: Options) -> Variant:
    """The record of a variant of `task`, which is at the variant's own parameters."""
    policy = policy | policy_record(task)
    libraries = ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")
    packages = {"rcai": rcai.__version__} | {library: version(library) for library in libraries}
    parameters = task.parameters | dict.fromkeys(PERTURBATIONS, 0.0)
    variant = Variant(name, settings, parameters, policy, packages, "cpu", [requested])
    if variant.is_trained and (slurm := destination.get()):
        return dataclasses.replace(variant, device=slurm.device())
    # Asking for the devices starts an accelerator, which only training needs.
    return dataclasses.replace(variant, device=devices.describe(devices.lanes())) if variant.is_trained else variant


def place(folder: Folder, variant: Variant, name_is_derived: bool) -> Variant:
    """Give `variant` the name under which it joins the folder, so that none is pooled or overwritten."""
    check_name(variant.name[:MAX_NAME_LENGTH] if name_is_derived else variant.name)
    name = _free_or_fitting_name(folder, variant) if name_is_derived else variant.name
    known = folder.get(name)
    if known is not None and (differences := _differences(folder, known, variant)):
        raise InputError(
            f"The variant '{name}' exists with other settings ({', '.join(differences)}). "
            "Choose another name, or repeat its settings."
        )
    return dataclasses.replace(variant, name=name)


def _free_or_fitting_name(folder: Folder, variant: Variant) -> str:
    twins = folder.with_identity(variant.identity)
    same = [twin.name for twin in twins if not _differences(folder, twin, variant)]
    if same:
        return variant.name if variant.name in same else same[0]
    names = [variant.name]
    marks: object = variant.settings
    if variant.parent and twins:  # children of different parents can have the same settings
        names.append(f"{variant.name}-from-{variant.parent.name}")
        marks = [variant.settings, variant.parent.name, len(twins)]
    free = (name for name in names if len(name) <= MAX_NAME_LENGTH and folder.get(name) is None)
    return next(free, f"{variant.name[: MAX_NAME_LENGTH - 11]}-{files.digest(marks)}")


def _differences(folder: Folder, old: Variant, new: Variant) -> list[str]:
    before = old.settings
    after = new.settings
    if old.identity == new.identity and (other_start := lineage.difference(folder, old, new)):
        return [other_start]
    keys = ["algo"] if before["algo"] != after["algo"] else before | after
    return [
        f"the {_FILES[key]} was edited" if key in _FILES else f"{key} is {before.get(key)}, not {after.get(key)}"
        for key in keys
        if before.get(key) != after.get(key)
    ]


_FILES = {"env_hash": "environment file", "controller_hash": "controller's file", "algo_hash": "learner's file"}
