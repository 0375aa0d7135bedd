"""Check a request to train, without compiling or writing anything."""

import itertools
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rcai import devices, tasks
from rcai.agents.settings import Settings
from rcai.compat.earlier import earlier_notes, made_by_replacing, made_earlier
from rcai.compat.misread import misreading, reread, set_apart_notes
from rcai.compat.parents import with_parent
from rcai.envs.records import as_recorded, policy_record
from rcai.envs.task import Task
from rcai.envs.task_settings import TaskSettings
from rcai.errors import InputError, unknown
from rcai.inputs import distinct_etas, explained
from rcai.store.folder import Folder, Parent, Variant, identity_of
from rcai.store.sources import Source
from rcai.training import checkpoint, lineage, tensorboard
from rcai.training.algorithms import learner_class
from rcai.training.copies import Copies
from rcai.training.layout import Request, lay_out
from rcai.training.placing import Placed, place_with_code
from rcai.training.program import Signature, agent_shapes, build
from rcai.training.settings import TABLES, describe, options, overlay, recorded, resolve
from rcai.training.variants import changed_parameters, new_variant

MAX_AGENTS = 200_000
MAX_POINTS = 1000
_CHOICES = ("preset", "algo", "env")


@dataclass(frozen=True)
class Plan:
    variant: Variant
    source: Source | None
    request: Request
    name_is_derived: bool
    notes: tuple[str, ...] = ()


def keywords() -> tuple[str, ...]:
    """All that `rcai.train` and a study's variant take."""
    return "name", "like", "from_variant", "sweep", *_CHOICES, *Request.model_fields, *options()


def plan_all(
    folder: Folder, given: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, copies: Copies | None = None
) -> list[Plan]:
    """A plan for each variant that `given` makes: one, or the points of a sweep. None stands for a default.

    `given` is laid over `defaults`, such as the top of a study file, and both over any variant that they name.
    Calls that share their `copies` read a user's files once.
    """
    copies = copies or Copies()
    tables = {key: given[key] for key in TABLES if given.get(key) is not None}
    given = {key: value for key, value in overlay(defaults or {}, given).items() if value is not None}
    for key in sorted(given.keys() - set(keywords())):
        raise unknown("setting", key, keywords())
    name, axes = given.pop("name", None), _axes(given)
    with explained():
        layout = {key: given.pop(key) for key in Request.model_fields if key in given}
        request = Request.model_validate(layout | {"eta": distinct_etas(layout.get("eta", 0.0))})
    if (count := request.seeds * len(request.eta) * math.prod(map(len, axes.values()))) > MAX_AGENTS:
        raise InputError(f"{count:,} agents are over the limit of {MAX_AGENTS:,} a command.")
    if request.tensorboard:
        tensorboard.check_installed()

    replaced = given | tables
    given, notes = _with_inherited_tables(folder, given)
    plans: dict[str, Plan] = {}
    with folder.remembering():
        may_be_old = given != replaced and any(variant.format <= 2 for variant in folder.variants().values())
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            plan = _plan_as_before(folder, replaced, given, point, name, request, copies) if may_be_old else None
            plan = plan or _plan(folder, given, point, name, request, copies)
            plans.setdefault(plan.variant.identity, replace(plan, notes=(*notes, *plan.notes)))
    return list(plans.values())


def _with_inherited_tables(folder: Folder, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """`given`, whose tables gain the other keys of the variant that it is like or starts from; and notes."""
    model = _trained(folder, given.get("like", given.get("from_variant")))
    if model is None:
        return given, []
    merged = overlay({key: model.settings[key] for key in TABLES if key in given and key in model.settings}, given)
    if str(given.get("env", model.env)).rpartition(":")[2] == model.env.rpartition(":")[2]:
        return merged, []
    return given, [
        f"This is another task than that of {model.name}, so none of its {key} are inherited."
        for key in TABLES
        if key in given and given[key] and len(merged[key]) > len(given[key])
    ]


def _plan_as_before(
    folder: Folder,
    replaced: dict[str, Any],
    merged: dict[str, Any],
    point: dict[str, Any],
    name: Any,
    request: Request,
    copies: Copies,
) -> Plan | None:
    """The plan that continues what this command made while its tables replaced the inherited ones, if it did."""
    with suppress(InputError):  # a command that was not valid then
        plan = _plan(folder, replaced, point, name, request, copies)
        if note := made_by_replacing(folder, plan.variant.name, replaced, merged):
            return replace(plan, notes=(*plan.notes, note))
    return None


def _axes(given: dict[str, Any]) -> dict[str, list[Any]]:
    """Take what is swept out of `given`: `sweep`, and any setting that was given several values."""
    sweep = given.pop("sweep", {})
    if not isinstance(sweep, Mapping):
        raise InputError(f"sweep gives each name its values, as in {{'lr': [0.001, 0.003]}}, not {sweep!r}.")
    axes = {key: list(values) if _is_list(values) else [values] for key, values in sweep.items()}
    for key in axes:
        if key in given:
            raise InputError(f"{key} is both set and swept. Give its values in one place.")
    for key, (declaration, _) in options().items():
        if declaration.several and _is_list(given.get(key)):
            axes[key] = list(given.pop(key))
            if len(axes[key]) == 1:
                (given[key],) = axes.pop(key)
    if not 0 < (points := math.prod(map(len, axes.values()))) <= MAX_POINTS:
        raise InputError(f"A sweep has 1 to {MAX_POINTS:,} points, not {points:,}.")
    return axes


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _plan(
    folder: Folder, given: dict[str, Any], point: dict[str, Any], name: Any, request: Request, copies: Copies
) -> Plan:
    swept = {key: value for key, value in point.items() if key in options()}
    given = given | swept
    like, parent = (_trained(folder, given.pop(key, None)) for key in ("like", "from_variant"))
    inherited, source = _origin(folder, given, like, parent, point, copies)
    if like is not None and not point and name is None and not given.keys() & {*options()}:
        name = like.name
    with explained():
        chosen = TaskSettings(**{k: v for k, v in (inherited | given).items() if k in TaskSettings.model_fields})
    task = tasks.load_task(chosen.record(), source)

    parameters = {_swept_parameter(task, key): value for key, value in point.items() if key not in swept}
    if parameters:
        given["env_params"] = chosen.env_params | parameters
    horizon = task.with_parameters(chosen.env_params).horizon
    settings, _ = resolve(given, horizon, inherited)
    given |= {"env_params": changed_parameters(task, settings.env_params), "randomize": _ranges(task, settings)}
    settings, derived = resolve(given, horizon, inherited)
    old = None if inherited else made_earlier(folder, given, name, source, lambda then: resolve(then)[0].record())
    fault = misreading(task, dict(settings))
    notes = earlier_notes(like if like is not None and like.name == name else old, fault, name, source)
    if old is not None and not fault:
        settings = recorded(old.settings)
    settings = settings.model_copy(update={"reread": reread(task, dict(settings))})
    notes += set_apart_notes(folder, settings.record(), name)
    settings.check(request.eta)

    trainer, inputs = build(
        learner_class(settings.algo),
        settings,
        as_recorded(task, policy_record(task.with_parameters(settings.env_params))),
    )
    lay_out(trainer, inputs, request, devices.lanes(), len(request.agents))
    requested = request.model_dump(mode="json", include={"eta", "first_seed", "seeds"})
    if parent is not None:
        requested["from"] = parent.name
    if point:
        requested["swept"] = [*swept, *parameters]
    if point and isinstance(name, str):
        words = [describe(key, getattr(settings, key)) for key in swept]
        name = "-".join([name, *words, *(describe(key, float(value)) for key, value in parameters.items())])
    task = task.with_parameters(settings.env_params)
    policy = dict(trainer.policy_record())
    if name is None and like is not None and like.identity == identity_of(settings.record()):
        name = like.name  # and not another variant of the same settings
    variant = new_variant(derived if name is None else name, settings.record(), task, policy, requested)
    start = Parent(parent.name) if parent else None
    if like is not None:
        start = with_parent(folder, like).parent
    placed = place_with_code(folder, Placed(replace(variant, parent=start), source), name is None)
    variant = placed.variant
    if start is not None:
        networks = checkpoint.networks(agent_shapes(Signature.of(trainer, inputs)).state.learned)
        variant, remarks = lineage.with_starts(folder, variant, request.agents, networks)
        notes += (*lineage.passed_over(folder, variant) * (name is None), *remarks)
    return Plan(variant, placed.source, request, name is None, notes + placed.notes)


def _trained(folder: Folder, name: Any) -> Variant | None:
    if name is None:
        return None
    variant = folder.get(str(name))
    if variant is None or not variant.is_trained:
        raise unknown("trained variant", str(name), [v.name for v in folder.variants().values() if v.is_trained])
    return variant


def _origin(
    folder: Folder,
    given: dict[str, Any],
    like: Variant | None,
    parent: Variant | None,
    point: dict[str, Any],
    copies: Copies,
) -> tuple[dict[str, Any], Source | None]:
    """The settings inherited from another variant, and the task's code. Puts the task's identity into `given`."""
    if like is not None and (parent is not None or given.keys() & _CHOICES):
        raise InputError("--like sets the algorithm, the task, the preset and the start. Leave those options out.")
    inherited: dict[str, Any] = {}
    if (model := like or parent) is not None:
        inherited = recorded(model.settings).model_dump(mode="json", exclude={"reread"})
        preset = "auto" if inherited.get("auto") else "fast"
        if given.get("algo", inherited["algo"]) != inherited["algo"] or given.get("preset", preset) != preset:
            raise InputError("--from sets the algorithm and the preset. Leave those options out.")
        if parent is not None:
            inherited["started_from"] = parent.identity
        if "env" not in given:
            return inherited, folder.source(model)
    env = str(given.get("env", tasks.DEFAULT))
    with explained():
        chosen = TaskSettings(env=env, **{key: (inherited | given).get(key, {}) for key in ("env_args", "env_params")})
    identity, source = copies.task(env, chosen.env_args, chosen.env_params | point)
    given |= {"env_version": None, "float64": False} | identity
    return inherited, source


def _swept_parameter(task: Task, key: str) -> str:
    try:
        return task.canonical(key)
    except InputError:
        raise unknown("setting or parameter to sweep", key, [*options(), *task.parameters]) from None


def _ranges(task: Task, settings: Settings) -> dict[str, tuple[float, float]]:
    ranges = {task.canonical(name): bounds for name, bounds in settings.randomize.items()}
    for name, (low, high) in ranges.items():
        if not task.is_traced(name):
            raise InputError(f"{name} is fixed when the task compiles, so it cannot be randomised.")
        if low > high:
            raise InputError(f"The range of {name} runs from {low:g} down to {high:g}. Give LOW,HIGH.")
        task.check(name, low)
        task.check(name, high)
    return dict(sorted(ranges.items()))
