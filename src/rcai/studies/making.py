"""The variants that a study makes, by [[variant]], [[solve]] and [[add]]."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rcai.errors import InputError
from rcai.limits import parse_limits, signals_in
from rcai.progress import OnProgress
from rcai.simulation.task_settings import TaskSettings
from rcai.solving.problem_file import solve_file
from rcai.solving.problems import read_problem
from rcai.solving.solve import ExactPlan, plan_exact, store_exact
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source
from rcai.studies.sections import Solve, StudyFile, Table
from rcai.tasks import DEFAULT, built_in
from rcai.training.account import Trained
from rcai.training.add import ControllerPlan, plan_controller, store_controller
from rcai.training.cluster import Slurm
from rcai.training.copies import Copies
from rcai.training.defaults import TABLES, overlay
from rcai.training.plan import Plan, plan_all
from rcai.training.train import carry_out

_OF_THE_TASK = ("env", *(name for name, declared in TaskSettings.declarations().items() if declared.help))
_OF_AN_ADD = ("controller", "name", *_OF_THE_TASK)
_SET_BY_LIKE = ("env", "algo", "preset")
_ORIGINS = ("like", "from_variant")
_FOR_A_FILE = ("horizon", "regularizer", "terminal", "evar", "start")
_OBJECTIVES = {"limit": ("limit",), "tail": ("tail",), "eta": ("eta", "gamma", "epsilon")}
"""What a solve inherits, by the first of these that it names, or else that the top does."""


class Wanted(NamedTuple):
    variant: Variant
    source: Source | None
    agents: Sequence[Agent]

    @classmethod
    def of(cls, plan: Plan) -> "Wanted":
        return cls(plan.variant, plan.source, plan.request.agents)


class Making:
    """Making one checks the sections, and writes nothing."""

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
        self._waiting: list[Table] = []
        self._solves: list[ExactPlan] = []
        self._files: list[Table] = []
        self._options: dict[str, Table] = {}
        with self.folder.remembering():
            for table in study.tables("variant", study.of_a_variant()) if "variant" in study else [{}]:
                self._plan_training(table)
            for section in study.sections(Solve):
                given = section.model_dump(exclude_none=True)
                (self._plan_file if "file" in given else self._plan_exact)(given)
        self.wanted += [Wanted(plan.variant, plan.source, [(0.0, 0)]) for plan in self._controllers]
        self._check_distinct()

    def _top_for(self, table: Table) -> Table:
        """What a section inherits. The keys of the top's tables belong to the top's task."""
        top = self.study.top
        left_out = set(_SET_BY_LIKE if "like" in table else ())
        if "env" in table and table["env"] != top.get("env", DEFAULT):
            left_out |= table.keys() & {*TABLES, "sweep"}
        return {key: value for key, value in top.items() if key not in left_out}

    def _training_plans(self, table: Table) -> list[Plan]:
        top = self._top_for(table)
        return plan_all(self.folder, _with_sweep_of(top, table), defaults=top, copies=self._copies)

    def _plan_training(self, table: Table) -> None:
        """One that starts from an earlier variant of this study is checked on that variant's options, and waits."""
        top = self._top_for(table)
        options = overlay(top, _with_sweep_of(top, table))
        origin = next((str(options[key]) for key in _ORIGINS if key in options), "")
        if any(each.variant.name == origin and self.to_do(each) for each in self.wanted):
            self._waiting.append(table)
            if not isinstance(name := options.get("name"), str):
                raise InputError(f"{self.study.path}: give a name to the variant that starts from '{origin}'.")
            inherited = {key: value for key, value in self._options[origin].items() if key not in ("eta", "seeds")}
            own = {key: value for key, value in options.items() if key not in _ORIGINS}
            is_same_task = "env" not in own or own["env"] == inherited.get("env", DEFAULT)
            options = overlay(inherited, own) if is_same_task else inherited | own
            plans = plan_all(self.folder, options | {"name": None}, copies=self._copies)
            if len(plans) == 1:
                plans = [replace(plans[0], variant=replace(plans[0].variant, name=name))]
        else:
            plans = self._training_plans(table)
            self._plans += plans
        self.wanted += map(Wanted.of, plans)
        self._options |= {plan.variant.name: options | {"sweep": None, "first_seed": None} for plan in plans}

    def _plan_exact(self, table: Table) -> None:
        """A solve takes the top's task, and its objective unless it names another kind."""
        for key in table.keys() & _FOR_A_FILE:
            raise InputError(f"{self.study.path}, [solve]: {key} is for a problem file. Name one with `file`.")
        top = self._top_for(table)
        objective = next((kind for given in (table, top) for kind in _OBJECTIVES if kind in given), "eta")
        inherited = {key: top[key] for key in ("env", "env_params", *_OBJECTIVES[objective]) if key in top}
        known = built_in(str((inherited | table).get("env", DEFAULT)))
        if top.get("episodic") and known and known.model:
            inherited.setdefault("gamma", 1.0)

        given = self.study.checked(Solve, overlay(inherited, table)).model_dump(exclude_none=True)
        tails = given.pop("tail", None)
        for tail in tails if isinstance(tails, list) else [tails]:
            solve = plan_exact(self.folder, tail=tail, **given)
            self._solves.append(solve)
            self.wanted.append(Wanted(solve.variant, None, [(eta, 0) for eta in solve.result.etas]))

    def _plan_file(self, given: Table) -> None:
        if given.keys() & {"env", "env_params"} or isinstance(given.get("tail"), list):
            raise InputError(f"{self.study.path}, [solve]: a problem file takes one tail, and no env or env_params.")
        terminal = given.get("terminal", [])
        overrides = {key: given[key] for key in given.keys() & {"eta", "gamma", "epsilon", "horizon", "regularizer"}}
        signals = signals_in(parse_limits(given.get("limit", ())))
        read_problem(Path(given["file"]), overrides, terminal if isinstance(terminal, list) else [terminal], signals)
        self._files.append(given)

    def _plan_controller(self, table: Table) -> ControllerPlan:
        if not isinstance(table.get("controller"), str):
            raise InputError(f'{self.study.path}, [add]: name the function, as in controller = "rule.py:act".')
        top = self.study.top if table.get("env", "") in ("", self.study.top.get("env")) else {}
        options = overlay({key: top[key] for key in _OF_THE_TASK if key in top}, table)
        env = str(options.get("env", DEFAULT))
        task = {key: value for key, value in options.items() if key not in ("controller", "env", "name")}
        return plan_controller(self.folder, options["controller"], env, options.get("name"), task)

    def _check_distinct(self) -> None:
        """A variant may come again only for other agents of the same settings."""
        seen: dict[str, tuple[str, set[Agent]]] = {}
        for variant, _, agents in self.wanted:
            identity, earlier = seen.setdefault(variant.name, (variant.identity, set()))
            if identity != variant.identity or earlier.intersection(agents):
                raise InputError(f"{self.study.path} has the variant '{variant.name}' twice. Give each its own name.")
            earlier.update(agents)

    def to_do(self, wanted: Wanted) -> int:
        return len(BatchStore(self.folder, wanted.variant).unfinished(wanted.agents))

    def carry_out(self, slurm: Slurm | None, progress: OnProgress) -> tuple[list[Trained], list[str], list[str]]:
        """What was trained, the names of all the variants, and notes."""
        folder = self.folder
        notes = [note for given in self._files for note in solve_file(dir=folder.path, **given).notes]
        notes += [note for plan in self._controllers for note in plan.notes]
        trained = carry_out(folder, self._plans, slurm, progress)
        for table in self._waiting:
            trained += carry_out(folder, self._training_plans(table), slurm, progress)
        names = [each.variant for each in trained]
        names += [store_exact(folder, plan, progress).variant for plan in self._solves]
        names += [store_controller(folder, plan) for plan in self._controllers]
        return trained, names, notes + [warning for each in trained for warning in each.warnings]


def _with_sweep_of(top: Table, table: Table) -> Table:
    """A variant's own sweep gains the top's axes, but for those that the variant sets."""
    axes, own = top.get("sweep"), table.get("sweep")
    if not (own and isinstance(axes, dict) and isinstance(own, dict)):
        return table
    return table | {"sweep": {key: values for key, values in axes.items() if key not in table} | own}
