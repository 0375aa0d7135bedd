"""A Gym task as a `Task`. It has parameters and spaces, but no JAX reset or step: its workers play its episodes."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np

from rcai.errors import InputError, RunError, unknown
from rcai.notices import Notice
from rcai.simulation.info import Survey, TaskInfo
from rcai.simulation.observations import Declared
from rcai.simulation.parameters import Slot
from rcai.simulation.protocol import COST_NAMES, Environment, Reading
from rcai.simulation.simulator import RENAMED, Simulator, TracedParameters
from rcai.simulation.spaces import Actions, Discrete
from rcai.simulation.task import HORIZON, Ranges, Task
from rcai.store.sources import File
from rcai.tasks.gym.builder import Outline
from rcai.tasks.gym.episode import Conditions, TaskFailure
from rcai.tasks.gym.notices import ignores_seed, notes_on
from rcai.tasks.gym.parameters import Change, Changes, Path, path_of
from rcai.tasks.gym.pool import Pool
from rcai.tasks.gym.trials import Findings
from rcai.tasks.gym.wrappers import LIBRARIES
from rcai.usercode.finding import packaged_data
from rcai.usercode.running import Code

_SEARCHED_STEPS = 20_000
"""So many random steps look for a rare signal that is to be limited."""


class Workers(Environment):
    """A Gym task's worker processes, and what they have told of it.

    Attributes:
        ask: Returns the answer to a request about the task, such as its outline. Each is asked only once.
        outline: What the task shows at its default parameters.
        reported: The signals that any of its episodes has reported so far.
        code: What defines or registers it. Its `seen` has the files that the workers used for those requests.
    """

    states_length = False

    def __init__(self, code: Code, env_args: Mapping[str, Any]) -> None:
        self.code = code
        self._found: dict[str, float] = {}
        self.pool = Pool(code, env_args)
        self.ask = cache(self._ask)
        self.reported: set[str] = set()
        self.outline: Outline = self.ask("outline", ())
        self.own_length = self.outline.length
        self.inner_limit = self.outline.inner_limit

    def _ask(self, *request: object) -> Any:
        with self.pool.lent() as worker:
            try:
                return worker.ask(*request)
            finally:
                if not worker.is_busy:  # rcai keeps the files that the code is seen to use
                    self.code.seen.update(worker.ask("used"))

    def play(self, *request: object, reply: Callable[..., Any] | None = None) -> Any:
        """The answer to a request that trains or evaluates. By then a fault of the task's is a failed run."""
        with self.pool.lent() as worker:
            try:
                return worker.ask(*request, reply=reply)
            except TaskFailure as error:
                raise RunError(str(error)) from None

    @property
    def default_params(self) -> dict[str, Any]:
        return self.outline.parameters

    def parameters_near(self, name: str) -> dict[str, float]:
        """See `Builder.parameter`. Asking builds the task, so what has been found is kept."""
        if name in self._found:
            return {name: self._found[name]}
        found: dict[str, float] = self.ask("parameter", name)
        self._found |= found
        return found

    def categories(self, params: Changes) -> tuple[Declared, ...]:
        return self.ask("outline", params).categories

    def names(self, params: Changes) -> tuple[Any, Any]:
        return self.ask("outline", params).names


@dataclass(frozen=True)
class GymTask(Task):
    """A task in plain Python. Every parameter reaches it exactly, as a Python number."""

    env: Workers
    is_gym = True

    def is_traced(self, name: str) -> bool:
        return False

    def can_be_drawn(self, name: str) -> bool:
        return name != HORIZON

    def is_whole(self, name: str) -> bool:
        """Only the horizon must be whole, since Python lets `price = 100` become 99.5."""
        return name == HORIZON

    def slots_near(self, name: str) -> Mapping[str, Slot]:
        if name in self._slots or name == HORIZON:
            return self._slots
        unlisted = {
            each: Slot((each,), (), default, whole=False, traced=False)
            for each, default in self.env.parameters_near(name).items()
            if path_of(each)[0] not in dict(self.renamed)
        }
        return unlisted | self._slots

    def with_parameters(self, values: Mapping[str, Any]) -> Task:
        """If they change the length that the task states, the horizon follows, unless its user has set another."""
        task: Any = super().with_parameters(values)
        horizon = self.parameters.get(HORIZON)
        if task.parameters.get(HORIZON) != horizon:
            return dataclasses.replace(task, horizon_is_measured=False)
        if horizon and HORIZON not in values and task.params() != self.params() and horizon == self.outline.length:
            return task.with_parameters({HORIZON: task.outline.length or horizon})
        return task

    def params(self, traced: Mapping[str, Any] | None = None) -> Changes:
        """The parameters that are not at their defaults."""
        return tuple(
            Change(self._path(name), value)
            for name, value in self.overrides
            if name != HORIZON and value != self.slots_near(name)[name].default
        )

    def _path(self, name: str) -> Path:
        slot = self.slots_near(name)[name]
        return (*path_of(str(slot.path[0])), *slot.index)

    @property
    def outline(self) -> Outline:
        """What it shows before it has run."""
        return self.env.ask("outline", self.params())

    @property
    def findings(self) -> Findings:
        """What its trial episodes showed."""
        return self.env.ask("probe", Conditions(self.params(), self.horizon))

    @cached_property
    def actions(self) -> Actions:
        return self.outline.actions

    def conditions(self, simulator: Simulator, task_params: TracedParameters) -> Conditions:
        """What a worker needs to know of `simulator`, which is one of this task."""
        conditions = Conditions(
            changes=self.params(),
            horizon=self.horizon,
            horizon_is_measured=self.horizon_is_measured,
            truncate_at_limit=self.truncate_at_limit,
            confined=simulator.confined,
            action_noise=float(task_params.get("action_noise", 0)),
            obs_noise=float(task_params.get("obs_noise", 0)),
            action_delay=simulator.action_delay,
            randomize=tuple((self._path(name), low, high) for name, low, high in simulator.randomize),
            redraw_every=simulator.redraw_every,
            placeholder=self.findings.placeholder,
            split=simulator.split,
        )
        if not conditions.randomize:
            return conditions

        # A new build for each value would lose the state of the episode, or what one episode leaves to the next.
        must_go_on = bool(conditions.redraw_every) or not self.findings.repeats
        if self.env.ask("can_set_in_place", conditions, must_go_on):
            lowest = tuple(Change(path, low) for path, low, _ in conditions.randomize)
            return conditions._replace(changes=conditions.changes + lowest, in_place=True)
        if must_go_on:
            names = " and ".join(name for name, _, _ in simulator.randomize)
            cure = "Leave --redraw-every out." if self.findings.repeats else ignores_seed(self.name).cure
            raise InputError(
                f"rcai cannot change {names} in {self.name} once it has played, since it then acts otherwise than "
                f"when it is built with the new value. It may keep something that it computed from the old one. {cure}"
            )
        return conditions

    def sample(self, conditions: Conditions, fewest: int, most: int, enough_steps: int) -> Findings:
        """Episodes with random actions: from `fewest` to `most`, and no more than it takes to reach `enough_steps`."""
        found: Findings = self.env.ask("sample", conditions, fewest, most, enough_steps)
        self.env.reported.update(found.signals)
        return found

    def check_reports(self, signal: str, conditions: Conditions | None = None) -> None:
        """Refuse a signal that no episode has reported. With `conditions`, more random episodes look for it first."""
        known = self.env.reported | set(self.findings.signals)
        if signal not in known and conditions is not None:
            known.update(self.sample(conditions, 2, _SEARCHED_STEPS, _SEARCHED_STEPS).signals)
        if not known:
            raise InputError(f"{self.name} has no signal {signal}: its step's info holds no number.")
        if signal not in known:
            raise unknown(f"signal of {self.name}", signal, sorted(known))

    def data_read(self) -> list[File]:
        """An installed task has no copy, so its trial episodes show which tables it reads from its package."""
        if self.source is None and self.findings:
            return [File("outside", *each) for each in packaged_data(self.env.code.seen)]
        return super().data_read()

    @property
    @cache  # noqa: B019 (equal tasks share one description)
    def info(self) -> TaskInfo:
        """The task's description, from its trial episodes."""
        found = self.findings
        observation = _shapes(found.first_steps[0][0].obs)
        return TaskInfo(
            horizon=self.horizon,
            actions=self.actions,
            observation=observation,
            encoding=self.encoding_for(observation),
            signals=found.signals,
            names_scenario=found.names_scenario,
            has_mask=self.masked and found.masked and isinstance(self.actions, Discrete),
            why_no_gradient="it is not written in JAX",
            step_seconds=found.step_seconds,
        )

    def survey(self, randomize: Ranges, redraw_every: int) -> Survey:
        """How the trial episodes ended, or others that draw these parameters."""
        totals = self.findings.totals
        if randomize:
            conditions = self.conditions(Simulator(self, randomize=randomize, redraw_every=redraw_every), {})
            totals = self.sample(conditions, len(totals), len(totals), 0).totals
        columns, first, values = np.array(self.info.encoding.categories, int).reshape(-1, 3).T
        shown = np.array([now.flat[columns] for episode in self.findings.first_steps for now in episode[:-1]])
        return Survey(
            steps=np.array([each.steps for each in totals]),
            terminated=np.array([each.terminated for each in totals]),
            bad_cost=~np.isfinite([each.cost for each in totals]),
            stray_obs=shown[(shown != shown.round()) | (shown < first) | (shown >= first + values)],
        )

    def notes(self, changed: Mapping[str, float]) -> tuple[Reading, list[Notice]]:
        """What it returns that is not counted; and what else to warn of, with these parameters `changed`."""
        return Reading(costs=tuple(filter(COST_NAMES.search, self.info.signals))), notes_on(self, changed)


def _shapes(obs: Any) -> Any:
    """The shapes of the numbers in an observation. Text is no part of what a network reads."""
    if isinstance(obs, Mapping):
        return {key: _shapes(value) for key, value in obs.items() if not isinstance(value, str)}
    return tuple(map(_shapes, obs)) if isinstance(obs, tuple) else jax.ShapeDtypeStruct(np.shape(obs), np.float32)


def is_gym_class(kind: type) -> bool:
    """Whether a class derives from Gym's or Gymnasium's, or has a `step` that takes an action alone."""
    if any(base.__module__.partition(".")[0] in LIBRARIES for base in kind.__mro__):
        return True
    step = inspect.getattr_static(kind, "step", None)
    if not (inspect.isfunction(step) and hasattr(kind, "reset")) or hasattr(kind, "step_env"):
        return False
    declared = inspect.signature(step).parameters.values()
    return sum(each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in declared) == 2


def gym_task(code: Code, env_args: Mapping[str, Any]) -> GymTask:
    """Build a Gym task in a worker, which finds most of its faults. `code` defines or registers it, or is empty."""
    renamed = (*RENAMED, (HORIZON, f"env_{HORIZON}"))
    workers = Workers(code, env_args)
    return GymTask(code.name, workers, renamed=renamed, may_blow_up=False, default_args=workers.outline.default_args)
