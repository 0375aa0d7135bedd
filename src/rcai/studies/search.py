"""A request to `frontier`: its learners, the stages that train them, and the study file that says the same."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from pydantic import Field
from pydantic_core import to_jsonable_python

from rcai import devices, hints
from rcai.declared import Options
from rcai.errors import InputError, unknown
from rcai.evaluation.held_out import evaluation_task, task_of
from rcai.evaluation.robustness import plan_grids
from rcai.evaluation.rollouts import check_episodes, passes_of
from rcai.inputs import Checked, explained, listed
from rcai.learning import LEARNERS
from rcai.learning.learners.pathwise import PathwiseTrainer
from rcai.notices import Notice
from rcai.progress import counted
from rcai.simulation.task import Task
from rcai.solving.solve import ExactPlan, plan_exact
from rcai.stats.formatting import Words
from rcai.stats.metrics import TAIL, Measures
from rcai.stats.summary import FEW_SCENARIOS, Cell, cells_of, fewest_for
from rcai.stats.variants import task_of as task_key
from rcai.store.batches import BatchStore
from rcai.store.episodes import Evaluation, EvaluationProtocol, evaluation_path, evaluations_of
from rcai.store.folder import Folder
from rcai.studies import SET_BY_FRONTIER
from rcai.studies.race import MOST_MOVES, RUNGS, SearchLearner
from rcai.tasks import DEFAULT, built_in
from rcai.training.defaults import is_episodic
from rcai.training.plan import Copies, Plan, plan_all
from rcai.training.request import keywords
from rcai.training.worker import trainer_of

SEEDS = 8
BASELINE = "rsac"
USUAL_LEARNERS = ("cvar", "pathwise", "ppo")
"""Those that are tried beside the baseline's, unless the user names others."""
METRICS = ("cvar", "evar", "var", "chance")
MIN_EPISODES = 2000
EPISODES_IN_TAIL = 100
BLIND = 0.5
"""A search leaves `pathwise` out if its gradient misses this share of the changes in the cost."""
_PROTOCOL = EvaluationProtocol(eval_seed=0, deterministic=True)


class Stage(NamedTuple):
    """One call of `train` within a search: the options that set it apart, and its plan."""

    options: Options
    plan: Plan


class Question(Checked):
    """The options that `frontier` has beside those of `train`. Its docstring says what each means."""

    tail: float = Field(TAIL, gt=0, lt=1)
    seeds: int = Field(SEEDS, ge=1)
    algo: list[str] | str | None = None
    episodic: bool | None = None
    episodes: int | None = None
    metric: str = METRICS[0]
    threshold: float | None = None
    test_args: dict[str, Any] = Field({})
    rewards: bool = False
    unit: str = ""


def usual_episodes(tail: float) -> int:
    """How many episodes an agent plays by default, so that enough of them lie in the tail."""
    return max(MIN_EPISODES, math.ceil(EPISODES_IN_TAIL / tail))


class Search:
    """A checked request, with the options of `frontier`. Making one trains nothing and writes nothing."""

    def __init__(self, folder: Folder, **options: Any) -> None:
        given = {key: value for key, value in options.items() if value is not None}
        with explained():
            self.asked = asked = Question(**{key: given.pop(key) for key in Question.model_fields if key in given})
        if asked.metric not in METRICS:
            raise unknown("metric for frontier", asked.metric, METRICS)
        if "limit" in given:
            raise InputError("frontier takes no limit. Use `rcai train --limit`, and then `rcai certify`.")
        for key in given.keys() & SET_BY_FRONTIER:
            raise InputError(f"frontier sets {key} itself. Leave it out, or use `rcai train`.")
        self.folder = folder
        self.measures = Measures(
            (asked.metric,), asked.tail, threshold=asked.threshold, words=Words(asked.rewards, asked.unit)
        )
        self.fresh = range(asked.seeds, 2 * asked.seeds)
        self.notes: list[Notice] = []
        self._copies = Copies()
        # What no built-in learner takes is for a user's learner.
        self._for_user_learners = {key: given.pop(key) for key in sorted(given.keys() - keywords().keys())}
        self.shared: Options = {"env": DEFAULT, "seeds": asked.seeds} | given

        usual = self._stage({"algo": BASELINE, "episodic": False}).plan
        self.task = task_of(usual.variant, usual.source)
        episodic = asked.episodic
        if episodic is None:
            episodic = is_episodic(self.task.horizon, given)
        self.neutral = self._stage({"algo": BASELINE, "episodic": episodic})
        self.learners = {SearchLearner(BASELINE, tries_etas=True): self.neutral}
        self._add_learners(episodic)

        known = built_in(usual.variant.env)
        self.setting = {name: usual.variant.parameters[name] for name in (known.varied if known else ())}
        self.grid = self._grid(self.task)
        """The options of `robustness` with which the settings are compared."""
        tested = self._test_task() if asked.test_args else self.task
        self.test_grid = self._grid(tested) | {"env_args": asked.test_args} if asked.test_args else self.grid
        """Those with which the winner is confirmed."""
        self.too_little_data = self._too_little_data(tested)

    def _stage(self, options: Options) -> Stage:
        (plan,) = plan_all(self.folder, self.shared | options, copies=self._copies)
        return Stage(options, plan)

    def _add_learners(self, episodic: bool) -> None:
        algo = self.asked.algo
        for name in dict.fromkeys(USUAL_LEARNERS if algo is None else listed(algo)):
            if name == BASELINE:
                continue
            if name not in LEARNERS and ":" not in name:
                raise unknown("algorithm for frontier", name, LEARNERS)
            try:
                options, tries_etas = self._options_of(name, episodic)
                stage = self._stage(options)
                if algo is None and name == "ppo" and self.task.info.names_scenario and "steps" not in self.shared:
                    # In the second half of its usual run, PPO only learns the scenarios by heart.
                    stage = self._stage(options | {"steps": stage.plan.variant.config.steps // 2})
                if algo is None and name == "pathwise":
                    _check_gradient(stage.plan)
                self.learners[SearchLearner(name, tries_etas, is_optional=algo is None)] = stage
            except InputError as error:
                if algo is not None:
                    raise
                self.notes.append(Notice("learner-skipped", f"The learner {name} is skipped. {error}"))
        taken = {key for stage in self.learners.values() for key in stage.options}
        for key in sorted(self._for_user_learners.keys() - taken):
            own = [option for each in self.learners for option in self._copies.learner(each.name).model.options()]
            raise unknown("setting", key, dict.fromkeys([*keywords(), *own, *Question.model_fields]))

    def _options_of(self, algo: str, episodic: bool) -> tuple[Options, bool]:
        """A learner's options, and whether it tries several η.

        A built-in learner minimises the CVaR if it can. The exception is a search by EVaR, which is an entropic risk.
        """
        model = self._copies.learner(algo).model
        has_tail = "tail" in model.model_fields
        tries_etas = model.takes_eta and (":" in algo or not has_tail or self.asked.metric == "evar")
        options: Options = {"algo": algo}
        if has_tail and (":" in algo or not tries_etas):
            options["tail"] = self.asked.tail
        if "episodic" not in model.forced({}):  # `cvar` minimises the CVaR of the whole episode by its nature
            options["episodic"] = episodic
        options |= {key: value for key, value in self._for_user_learners.items() if key in model.model_fields}
        return options, tries_etas

    def _test_task(self) -> Task:
        env_args = self.shared.get("env_args", {}) | self.asked.test_args
        try:
            plan = self._stage(self.neutral.options | {"env_args": env_args}).plan
        except InputError as error:
            raise InputError(f"Cannot build the task with --test-arg. {error}") from error
        return task_of(plan.variant, plan.source)

    def _too_little_data(self, tested: Task) -> Notice | None:
        """Tell if the task that is to confirm the winner has too few scenarios for any verdict."""
        passes, metric = passes_of(tested), self.asked.metric
        needed = max(FEW_SCENARIOS, fewest_for(metric, self.asked.tail))
        if passes is None or len(passes.names) >= needed:
            return None
        fact = (
            f"The {'test' if self.asked.test_args else 'task'} has {counted(len(passes.names), 'scenario')}, and a "
            f"verdict on the {self.measures.name_of(metric)} needs {needed}. "
            "So this search will end after its first round."
        )
        return Notice(
            "too-little-data", fact, f"Give more scenarios{', or a larger --tail' * (needed > FEW_SCENARIOS)}."
        )

    def _grid(self, task: Task) -> Options:
        """The checked options of `robustness` for the task at its own parameters."""
        episodes = self.asked.episodes
        if episodes is None:
            episodes = math.ceil(usual_episodes(self.asked.tail) / (4 if task.is_gym else 1))
            if passes := passes_of(task):
                episodes = passes.whole(episodes)
        check_episodes(episodes, _PROTOCOL.eval_seed)
        vary = {name: [value] for name, value in self.setting.items()}
        most = 1 + len(RUNGS) + MOST_MOVES + 2  # values of η, and two of them twice
        plan_grids({"": task}, {"": most * self.asked.seeds}, None, vary, episodes)
        return {"vary": vary, "episodes": episodes, "eval_seed": _PROTOCOL.eval_seed, "deterministic": True}

    def stage(self, learner: SearchLearner, etas: Sequence[float], seeds: range) -> Stage:
        """The stage that trains a learner at these η and seeds."""
        options = self.learners[learner].options | ({"eta": list(etas)} if learner.tries_etas else {})
        options |= {"first_seed": seeds.start, "seeds": len(seeds)}
        stage = self._stage(options)
        if stage.plan.variant.name != self.name_of(learner):  # the folder has these settings under two rules
            return self._stage(options | {"name": self.name_of(learner)})
        return stage

    def name_of(self, learner: SearchLearner) -> str:
        """The name of a learner's variant."""
        return self.learners[learner].plan.variant.name

    def exact(self, etas: Sequence[float]) -> tuple[list[tuple[Options, ExactPlan]], list[Notice]]:
        """The exact policies at each η and for the tail, as far as the task has them; and a note on any refusal."""
        variant = self.neutral.plan.variant
        known = built_in(variant.env)
        if known is None or not (known.model or known.stationary):
            return [], []
        # What is evaluated is the whole episode's cost, however the agents trained.
        task: Options = {"env": variant.env, "env_params": variant.config.env_params}
        whole: Options = {"gamma": 1.0, "epsilon": 0.0} if known.model else {}
        notes = []

        def is_solvable(table: Options, what: str) -> bool:
            try:
                return task_key(plan_exact(self.folder, **task, **table).variant) == task_key(variant)
            except InputError as error:
                notes.append(Notice("no-exact-policy", f"There is no exact policy {what}. {error}"))
                return False

        solvable = [eta for eta in (0.0, *etas) if is_solvable(whole | {"eta": eta}, f"at η = {eta:g}")]
        tables: list[Options] = [whole | {"eta": solvable}] if solvable else []
        if known.model and is_solvable({"tail": self.asked.tail}, "for the CVaR"):
            tables.append({"tail": self.asked.tail})
        return [(table, plan_exact(self.folder, **task, **table)) for table in tables], notes

    def controllers(self) -> tuple[list[str], list[Notice]]:
        """The names of the folder's controllers for this task; and a note on each that is for another form of it."""
        variant = self.neutral.plan.variant
        names, notes = [], []
        for other in self.folder.variants().values():
            if other.config.algo != "controller" or other.env != variant.env:
                continue
            if task_key(other) == task_key(variant) and other.parameters == variant.parameters:
                names.append(other.name)
            else:
                fact = (
                    f"The controller {other.name} is left out: it was added for other parameters or another version of "
                    f"{variant.env}."
                )
                cure = "To see it here, `rcai add` it with this search's task and options."
                notes.append(Notice("controller-left-out", fact, cure))
        return names, notes

    def command(self, changes: Options) -> str:
        """The command that repeats this search, with these `changes` to its options."""
        # A truth value of a user's learner has no flag of its own, so it is spelled out.
        spelled = {key: _toml(value) for key, value in self._for_user_learners.items() if isinstance(value, bool)}
        options = self.shared | self._for_user_learners | spelled | self.asked.model_dump(exclude_defaults=True)
        return hints.command(self.folder.path, "frontier", **_plain(options | changes))

    def evaluation(self, name: str, is_held_out: bool = False) -> Evaluation | None:
        """A variant's evaluation at the task's own parameters, and with its own arguments or else the `test_args`."""
        if (variant := self.folder.get(name)) is None:
            return None
        protocol = _PROTOCOL
        if is_held_out and self.asked.test_args:
            protocol = evaluation_task(self.folder, variant, self.asked.test_args).protocol(*_PROTOCOL[:2])
        path = evaluation_path(self.folder, variant, protocol, self.setting)
        return next((each for each in evaluations_of(BatchStore(self.folder, variant)) if each.path == path), None)

    def is_evaluated(self, stages: Sequence[Stage]) -> bool:
        """Whether the folder already has all the episodes of these stages' agents."""
        for _, plan in stages:
            evaluation = self.evaluation(plan.variant.name)
            if evaluation is None or not evaluation.is_repeatable or evaluation.episodes < self.grid["episodes"]:
                return False
            etas, seeds, _ = evaluation.load()
            if not set(plan.request.agents) <= set(zip(etas.tolist(), seeds.tolist(), strict=True)):
                return False
        return True

    def cells(self, name: str, is_held_out: bool = False, to_choose: bool = False) -> dict[float, Cell]:
        """A variant's cells, by η. Those `to_choose` by rest on the scenarios that training held back, if it did."""
        if (evaluation := self.evaluation(name, is_held_out)) is None:
            return {}
        return {cell.eta: cell for cell in cells_of([evaluation], self.measures, to_choose)}

    @property
    def figures(self) -> Options:
        """The options that `plot` and `report` share."""
        given = self.asked.model_dump(include={"threshold", "rewards", "unit"}, exclude_defaults=True)
        return {"tail": self.asked.tail} | given

    def study(self, stages: Sequence[Stage], etas: Sequence[float], remarks: Sequence[str] = ()) -> str:
        """The text of a study file that does the same work, with the `remarks` as comments."""
        metric = self.asked.metric
        sections = [
            ("", self.shared | {"env": _absolute(self.shared["env"])}),
            *(("[[variant]]", stage.options | {"algo": _absolute(stage.options["algo"])}) for stage in stages),
            *(("[[solve]]", table) for table, _ in self.exact(etas)[0]),
            ("[[robustness]]", self.grid),
            *([("[[robustness]]", self.test_grid)] if self.asked.test_args else []),
            ("[plot]", self.figures | {"metric": metric}),
            ("[report]", self.figures | {"baseline": self.neutral.plan.variant.name, "metric": ["mean", metric]}),
        ]
        lines = [f"# {remark}" for remark in (*self.notes, *remarks)]
        for title, table in sections:
            lines += ["", title] if title else []
            lines += [f"{key} = {_toml(value)}" for key, value in _plain(table).items() if value != {}]
        return "\n".join(lines) + "\n"


def _check_gradient(plan: Plan) -> None:
    trainer, inputs = trainer_of(plan.variant, plan.source, plan.algorithm)
    options = devices.compiler_options(devices.lanes()[0])
    compare = jax.jit(cast(PathwiseTrainer, trainer.given(*inputs)).first_comparison, compiler_options=options)
    moved, unseen = map(float, devices.interruptibly(compare))
    if unseen > BLIND * moved:
        raise InputError(f"Its gradient misses {unseen / moved:.0%} of what a small change of the actions does.")


def _absolute(spec: str) -> str:
    """A study finds a user's file from its own folder, which is not known here."""
    where, colon, name = str(spec).rpartition(":")
    return f"{Path(where).expanduser().resolve()}{colon}{name}" if where.endswith(".py") else spec


def _plain(options: Options) -> Options:
    """The options with Python's own numbers and lists, in place of NumPy's."""
    return dict(to_jsonable_python(options, fallback=lambda value: np.asarray(value).tolist()))


def _toml(value: Any) -> str:
    """JSON's numbers, truth values and strings are also TOML's."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + " }"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)
