"""Check a request to train, without compiling or writing anything."""

from dataclasses import dataclass, replace

from rcai import devices, tasks
from rcai.errors import InputError, unknown
from rcai.inputs import distinct_etas, explained
from rcai.learning.settings import Settings
from rcai.simulation.notes import task_notes
from rcai.simulation.records import as_recorded, policy_record
from rcai.simulation.task import Task
from rcai.simulation.task_settings import TaskSettings
from rcai.store.folder import Folder, Variant, identity_of
from rcai.store.sources import Source
from rcai.training import checkpoint, lineage, sweeps, tensorboard
from rcai.training.algorithms import Algorithm, traced_iteration
from rcai.training.copies import Copies
from rcai.training.defaults import Options, options, overlay, resolve
from rcai.training.inheriting import CHOICES, Origin
from rcai.training.layout import Request, lay_out
from rcai.training.naming import describe
from rcai.training.placing import Placed, place_with_code
from rcai.training.program import Signature, agent_shapes, build, settings_for
from rcai.training.sbatch import Slurm
from rcai.training.variants import changed_parameters, checked_ranges, new_variant, passed_over

MAX_AGENTS = 200_000
_NO_SETTINGS = ("name", "like", "from_variant", "sweep", *CHOICES, *Request.model_fields)
_TAKEN_NAMES = {*_NO_SETTINGS, *Slurm.__dataclass_fields__, "dir", "slurm", "progress", "seed", "physics", "iterations"}
"""No setting of a user's learner may have one of these."""


@dataclass(frozen=True)
class Plan:
    variant: Variant
    source: Source | None
    """The task's code, if it is a user's."""
    algorithm: Algorithm
    request: Request
    name_is_derived: bool
    notes: tuple[str, ...] = ()


def keywords() -> tuple[str, ...]:
    """All that `rcai.train` and a study's variant take, beside the settings of a user's learner."""
    return *_NO_SETTINGS, *options()


def plan_all(
    folder: Folder, given: Options, defaults: Options | None = None, copies: Copies | None = None
) -> list[Plan]:
    """A plan for each variant that `given` makes: one, or the points of a sweep. None stands for a default.

    `given` is laid over `defaults`, such as the top of a study file, and both over any variant that they name.
    Calls that share their `copies` read a user's files once.
    """
    copies = copies or Copies()
    given = {key: value for key, value in overlay(defaults or {}, given).items() if value is not None}
    origin = Origin.named(folder, given)
    algorithm = origin.algorithm(folder, given, copies)
    _check_keys(given, algorithm)

    several = [key for key, option in options().items() if option.declaration.several]
    given, points = sweeps.split(given, several)
    planner = _Planner(folder, copies, origin, algorithm, _request(given, len(points)), given.get("name"))
    given = {key: value for key, value in given.items() if key in ("preset", "env") or key not in _NO_SETTINGS}
    merged, notes = origin.with_tables(given)

    plans: dict[str, Plan] = {}
    with folder.remembering():
        for point in points:
            plan = planner.plan(merged, point)
            plans.setdefault(plan.variant.identity, replace(plan, notes=(*notes, *plan.notes)))
    return list(plans.values())


def _check_keys(given: Options, algorithm: Algorithm) -> None:
    own = options(algorithm.model)
    for key in sorted(own.keys() & _TAKEN_NAMES):
        raise InputError(f"{algorithm.name} has a setting {key}, but rcai uses that name. Rename the setting.")
    known = dict.fromkeys([*keywords(), *own])
    for key in sorted(given.keys() - known.keys()):
        raise unknown("setting", key, known)


def _request(given: Options, points: int) -> Request:
    layout = {key: given[key] for key in Request.model_fields if key in given}
    with explained():
        request = Request.model_validate(layout | {"eta": distinct_etas(layout.get("eta", 0.0))})
    count = request.seeds * len(request.eta) * points
    if count > MAX_AGENTS:
        raise InputError(f"{count:,} agents are over the limit of {MAX_AGENTS:,} a command.")
    if request.tensorboard:
        tensorboard.check_installed()
    return request


@dataclass(frozen=True)
class _Planner:
    """What all the points of one command share."""

    folder: Folder
    copies: Copies
    origin: Origin
    algorithm: Algorithm
    request: Request
    name: str | None

    def plan(self, given: Options, point: Options) -> Plan:
        known = options() | options(self.algorithm.model)
        swept = {key: value for key, value in point.items() if key in known}
        name = self.name
        if self.origin.like and name is None and not point and not given:
            name = self.origin.like.name

        # The task.
        inherited = self.origin.settings(self.algorithm)
        identity, source = self._locate_task(inherited | given | swept, point, is_named="env" in given)
        given = given | swept | identity | self.algorithm.identity
        chosen = _task_settings(inherited | given)
        task = tasks.load_task(chosen.record(), source)
        parameters = {_parameter(task, key, known): value for key, value in point.items() if key not in swept}
        if parameters:
            given["env_params"] = chosen.env_params | parameters

        # The settings. The second time, the task's parameters have their names in rcai.
        horizon = task.with_parameters(chosen.env_params).horizon
        settings, _ = resolve(given, horizon, inherited, self.algorithm.model)
        given["env_params"] = changed_parameters(task, settings.env_params)
        given["randomize"] = checked_ranges(task, settings.randomize)
        if not self.origin.like:
            given |= settings_for(self.algorithm.learner, settings, task)
        settings, derived = resolve(given, horizon, inherited, self.algorithm.model)
        settings.check(self.request.eta)

        # The program.
        at_its_parameters = task.with_parameters(settings.env_params)
        trainer, inputs = build(self.algorithm.learner, settings, as_recorded(task, policy_record(at_its_parameters)))
        signature = Signature.of(trainer, inputs)
        if self.algorithm.source is not None:
            traced_iteration(self.algorithm.name, signature)
        lay_out(trainer, inputs, self.request, devices.lanes(), len(self.request.agents))

        # The variant, and its place in the folder.
        name = self._name_of_point(name, settings, swept, parameters)
        variant = new_variant(
            name=derived if name is None else name,
            settings=settings.record(),
            task=at_its_parameters,
            policy=trainer.policy_record(),
            requested=self._requested([*swept, *parameters]),
        )
        notices = (*task_notes(task, variant.settings), *self.algorithm.notices)
        variant = replace(variant, parent=self.origin.start(), notices=notices)
        placed = place_with_code(self.folder, Placed(variant, source), name is None)
        notes = (*placed.notes, *(passed_over(self.folder, placed.variant) if name is None else ()))
        plan = Plan(placed.variant, placed.source, self.algorithm, self.request, name is None, notes)
        return plan if variant.parent is None else self._with_starts(plan, signature)

    def _locate_task(self, values: Options, point: Options, is_named: bool) -> tuple[Options, Source | None]:
        """The settings that identify the task, and its code. Unless it is named, it is the origin's copy."""
        if self.origin.variant and not is_named:
            return {}, self.folder.source(self.origin.variant)
        chosen = _task_settings({"env": str(values.get("env", tasks.DEFAULT))} | _tables_of_the_task(values))
        identity, source = self.copies.task(chosen.env, chosen.env_args, chosen.env_params | point)
        return {"env_version": None, "float64": False, "host": False} | identity, source

    def _name_of_point(self, name: str | None, settings: Settings, swept: Options, parameters: Options) -> str | None:
        if isinstance(name, str):
            words = [describe(key, getattr(settings, key)) for key in swept]
            words += [describe(key, float(value)) for key, value in parameters.items()]
            return "-".join([name, *words])
        like = self.origin.like
        if name is None and like and like.identity == identity_of(settings.record()):
            return like.name  # and not another variant of the same settings
        return name

    def _requested(self, swept: list[str]) -> Options:
        requested = self.request.model_dump(mode="json", include={"eta", "first_seed", "seeds"})
        if self.origin.parent:
            requested["from"] = self.origin.parent.name
        if swept:
            requested["swept"] = swept
        return requested

    def _with_starts(self, plan: Plan, signature: Signature) -> Plan:
        networks = checkpoint.networks(agent_shapes(signature).state.learned)
        variant, remarks = lineage.with_starts(self.folder, plan.variant, self.request.agents, networks)
        return replace(plan, variant=variant, notes=(*plan.notes, *remarks))


def _task_settings(values: Options) -> TaskSettings:
    with explained():
        return TaskSettings(**{key: value for key, value in values.items() if key in TaskSettings.model_fields})


def _tables_of_the_task(values: Options) -> Options:
    return {key: values.get(key, {}) for key in ("env_args", "env_params")}


def _parameter(task: Task, key: str, settings: Options) -> str:
    """The name in rcai of a swept key that is no setting."""
    try:
        return task.canonical(key)
    except InputError:
        raise unknown("setting or parameter to sweep", key, [*settings, *task.parameters]) from None
