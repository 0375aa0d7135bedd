"""The variants that a study makes, by [[variant]], [[solve]] and [[add]]."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rcai.declared import Options
from rcai.errors import InputError
from rcai.inputs import listed
from rcai.limits import parse_limits, signals_in
from rcai.notices import Notice
from rcai.progress import OnProgress
from rcai.simulation.task_settings import TaskSettings
from rcai.solving.problem_file import read_problem, solve_file
from rcai.solving.solve import ExactPlan, plan_exact, solve, store_exact
from rcai.stats.formatting import PLAIN, Words
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source
from rcai.studies.sections import StudyFile, keys_of
from rcai.tasks import DEFAULT, built_in
from rcai.training.add import ControllerPlan, plan_controller, store_controller
from rcai.training.plan import Copies, Plan, plan_all
from rcai.training.request import TABLES, overlay
from rcai.training.slurm import Slurm
from rcai.training.train import Trained, carry_out

_OF_THE_TASK = ("env", *TaskSettings.options())
_OF_AN_ADD = ("controller", "name", *_OF_THE_TASK)
_SET_BY_LIKE = ("env", "algo", "preset")
_ORIGINS = ("like", "from_variant")
_OBJECTIVES = {"limit": ("limit",), "tail": ("tail",), "eta": ("eta", "gamma", "epsilon")}
"""What a solve inherits, by the first of these that it names, or else that the top does."""


class Wanted(NamedTuple):
    """A variant that a study makes, with its task's code and the agents that the study asks for."""

    variant: Variant
    source: Source | None
    agents: Sequence[Agent]

    @classmethod
    def of(cls, plan: Plan) -> "Wanted":
        return cls(plan.variant, plan.source, plan.request.agents)

    def unfinished(self, folder: Folder) -> int:
        """Count the agents that the folder still lacks."""
        return len(BatchStore(folder, self.variant).unfinished(self.agents))


class Making:
    """The checked sections that make variants. Nothing is written before `carry_out`."""

    def __init__(self, study: StudyFile, folder: Folder) -> None:
        self.study = study
        self.folder = folder
        self._copies = Copies()
        self._controllers = [self._plan_controller(table) for table in study.tables("add", _OF_AN_ADD)]
        self.plan()

    def plan(self) -> None:
        """Find each variant's place in the folder as it is now. Users' code stays as it was first read."""
        study = self.study
        self.wanted: list[Wanted] = []
        self._plans: list[Plan] = []
        self._waiting: list[Options] = []
        self._solves: list[ExactPlan] = []
        self._files: list[Options] = []
        self._options: dict[str, Options] = {}
        for table in study.tables("variant", study.keys_of_a_variant()) if "variant" in study else [{}]:
            self._plan_training(table)
        for table in study.tables("solve", [*keys_of(solve), *keys_of(solve_file)]):
            (self._plan_file if "file" in table else self._plan_exact)(table)
        self.wanted += [Wanted(plan.variant, plan.source, [(0.0, 0)]) for plan in self._controllers]
        self._check_distinct()

    def _top_for(self, table: Options) -> Options:
        """Return what a section inherits. The keys of the top's tables belong to the top's task."""
        top = self.study.top
        left_out = set(_SET_BY_LIKE if "like" in table else ())
        if "env" in table and table["env"] != top.get("env", DEFAULT):
            left_out |= table.keys() & {*TABLES, "sweep"}
        return {key: value for key, value in top.items() if key not in left_out}

    def _plan_training(self, table: Options) -> None:
        top = self._top_for(table)
        options = overlay(top, _with_sweep_of(top, table))
        origin = next((str(options[key]) for key in _ORIGINS if key in options), "")
        if any(each.variant.name == origin and each.unfinished(self.folder) for each in self.wanted):
            self._waiting.append(options)
            options, plans = self._stand_in(origin, options)
        else:
            plans = plan_all(self.folder, options, self._copies)
            self._plans += plans
        self.wanted += map(Wanted.of, plans)
        self._options |= {plan.variant.name: options | {"sweep": None, "first_seed": None} for plan in plans}

    def _stand_in(self, origin: str, options: Options) -> tuple[Options, list[Plan]]:
        """Check a variant whose `origin` is still to be trained, by laying its options over the origin's."""
        if not isinstance(name := options.get("name"), str):
            raise InputError(f"{self.study.path}: give a name to the variant that starts from '{origin}'.")
        inherited = {key: value for key, value in self._options[origin].items() if key not in ("eta", "seeds")}
        changed = {key: value for key, value in options.items() if key not in _ORIGINS}
        is_same_task = "env" not in changed or changed["env"] == inherited.get("env", DEFAULT)
        options = overlay(inherited, changed) if is_same_task else inherited | changed
        plans = plan_all(self.folder, options | {"name": None}, self._copies)
        if len(plans) == 1:
            plans = [replace(plans[0], variant=replace(plans[0].variant, name=name))]
        return options, plans

    def _plan_exact(self, table: Options) -> None:
        """A solve takes the top's task, and its objective unless it names another kind."""
        for key in sorted(table.keys() - keys_of(solve)):
            raise InputError(f"{self.study.path}, [solve]: {key} is for a problem file. Name one with `file`.")
        top = self._top_for(table)
        objective = next((kind for given in (table, top) for kind in _OBJECTIVES if kind in given), "eta")
        inherited = {key: top[key] for key in ("env", "env_params", *_OBJECTIVES[objective]) if key in top}
        known = built_in(str((inherited | table).get("env", DEFAULT)))
        if top.get("episodic") and known and known.model:
            inherited.setdefault("gamma", 1.0)

        for tail in listed(table.get("tail", inherited.get("tail"))) or [None]:
            given = self.study.checked(solve, overlay(inherited, table) | {"tail": tail})
            plan = plan_exact(self.folder, **given)
            self._solves.append(plan)
            self.wanted.append(Wanted(plan.variant, None, [(eta, 0) for eta in plan.result.etas]))

    def _plan_file(self, table: Options) -> None:
        for key in sorted(table.keys() - keys_of(solve_file)):
            raise InputError(f"{self.study.path}, [solve]: {key} is for a built-in task, and not for a problem file.")
        given = self.study.checked(solve_file, table)
        overrides = {key: given[key] for key in table.keys() & {"eta", "gamma", "epsilon", "horizon", "regularizer"}}
        signals = signals_in(parse_limits(given["limit"]))
        read_problem(Path(given["file"]), overrides, listed(given["terminal"]), signals)
        self._files.append(given)

    def _plan_controller(self, table: Options) -> ControllerPlan:
        if not isinstance(table.get("controller"), str):
            raise InputError(f'{self.study.path}, [add]: name what to add, as in controller = "rule.py:act".')
        top = self.study.top if table.get("env", "") in ("", self.study.top.get("env")) else {}
        options = overlay({key: top[key] for key in _OF_THE_TASK if key in top}, table)
        return plan_controller(self.folder, **options | {"env": str(options.get("env", DEFAULT))})

    def _check_distinct(self) -> None:
        """A variant may come again only for other agents of the same settings."""
        seen: dict[str, tuple[str, set[Agent]]] = {}
        for variant, _, agents in self.wanted:
            identity, earlier = seen.setdefault(variant.name, (variant.identity, set()))
            if identity != variant.identity or earlier.intersection(agents):
                raise InputError(f"{self.study.path} has the variant '{variant.name}' twice. Give each its own name.")
            earlier.update(agents)

    def carry_out(
        self, slurm: Slurm | None, progress: OnProgress, words: Words = PLAIN
    ) -> tuple[list[Trained], list[str], list[Notice]]:
        """Make the variants. Return what was trained, the names of all the variants, and notices in these `words`."""
        folder = self.folder
        notes = [note for given in self._files for note in solve_file(dir=folder.path, **given).notes]
        trained = carry_out(folder, self._plans, slurm, progress, words)
        notes += [note for plan in self._controllers for note in plan.notices]
        for options in self._waiting:
            trained += carry_out(folder, plan_all(folder, options, self._copies), slurm, progress, words)
        names = [each.variant for each in trained]
        names += [store_exact(folder, plan, progress).variant for plan in self._solves]
        names += [store_controller(folder, plan) for plan in self._controllers]
        return trained, names, notes + [warning for each in trained for warning in each.warnings]


def _with_sweep_of(top: Options, table: Options) -> Options:
    """A variant's own sweep gains the top's axes, but for those that the variant sets."""
    axes = top.get("sweep")
    added = table.get("sweep")
    if not (added and isinstance(axes, dict) and isinstance(added, dict)):
        return table
    return table | {"sweep": {key: values for key, values in axes.items() if key not in table} | added}
