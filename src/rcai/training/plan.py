"""Turn a request to train into plans, one for each variant. Planning checks everything, and writes nothing."""

import json
from dataclasses import dataclass, replace
from functools import cache, partial

from rcai import devices, tasks
from rcai.declared import Options
from rcai.errors import InputError, unknown
from rcai.evaluation.controllers import stored_controller
from rcai.evaluation.rollouts import try_controller
from rcai.inputs import distinct_etas
from rcai.learning.assembly import loop_for
from rcai.learning.settings import Settings
from rcai.notices import Notice
from rcai.simulation.notes import task_notes
from rcai.simulation.records import as_recorded, policy_record
from rcai.simulation.simulator import prepare
from rcai.simulation.task import Task
from rcai.simulation.task_settings import TaskSettings
from rcai.store.folder import Folder, Parent, Variant, identity_of
from rcai.store.sources import Source
from rcai.tasks import loading
from rcai.tasks.fingerprinting import fixed_part
from rcai.training import checkpoint, lineage, tensorboard
from rcai.training.algorithms import Algorithm, traced_iteration
from rcai.training.calibration import gain_from_soap
from rcai.training.defaults import describe, preset_of, recorded, resolve, usual_learner
from rcai.training.layout import lay_out
from rcai.training.placing import Placed, place_with_code
from rcai.training.program import Signature, agent_shapes, build
from rcai.training.request import TABLES, Choices, Request, built_in_settings, keywords, overlay, split_sweep
from rcai.training.slurm import Slurm
from rcai.training.variants import changed_parameters, checked_ranges, new_variant, passed_over

Found = tuple[Options, Source | None]

MAX_AGENTS = 200_000
_NOT_SETTINGS = {*Choices.model_fields, *Request.model_fields}
_OF_THE_PROGRAM = ("seed", "task_params", "iterations")
_TAKEN_NAMES = {*_NOT_SETTINGS, *Slurm.__dataclass_fields__, "dir", "slurm", "progress", *_OF_THE_PROGRAM}
"""No setting of a user's learner may have one of these."""


@dataclass(frozen=True)
class Plan:
    """A checked request for the agents of one variant."""

    variant: Variant
    source: Source | None
    """The task's code, if it is a user's."""
    algorithm: Algorithm
    request: Request
    name_is_derived: bool
    notes: tuple[Notice, ...] = ()


class Copies:
    """Users' tasks and learners as a long command first read them, so that an edit while it runs changes nothing."""

    def __init__(self) -> None:
        self._tasks: dict[tuple[str, str], dict[str, Found]] = {}
        self.learner = cache(Algorithm.named)

    def task(self, spec: str, env_args: Options, env_params: Options) -> Found:
        """What `tasks.locate` gave the first time. Only a parameter that the code can branch on needs another look."""
        found = self._tasks.setdefault((spec, json.dumps(env_args, sort_keys=True)), {})
        identity, source = next(iter(found.values()), None) or tasks.locate(spec, env_args, env_params)
        fixed = fixed_part(loading.load(identity | {"env_args": env_args}, source), env_params) if source else {}
        if (key := json.dumps(fixed, sort_keys=True)) not in found:
            found[key] = tasks.locate(spec, env_args, fixed) if found else (identity, source)
        return found[key]


def plan_all(folder: Folder, given: Options, copies: Copies | None = None) -> list[Plan]:
    """Plan each variant that the options of `train` ask for: one, or the points of a sweep.

    An option that is None takes its default. Calls that share their `copies` read a user's files once.
    """
    given = {key: value for key, value in given.items() if value is not None}
    planner = _Planner(folder, given, copies or Copies())
    plans: dict[str, Plan] = {}
    for point in planner.points:
        plan = planner.plan(point)
        plans.setdefault(plan.variant.identity, plan)
    return list(plans.values())


class _Planner:
    """What all the points of one request share.

    The `origin` is the variant that `--like` or `--from` names, and whose settings are `inherited`. A controller
    has only a task to hand on, so that counts as `given`.
    """

    def __init__(self, folder: Folder, given: Options, copies: Copies) -> None:
        self.folder = folder
        self.copies = copies
        self.choices = choices = Choices.picked_from(given)
        self.like = _trained(folder, choices.like)
        self.parent = _trained(folder, choices.from_variant, or_controller=True)
        self.origin = self.like or self.parent
        if self.like and (self.parent or choices.env or choices.algo or choices.preset):
            raise InputError("--like sets the algorithm, the task, the preset and the start. Leave those options out.")
        self.algorithm = self._algorithm(given)
        _check_keys(given, self.algorithm)

        common, self.points = split_sweep(given, choices.sweep)
        self.request = _request(given, len(self.points))
        self.given = {key: value for key, value in common.items() if key not in _NOT_SETTINGS - {"preset", "env"}}
        self.inherited: Options = {}
        self.notes: list[Notice] = []
        if self.origin:
            self._inherit(self.origin)

    def _algorithm(self, given: Options) -> Algorithm:
        """Find the learner. A user's learner is the origin's copy, unless its file is named again."""
        algo = self.choices.algo
        if self.origin is None or not self.origin.is_trained:
            env = {"env": self.origin.env} if self.origin else {}
            return self.copies.learner(usual_learner(env | given | self.choices.sweep) if algo is None else algo)
        algorithm = Algorithm.of(self.folder, self.origin) if algo is None else self.copies.learner(algo)
        is_same_preset = self.choices.preset in (None, preset_of(self.origin.settings))
        if algorithm.name != self.origin.config.algo or not is_same_preset:
            raise InputError("--from sets the algorithm and the preset. Leave those options out.")
        return algorithm

    def _inherit(self, origin: Variant) -> None:
        """Take the origin's settings. On the same task, a table that was given also gains the origin's other keys."""
        if not origin.is_trained:
            of_task = TaskSettings.picked_from(origin.settings).record()
            self.given = {"env": origin.env, "started_from": origin.identities[0]} | self.given
            self.given = overlay(of_task, self.given) if self.choices.env is None else self.given
            return
        self.inherited = recorded(origin.settings, self.algorithm.model).record()
        if self.parent:
            self.inherited["started_from"] = self.parent.identities[0]
        merged = overlay({key: self.inherited[key] for key in TABLES if key in self.given}, self.given)
        if self.given.get("env", origin.env).rpartition(":")[2] == origin.env.rpartition(":")[2]:
            self.given = merged
            return
        for key in TABLES:
            if self.given.get(key) and len(merged[key]) > len(self.given[key]):
                fact = f"This is another task than that of {origin.name}, so none of its {key} are inherited."
                self.notes.append(Notice("not-inherited", fact))

    def plan(self, point: Options) -> Plan:
        """Plan the variant at one point of the sweep, whose keys are settings or parameters of the task."""
        known = [*built_in_settings(), *self.algorithm.model.options()]
        swept = {key: value for key, value in point.items() if key in known}

        # Load the task.
        identity, source = self._locate_task(swept, point)
        given = self.given | swept | identity | self.algorithm.identity
        chosen = TaskSettings.picked_from(self.inherited | given)
        task = tasks.load_task(chosen.record(), source)
        parameters = {_parameter(task, key, known): value for key, value in point.items() if key not in swept}

        # Resolve the settings, with the task's parameters under their names in rcai.
        tables = {key: value for key, value in (self.inherited | given).items() if key in ("env", "algo", "randomize")}
        checked = Settings.picked_from(tables | {"env_params": chosen.env_params | parameters})
        given["env_params"] = changed = changed_parameters(task, checked.env_params)
        if checked.randomize:
            given["randomize"] = checked_ranges(task, checked.randomize)
        at_its_parameters = task.with_parameters(changed)
        if not self.like:
            given |= loop_for(self.algorithm.learner).settings_for(*prepare(task, changed))
        soap = partial(gain_from_soap, at_its_parameters)
        settings, derived = resolve(given, at_its_parameters.horizon, self.inherited, self.algorithm.model, soap)
        settings.check(self.request.eta)

        # Check that the program can be built, and fits in memory.
        trainer, inputs = build(self.algorithm.learner, settings, as_recorded(task, policy_record(at_its_parameters)))
        signature = Signature.of(trainer, inputs)
        if self.algorithm.source is not None:
            traced_iteration(self.algorithm.name, signature)
        lay_out(trainer, inputs, self.request, devices.lanes(), len(self.request.agents))

        # Make the variant, and find its place in the folder.
        name = self._given_name(settings, swept, parameters)
        variant = new_variant(
            name=derived if name is None else name,
            settings=settings.record(),
            task=at_its_parameters,
            policy=trainer.policy_record(),
            requested=self._requested([*swept, *parameters]),
        )
        notices = (*task_notes(task, variant.settings), *self.algorithm.notices)
        start = Parent(self.parent.name) if self.parent else self.like.parent if self.like else None
        variant = replace(variant, parent=start, notices=notices)
        placed = place_with_code(self.folder, Placed(variant, source), name is None)
        variant = placed.variant
        notes = [*self.notes, *(passed_over(self.folder, variant) if name is None else ())]
        if self.parent and not self.parent.is_trained:
            if trainer.has_custom_actor:
                raise InputError(f"Only rcai's own actor can start from a controller, and {settings.algo} has another.")
            try_controller(stored_controller(self.folder, self.parent, at_its_parameters))
        if start is not None:
            networks = checkpoint.networks(agent_shapes(signature).state.learned)
            variant, remarks = lineage.with_starts(self.folder, variant, self.request.agents, networks)
            notes += remarks
        return Plan(variant, placed.source, self.algorithm, self.request, name is None, tuple(notes))

    def _locate_task(self, swept: Options, point: Options) -> Found:
        """Return the settings that identify the task, and its code. Unless it is named, it is the origin's copy."""
        if self.origin and self.choices.env is None:
            return {}, self.folder.source(self.origin)
        chosen = TaskSettings.picked_from({"env": tasks.DEFAULT} | self.inherited | self.given | swept)
        identity, source = self.copies.task(chosen.env, chosen.env_args, chosen.env_params | point)
        return {"env_version": None, "float64": False, "host": False} | identity, source

    def _given_name(self, settings: Settings, swept: Options, parameters: Options) -> str | None:
        """Return the name that the user gave, or meant by `--like`. A sweep adds its point to a given name."""
        if self.choices.name is not None:
            words = [describe(key, getattr(settings, key)) for key in swept]
            words += [describe(key, float(value)) for key, value in parameters.items()]
            return "-".join([self.choices.name, *words])
        changes_nothing = not (self.given or swept or parameters)
        if self.like and (changes_nothing or self.like.identity == identity_of(settings.record())):
            return self.like.name  # and not another variant of the same settings
        return None

    def _requested(self, swept: list[str]) -> Options:
        """Return the request as variant.json records it."""
        requested = self.request.model_dump(mode="json", include={"eta", "first_seed", "seeds"})
        if self.parent:
            requested["from"] = self.parent.name
        if swept:
            requested["swept"] = swept
        return requested


def _trained(folder: Folder, name: str | None, or_controller: bool = False) -> Variant | None:
    if name is None:
        return None
    fitting = {
        each.name: each
        for each in folder.variants().values()
        if each.is_trained or (or_controller and each.config.algo == "controller")
    }
    if name not in fitting:
        if folder.get(name):
            folder.acting(name)  # refuses results from elsewhere
        raise unknown("trained variant or controller" if or_controller else "trained variant", name, fitting)
    return fitting[name]


def _check_keys(given: Options, algorithm: Algorithm) -> None:
    of_the_learner = algorithm.model.options()
    for key in sorted(of_the_learner.keys() & _TAKEN_NAMES):
        raise InputError(f"{algorithm.name} has a setting {key}, but rcai uses that name. Rename the setting.")
    known = keywords() | of_the_learner
    for key in sorted(given.keys() - known.keys()):
        raise unknown("setting", key, known)


def _request(given: Options, points: int) -> Request:
    request = Request.picked_from(given | {"eta": distinct_etas(given.get("eta", 0.0))})
    count = request.seeds * len(request.eta) * points
    if count > MAX_AGENTS:
        raise InputError(f"{count:,} agents are over the limit of {MAX_AGENTS:,} for one command. Ask for fewer.")
    if request.tensorboard:
        tensorboard.check_installed()
    return request


def _parameter(task: Task, key: str, settings: list[str]) -> str:
    """Return the name in rcai of a swept key that is no setting."""
    try:
        return task.canonical(key)
    except InputError:
        raise unknown("setting or parameter to sweep", key, [*settings, *task.parameters]) from None
