"""The variants that a study makes, by [[variant]], [[solve]] and [[add]]."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rcai.envs.task_settings import TaskSettings
from rcai.errors import InputError
from rcai.progress import OnProgress
from rcai.solving.problem_file import solve_file
from rcai.solving.problems import read_problem
from rcai.solving.solve import ExactPlan, plan_exact, store_exact
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source
from rcai.studies.sections import Solve, StudyFile, Table
from rcai.tasks import DEFAULT, built_in
from rcai.training.add import ControllerPlan, plan_controller, store_controller
from rcai.training.cluster import Slurm
from rcai.training.plan import Plan, keywords, plan_all
from rcai.training.train import Trained, carry_out

_OF_THE_TASK = ("env", *(name for name, declared in TaskSettings.declarations().items() if declared.help))
_ORIGINS = ("like", "from_variant")
_FOR_A_FILE = ("horizon", "regularizer", "terminal")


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
        self.study, self.folder = study, folder
        self.wanted: list[Wanted] = []
        self._plans: list[Plan] = []
        self._waiting: list[Table] = []
        self._solves: list[ExactPlan] = []
        self._files: list[Table] = []
        self._controllers: list[ControllerPlan] = []
        self._options: dict[str, Table] = {}

        for table in study.tables("variant", keywords()) if "variant" in study else [{}]:
            self._plan_training(study.top | table)
        for section in study.sections(Solve):
            given = section.model_dump(exclude_none=True)
            (self._plan_file if "file" in given else self._plan_exact)(given)
        for table in study.tables("add", ["controller", "name", *_OF_THE_TASK]):
            self._plan_controller(table)
        self._check_distinct()

    def _plan_training(self, options: Table) -> None:
        """One that starts from an earlier variant of this study is checked on that variant's options, and waits."""
        origin = next((str(options[key]) for key in _ORIGINS if key in options), "")
        if any(each.variant.name == origin and self.to_do(each) for each in self.wanted):
            self._waiting.append(options)
            if not isinstance(name := options.get("name"), str):
                raise InputError(f"{self.study.path}: give a name to the variant that starts from '{origin}'.")
            inherited = {key: value for key, value in self._options[origin].items() if key not in ("eta", "seeds")}
            options = inherited | {key: value for key, value in options.items() if key not in _ORIGINS}
            plans = plan_all(self.folder, options | {"name": None})
            if len(plans) == 1:
                plans = [replace(plans[0], variant=replace(plans[0].variant, name=name))]
        else:
            self._plans += (plans := plan_all(self.folder, options))
        self.wanted += map(Wanted.of, plans)
        self._options |= {plan.variant.name: options | {"sweep": None, "first_seed": None} for plan in plans}

    def _plan_exact(self, given: Table) -> None:
        """A solve takes the top's task, and its objective unless it names another kind."""
        for key in given.keys() & _FOR_A_FILE:
            raise InputError(f"{self.study.path}, [solve]: {key} is for a problem file. Name one with `file`.")
        top = self.study.top
        is_tail = "tail" in given or ("tail" in top and "eta" not in given)
        inherited = ("env", "env_params", *(("tail",) if is_tail else ("eta", "gamma", "epsilon")))
        given = {key: top[key] for key in inherited if key in top} | given
        known = built_in(str(given.get("env", DEFAULT)))
        if top.get("episodic") and known and known.model:
            given.setdefault("gamma", 1.0)
        given = self.study.checked(Solve, given).model_dump(exclude_none=True)
        tails = given.pop("tail", None)
        for tail in tails if isinstance(tails, list) else [tails]:
            self._solves.append(plan := plan_exact(self.folder, tail=tail, **given))
            self.wanted.append(Wanted(plan.variant, None, [(eta, 0) for eta in plan.result.etas]))

    def _plan_file(self, given: Table) -> None:
        if given.keys() & {"env", "env_params"} or isinstance(given.get("tail"), list):
            raise InputError(f"{self.study.path}, [solve]: a problem file takes one tail, and no env or env_params.")
        terminal = given.get("terminal", [])
        overrides = {key: value for key, value in given.items() if key not in ("file", "terminal", "tail", "name")}
        read_problem(Path(given["file"]), overrides, terminal if isinstance(terminal, list) else [terminal])
        self._files.append(given)

    def _plan_controller(self, table: Table) -> None:
        if not isinstance(table.get("controller"), str):
            raise InputError(f'{self.study.path}, [add]: name the function, as in controller = "rule.py:act".')
        top = self.study.top if table.get("env", "") in ("", self.study.top.get("env")) else {}
        given = {key: top[key] for key in _OF_THE_TASK if key in top} | table
        controller, env, name = given.pop("controller"), str(given.pop("env", DEFAULT)), given.pop("name", None)
        self._controllers.append(plan := plan_controller(self.folder, controller, env, name, given))
        self.wanted.append(Wanted(plan.variant, plan.source, [(0.0, 0)]))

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
        for options in self._waiting:
            trained += carry_out(folder, plan_all(folder, options), slurm, progress)
        names = [each.variant for each in trained]
        names += [store_exact(folder, plan, progress).variant for plan in self._solves]
        names += [store_controller(folder, plan) for plan in self._controllers]
        return trained, names, notes + [warning for each in trained for warning in each.warnings]
