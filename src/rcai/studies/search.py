"""The stages of `frontier`: which agents each one trains, and the study file that says the same."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from rcai import hints
from rcai.analysis.likeness import is_controller
from rcai.analysis.likeness import task_of as task_key
from rcai.analysis.summary import TAIL, Cell, cells_of
from rcai.envs.task_settings import TaskSettings
from rcai.errors import InputError, unknown
from rcai.evaluation.robustness import plan_grids, task_of
from rcai.evaluation.rollouts import check_episodes
from rcai.inputs import explained
from rcai.solving.solve import ExactPlan, plan_exact
from rcai.store.batches import BatchStore
from rcai.store.episodes import Evaluation, Way, evaluation_path, evaluations_of
from rcai.store.folder import Folder
from rcai.studies.sections import Table
from rcai.tasks import DEFAULT, built_in
from rcai.training.copies import Copies
from rcai.training.plan import Plan, keywords, plan_all

OPTIONS = ("tail", "seeds", "algo", "episodic", "episodes")
SEEDS = 8
ALGORITHMS = ("rsac", "dsac", "cvar")
MAX_EPISODIC_HORIZON = 100
MIN_EPISODES = 2000
EPISODES_IN_TAIL = 100
_WAY = Way(eval_seed=0, deterministic=True)
_DECIDED_HERE = ("eta", "first_seed", "name", "like", "from_variant", "sweep")


class Phase(NamedTuple):
    options: Table
    plan: Plan


class _Size(BaseModel):
    tail: float = Field(gt=0, lt=1, strict=True)
    seeds: int = Field(ge=1, strict=True)
    episodes: int | None = Field(strict=True)
    algo: list[str] | str


def usual_episodes(tail: float) -> int:
    return max(MIN_EPISODES, math.ceil(EPISODES_IN_TAIL / tail))


class Search:
    """A checked request. Making one trains nothing and writes nothing."""

    def __init__(
        self,
        folder: Folder,
        tail: float = TAIL,
        seeds: int = SEEDS,
        algo: str | Iterable[str] = "rsac",
        episodic: bool | None = None,
        episodes: int | None = None,
        **options: Any,
    ) -> None:
        with explained():
            algo = _Size.model_validate({"tail": tail, "seeds": seeds, "episodes": episodes, "algo": algo}).algo
        algos = dict.fromkeys([algo] if isinstance(algo, str) else algo)
        for name in algos:
            if name not in ALGORITHMS and ":" not in name:
                raise unknown("algorithm for frontier", str(name), ALGORITHMS)
        given = {key: value for key, value in options.items() if value is not None}
        # What no built-in learner takes is for the user's own.
        self._for_own = {key: given.pop(key) for key in sorted(given.keys() - set(keywords()))}
        if not any(":" in name for name in algos):
            given |= self._for_own
        self.shared: Table = {"env": DEFAULT, "seeds": seeds} | given
        for key in self.shared.keys() & _DECIDED_HERE:
            raise InputError(f"frontier sets {key} itself. Leave it out, or use `rcai train`.")
        self.folder = folder
        self.tail = float(tail)
        self.seeds = range(seeds)
        self.fresh = range(seeds, 2 * seeds)
        self._copies = Copies()
        self._asked: Table = self.shared | {
            **self._for_own,
            "tail": None if tail == TAIL else self.tail,
            "algo": [name for name in algos if name != "rsac"] or None,
            "episodic": episodic,
            "episodes": episodes,
        }
        self.episodes = usual_episodes(tail) if episodes is None else episodes
        check_episodes(self.episodes, _WAY.eval_seed)

        usual = self._stage({"episodic": False}).plan
        task = task_of(usual.variant, usual.source)
        self.horizon = task.horizon
        if episodic is None:
            episodic = task.horizon <= MAX_EPISODIC_HORIZON and given.get("gamma", 1) == 1
        self.neutral = self._stage({"algo": "rsac", "episodic": episodic, "eta": [0.0]})
        self.others = [self._stage(self._options_of(name, episodic)) for name in algos if name != "rsac"]
        for key in sorted(self._for_own.keys() - {key for other in self.others for key in other.options}):
            raise unknown("setting", key, [key for other in self.others for key in other.plan.variant.settings])

        known = built_in(usual.variant.env)
        self.setting = {name: usual.variant.parameters[name] for name in (known.varied if known else ())}
        vary = {name: [value] for name, value in self.setting.items()}
        self.grid: Table = {"vary": vary, "episodes": self.episodes, **_WAY._asdict()}
        plan_grids({"": task}, {"": 7 * seeds}, None, vary, self.episodes)  # five η, and two of them twice

    def _stage(self, options: Table) -> Phase:
        (plan,) = plan_all(self.folder, self.shared | options, copies=self._copies)
        return Phase(options, plan)

    def _options_of(self, algo: str, episodic: bool) -> Table:
        model = self._copies.learner(algo).model
        options: Table = {"algo": algo}
        if "tail" in model.model_fields:
            options["tail"] = self.tail
        if "episodic" not in model.forced({}):  # `cvar` minimises the CVaR of the whole episode by its nature
            options["episodic"] = episodic
        return options | {key: value for key, value in self._for_own.items() if key in model.model_fields}

    def candidates(self, etas: Sequence[float]) -> list[Phase]:
        """RSAC at η = 0 and at `etas`, and the other learners. Those that have an η climb the same ladder."""
        others = [
            self._stage(other.options | {"eta": list(etas)}) if etas and other.plan.algorithm.model.takes_eta else other
            for other in self.others
        ]
        return [self._stage(self.neutral.options | {"eta": [0.0, *etas]}), *others]

    def confirming(self, best: Cell) -> list[Phase]:
        """η = 0 and `best` on fresh seeds; nothing if they are the same."""
        fresh = {"first_seed": self.fresh.start}
        for other in self.others:
            if other.plan.variant.name == best.variant.name:
                eta = {"eta": [best.eta]} if best.eta else {}
                return [self._stage(self.neutral.options | fresh), self._stage(other.options | fresh | eta)]
        return [self._stage(self.neutral.options | fresh | {"eta": [0.0, best.eta]})] if best.eta else []

    def exact(self, etas: Sequence[float]) -> tuple[list[tuple[Table, ExactPlan]], list[str]]:
        """The exact policies at each η and for the tail, as far as the task has them; and a note on any refusal."""
        variant = self.neutral.plan.variant
        known = built_in(variant.env)
        if known is None or not (known.model or known.stationary):
            return [], []
        # What is evaluated is the whole episode's cost, however the agents trained.
        task: Table = {"env": variant.env, "env_params": variant.settings["env_params"]}
        whole: Table = {"gamma": 1.0, "epsilon": 0.0} if known.model else {}
        notes = []

        def is_solvable(table: Table, what: str) -> bool:
            try:
                return task_key(plan_exact(self.folder, **task, **table).variant) == task_key(variant)
            except InputError as error:
                notes.append(f"There is no exact policy {what}. {error}")
                return False

        solvable = [eta for eta in (0.0, *etas) if is_solvable(whole | {"eta": eta}, f"at η = {eta:g}")]
        tables: list[Table] = [whole | {"eta": solvable}] if solvable else []
        if known.model and is_solvable({"tail": self.tail}, "for the CVaR"):
            tables.append({"tail": self.tail})
        return [(table, plan_exact(self.folder, **task, **table)) for table in tables], notes

    def controllers(self) -> tuple[list[str], list[str]]:
        """The names of the folder's controllers for this task; and a note on each that is for another form of it."""
        variant = self.neutral.plan.variant
        names, notes = [], []
        for other in self.folder.variants().values():
            if not is_controller(other) or other.env != variant.env:
                continue
            if task_key(other) == task_key(variant) and other.parameters == variant.parameters:
                names.append(other.name)
            else:
                notes.append(
                    f"The controller {other.name} is left out: it was added for other parameters or another version of "
                    f"{variant.env}. To see it here, `rcai add` it with this search's task and options."
                )
        return names, notes

    def command(self, changes: Table) -> str:
        """What repeats this search with these `changes` to its options."""
        options = {key: value for key, value in (self._asked | changes).items() if value is not None}
        if "hidden" in options:
            options["hidden"] = self.neutral.plan.variant.settings["hidden"]
        options = json.loads(_json(options | {"env": str(options["env"])}))
        typed = {"env", "preset", *OPTIONS, *hints.FRONTIER_SETTINGS, *TaskSettings.model_fields, *self._for_own}
        if options.keys() <= typed and not any(value is False for value in self._for_own.values()):
            return hints.command(self.folder.path, "frontier", *hints.option_words(options))
        arguments = ", ".join(f"{key}={value!r}" for key, value in options.items())
        return f"rcai.frontier({str(self.folder.path)!r}, {arguments})"

    def evaluation(self, name: str) -> Evaluation | None:
        """A variant's evaluation at the task's own parameters."""
        if (variant := self.folder.variants().get(name)) is None:
            return None
        path = evaluation_path(self.folder, variant, _WAY, self.setting)
        return next((each for each in evaluations_of(BatchStore(self.folder, variant)) if each.path == path), None)

    def is_evaluated(self, stages: Sequence[Phase]) -> bool:
        for _, plan in stages:
            evaluation = self.evaluation(plan.variant.name)
            if evaluation is None or not evaluation.own_episodes or evaluation.episodes < self.episodes:
                return False
            etas, seeds, _ = evaluation.load()
            if not set(plan.request.agents) <= set(zip(etas.tolist(), seeds.tolist(), strict=True)):
                return False
        return True

    def cells(self, stages: Sequence[Phase]) -> list[Cell]:
        """Those of the stages' variants and η, with η = 0 of the first stage first."""
        return [cell for _, plan in stages for cell in self.cells_at(plan.variant.name, plan.request.eta)]

    def cells_at(self, name: str, etas: Sequence[float]) -> list[Cell]:
        evaluation = self.evaluation(name)
        return [cell for cell in cells_of([evaluation] if evaluation else [], self.tail) if cell.eta in etas]

    def study(self, stages: Sequence[Phase], solves: Sequence[Table], remarks: Sequence[str]) -> str:
        hidden = {"hidden": self.neutral.plan.variant.settings["hidden"]} if "hidden" in self.shared else {}
        sections = [
            ("", self.shared | {"env": _absolute(self.shared["env"])} | hidden),
            *(("[[variant]]", stage.options | {"algo": _absolute(stage.options["algo"])}) for stage in stages),
            *(("[[solve]]", table) for table in solves),
            ("[robustness]", self.grid),
            ("[plot]", {"metric": "cvar", "tail": self.tail}),
            ("[report]", {"baseline": self.neutral.plan.variant.name, "tail": self.tail}),
        ]
        lines = [f"# {remark}" for remark in remarks]
        for title, table in sections:
            lines += ["", title] if title else []
            lines += [f"{key} = {_toml(value)}" for key, value in table.items() if value != {}]
        return "\n".join(lines) + "\n"


def _absolute(spec: str) -> str:
    """A study finds a user's file from its own folder, which is not known here."""
    where, colon, name = str(spec).rpartition(":")
    return f"{Path(where).expanduser().resolve()}{colon}{name}" if where.endswith(".py") else spec


def _toml(value: Any) -> str:
    """JSON's numbers, truth values and strings are also TOML's."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda array: array.tolist())
