"""Make a variant's record, and find the name under which it joins a folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import rcai
from rcai import devices
from rcai.declared import Options
from rcai.errors import InputError
from rcai.notices import Notice
from rcai.simulation.records import names_of, policy_record
from rcai.simulation.simulator import PERTURBATIONS
from rcai.simulation.task import Task
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import MAX_NAME_LENGTH, Folder, Variant, check_name
from rcai.training import lineage
from rcai.training.slurm import destination

_FILES = {"env_hash": "environment file", "controller_hash": "controller's file", "algo_hash": "learner's file"}


def changed_parameters(task: Task, values: Mapping[str, float]) -> dict[str, float]:
    """Return those `values` that differ from the task's defaults, checked and under their names in rcai."""
    overrides = task.with_parameters(values).overrides
    return {name: value for name, value in overrides if value != task.value_of(name)}


def checked_ranges(task: Task, given: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    """Check the ranges of `--randomize`, and return them under their parameters' names in rcai."""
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
    """Make the record of a variant of `task`, which is at the variant's own parameters."""
    policy = policy | policy_record(task) | {"names": names_of(task)[0]}
    libraries = ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")
    packages = {"rcai": rcai.__version__} | {library: version(library) for library in libraries}
    parameters = task.parameters | dict.fromkeys(PERTURBATIONS, 0.0)
    variant = Variant(name, settings, parameters, policy, packages, "cpu", [requested])
    if variant.is_trained and (slurm := destination.get()):
        return dataclasses.replace(variant, device=slurm.device())
    # Asking for the devices starts an accelerator, which only training needs.
    return dataclasses.replace(variant, device=devices.describe(devices.lanes())) if variant.is_trained else variant


def place(folder: Folder, variant: Variant, name_is_derived: bool) -> Variant:
    """Give `variant` the name under which it joins the folder, so that none is pooled or overwritten.

    If it joins a variant that an earlier rule has already trained in full, it takes that one's settings.
    """
    check_name(variant.name[:MAX_NAME_LENGTH] if name_is_derived else variant.name)
    name = (_fitting_name(folder, variant) or _free_name(folder, variant)) if name_is_derived else variant.name
    if (known := folder.get(name)) is None:
        return dataclasses.replace(variant, name=name)
    if differences := _differences(folder, known, variant):
        raise InputError(
            f"The variant '{name}' exists with other settings ({', '.join(differences)}). "
            "Choose another name, or repeat its settings."
        )
    check_can_train(BatchStore(folder, known), variant.requested_agents, variant.config.rule)
    return dataclasses.replace(variant, name=name, settings=known.settings)


def passed_over(folder: Folder, variant: Variant) -> list[Notice]:
    """If `variant` is a new one, tell of the variants that the command may have been meant to continue."""
    if folder.get(variant.name) is not None:
        return []
    notices = []
    for twin in folder.twins(variant):
        is_of_another_parent = twin.parent and variant.parent and twin.parent.name not in (None, variant.parent.name)
        reason = _reason_against(folder, twin, variant)
        if reason and not is_of_another_parent:
            fact = f"{twin.name} cannot be continued: {reason}. These agents are a new variant, {variant.name}."
            notices.append(Notice("not-continued", fact))
    return notices


def check_can_train(store: BatchStore, agents: Sequence[Agent], rule: int | None) -> None:
    """Refuse to train these agents by `rule`, if the stored variant's other agents were trained in another way."""
    if reason := _obstacle(store, agents, rule):
        raise InputError(
            f"{store.variant.name} cannot be continued: {reason}. It keeps what it has. Use another --name or --dir."
        )


def _obstacle(store: BatchStore, agents: Sequence[Agent], rule: int | None) -> str | None:
    """Say why the stored variant cannot bring these agents to an end by `rule`, if it cannot."""
    config = store.variant.config
    if config.rule != rule and store.unfinished(agents):
        return (
            f"its agents learned by rule {config.rule} of {config.algo}, this release has rule {rule}, "
            "and agents of two rules are never pooled"
        )
    stranded = {agent for batch in store.all() if not batch.can_resume for agent in batch.agents}
    if asked := sorted(stranded.intersection(agents)):
        eta, seed = asked[0]
        return f"an earlier release left its agent of η = {eta:g} and seed {seed} unfinished, and that cannot resume"
    return None


def _reason_against(folder: Folder, twin: Variant, wanted: Variant) -> str | None:
    """Say why a stored variant with the same settings cannot stand for the `wanted` one, if it cannot."""
    other_start = lineage.difference(folder, twin, wanted)
    return other_start or _obstacle(BatchStore(folder, twin), wanted.requested_agents, wanted.config.rule)


def _fitting_name(folder: Folder, variant: Variant) -> str | None:
    """Find a variant in the folder that has the same settings, and has or can gain the requested agents."""
    twins = [twin for twin in folder.twins(variant) if not _reason_against(folder, twin, variant)]
    twins.sort(key=lambda twin: twin.name != variant.name)
    of_this_rule = next((twin for twin in twins if twin.identity == variant.identity), None)
    of_another_rule = next((twin for twin in twins if twin.identity != variant.identity), None)
    if of_another_rule is None:
        return None if of_this_rule is None else of_this_rule.name
    if of_this_rule is None or BatchStore(folder, of_this_rule).unfinished(variant.requested_agents):
        return of_another_rule.name  # which has them all, so that nothing is trained
    return of_this_rule.name


def _free_name(folder: Folder, variant: Variant) -> str:
    twins = folder.twins(variant)
    names = [variant.name]
    if any(twin.identity != variant.identity for twin in twins):
        names.append(f"{variant.name}-rule{variant.config.rule}")
    if variant.parent and twins:  # children of different parents can have the same settings
        names.append(f"{variant.name}-from-{variant.parent.name}")
    free = (name for name in names if len(name) <= MAX_NAME_LENGTH and folder.get(name) is None)
    mark = files.digest([variant.settings, variant.parent and variant.parent.name, len(twins)])
    return next(free, f"{variant.name[: MAX_NAME_LENGTH - 11]}-{mark}")


def _differences(folder: Folder, old: Variant, new: Variant) -> list[str]:
    """Say how two variants differ, apart from the rule."""
    if old.settings_key == new.settings_key:
        other_start = lineage.difference(folder, old, new)
        return [other_start] if other_start else []
    before = old.settings
    after = new.settings
    keys = ["algo"] if before["algo"] != after["algo"] else [key for key in before | after if key != "rule"]
    return [
        f"the {_FILES[key]} was edited" if key in _FILES else f"{key} is {before.get(key)}, not {after.get(key)}"
        for key in keys
        if (before.get(key) or None) != (after.get(key) or None)
    ]
