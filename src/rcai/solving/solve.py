"""`solve --env`: find a built-in task's exact policies, and store them as a variant to be evaluated like any other."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rcai.errors import InputError, exactly, unknown
from rcai.exact import checks
from rcai.inputs import distinct_etas
from rcai.limits import parse_limit, parse_limits
from rcai.progress import OnProgress, Progress, silent
from rcai.simulation.task import Task
from rcai.store import files
from rcai.store.batches import Batch, BatchStore
from rcai.store.claims import claiming
from rcai.store.folder import Folder, Variant
from rcai.tasks import BUILT_IN, DEFAULT, built_in
from rcai.tasks.builtin.lattice import OnLattice
from rcai.tasks.builtin.spec import BuiltIn, Weights
from rcai.training.variants import changed_parameters, new_variant, place


@dataclass(frozen=True)
class Solved:
    """What `solve` found, and the name of the variant that holds the policies."""

    variant: str
    etas: tuple[float, ...]
    gains: dict[float, float] = field(default_factory=dict)
    """For a linear policy, the gain K at each η."""
    breakdown: float | None = None
    """For a linear policy, the largest η at which the risk is finite."""
    optima: dict[float, float] = field(default_factory=dict)
    """The optimum at each η, if whole episodes were solved. It is the least ρ_η of the cost, with ε log π added at each
    step. The least CVaR, or the least mean under a limit, is given under the key 0."""
    reached: tuple[float, ...] = ()
    """Under a limit, the stored policy's mean cost and its value of the limited quantity."""


@dataclass(frozen=True)
class ExactPlan:
    """A checked request to solve a task, for which nothing has been written yet."""

    variant: Variant
    name_is_derived: bool
    """Whether rcai made up the variant's name, so that it may change it to avoid a clash."""
    result: Solved
    """What is already known of the result."""


def solve(
    dir: files.StrPath = "results",
    *,
    env: str = DEFAULT,
    eta: float | Iterable[float] = 0.0,
    env_params: Mapping[str, float] | None = None,
    gamma: float | None = None,
    epsilon: float | None = None,
    name: str | None = None,
    tail: float | None = None,
    limit: str | Iterable[str] = (),
    progress: OnProgress = silent,
) -> Solved:
    """Find the optimal policy of a built-in task, and store it as a variant in the results folder `dir`.

    By default it minimises the entropic risk at each η. `tail` or `limit` chooses another objective.

    Args:
        dir: The results folder.
        env: The name of a built-in task.
        eta: The risk sensitivities η to solve at.
        env_params: Any parameters of the task to change.
        gamma: The discount γ. It is 1 for an episodic task, and by default the task's own for the others.
        epsilon: The weight ε of the entropy. By default it is 0 for whole episodes, and 0.1 with a discount.
        name: The variant's name. By default it is made from the settings.
        tail: Minimise the CVaR, which is the mean cost of this worst share of episodes.
        limit: Minimise the mean cost under this limit.
        progress: A function to call as the work goes on.
    """
    folder = Folder(dir)
    plan = plan_exact(folder, env, eta, env_params, gamma, epsilon, name, tail, limit)
    return store_exact(folder, plan, progress)


def plan_exact(
    folder: Folder,
    env: str = DEFAULT,
    eta: float | Iterable[float] = 0.0,
    env_params: Mapping[str, float] | None = None,
    gamma: float | None = None,
    epsilon: float | None = None,
    name: str | None = None,
    tail: float | None = None,
    limit: str | Iterable[str] = (),
) -> ExactPlan:
    """Check a request to `solve`, and find its variant's place in the folder. Nothing is written."""
    task_spec, etas = _solvable(env), distinct_etas(eta)
    parameters = changed_parameters(task_spec.task, env_params or {})
    task = task_spec.task.with_parameters(parameters)
    if limits := parse_limits(limit):
        if len(limits) > 1 or tail is not None or any(etas) or epsilon:
            raise InputError(
                "A built-in task can be solved only for its least mean cost, under one limit. "
                "Leave out eta, epsilon, tail and any other limits."
            )
        _model_for_limits(task_spec).lagrangian(task, limits[0])
    stationary = None if task_spec.model and (gamma == 1 or tail is not None or limits) else task_spec.stationary
    usual = {"gamma": stationary.gamma, "epsilon": stationary.epsilon} if stationary else {"gamma": 1.0, "epsilon": 0.0}
    given = {
        key: value for key, value in {"gamma": gamma, "epsilon": epsilon, "tail": tail}.items() if value is not None
    }
    for key, value in given.items():
        checks.number(key, value)
    changed = {key: float(value) for key, value in given.items() if value != usual.get(key)}
    chosen = usual | changed
    checks.check_risk(min(etas), chosen["epsilon"], "log-prob")

    settings: dict[str, Any] = {"algo": "exact", "env": env, "env_params": parameters} | chosen
    findings: dict[str, Any] = {}
    if stationary:
        _check_stationary(task_spec, chosen)
        policy: dict[str, Any] = {"kind": stationary.kind}
        if stationary.findings:
            findings = stationary.findings(task, etas, chosen["gamma"], chosen["epsilon"])
    else:
        _check_episodic(task_spec, task, etas, chosen)
        policy = {
            "kind": task_spec.exact_model().kind,
            "needs": ["time"] if tail is None and not limits else ["time", "spent"],
        }
        settings |= {"episodic": True, "tail": chosen.get("tail")}
        settings |= {"limit": [str(each) for each in limits]} if limits else {}

    words = [env, "exact", *(["episodic"] if task_spec.stationary and not stationary and tail is None else [])]
    words += [f"{key}{value:.10g}" for key, value in changed.items()]
    words += [f"{key}{value:g}" for key, value in parameters.items()]
    words += [word for each in limits for word in re.findall(r"[\w.-]+", str(each))]
    requested = {"eta": list(etas), "first_seed": 0, "seeds": 1}
    variant = new_variant("-".join(words) if name is None else name, settings, task, policy, requested)
    variant = place(folder, variant, name is None)
    return ExactPlan(variant, name is None, Solved(variant.name, etas, **findings))


def _solvable(env: str) -> BuiltIn:
    """Return the built-in task of this name, or refuse a task that has no exact solution."""
    if (known := built_in(env)) and (known.stationary or known.model):
        return known
    solvable = [name for name in BUILT_IN if (known := built_in(name)) and (known.stationary or known.model)]
    raise unknown("task with an exact solution", env, solvable)


def _model_for_limits(task_spec: BuiltIn) -> OnLattice:
    if task_spec.limited is None:
        raise InputError(
            f"{task_spec.task.name} has no exact solution under a limit. Use inventory, or a problem file."
        )
    return task_spec.limited


def _check_stationary(task_spec: BuiltIn, chosen: Mapping[str, float]) -> None:
    if "tail" in chosen:
        raise InputError(f"{task_spec.task.name} has no exact solution for a tail. Solve it for an eta instead.")
    if not 0 <= chosen["gamma"] < 1:
        top = "at most 1" if task_spec.model else "below 1"
        raise InputError(f"gamma must be at least 0 and {top}, not {exactly(chosen['gamma'])}.")


def _check_episodic(task_spec: BuiltIn, task: Task, etas: Sequence[float], chosen: Mapping[str, float]) -> None:
    tail = chosen.get("tail")
    if chosen["gamma"] != 1:
        raise InputError(f"{task.name} is solved for a whole episode's undiscounted cost. Leave gamma at 1.")
    if tail is not None:
        checks.check_tail(tail)
        if any(etas) or chosen["epsilon"]:
            raise InputError("A tail asks for the least CVaR, which has no eta and no epsilon. Leave those at 0.")
    for eta in etas:
        task_spec.exact_model().check(task, eta, chosen["epsilon"], tail)


def store_exact(folder: Folder, plan: ExactPlan, progress: OnProgress) -> Solved:
    """Carry out a plan: solve at each η that the variant does not hold yet, and store each policy once it is found."""
    etas, title = plan.result.etas, f"Solving {plan.variant.name}"
    missing = [eta for eta, _ in BatchStore(folder, plan.variant).unfinished([(eta, 0) for eta in etas])]
    policies = _policies(plan.variant.settings, missing)
    if plan.variant.config.limit:  # nothing is written if it turns out that no policy keeps the limit
        progress(Progress(title, 0.0))
        policies = iter(list(policies))
    folder.create()
    with folder.locked():
        variant = folder.register(place(folder, plan.variant, plan.name_is_derived))
        store = BatchStore(folder, variant)
        store.repair()
    with claiming(folder, [variant], "solving"):
        for i, eta in enumerate(missing):
            progress(Progress(title, i / len(missing)))
            # A table of actions keeps its small integers.
            weights = {key: np.array([x], None if x.dtype.kind == "u" else "f4") for key, x in next(policies).items()}
            with folder.locked():
                store.save(
                    Batch(variant.name, ((eta, 0),), width=1, log_every=0, device="cpu", finished=True), policy=weights
                )
            progress(Progress(title, (i + 1) / len(missing)))

    stored = dict(store.arrays("policy", [(eta, 0) for eta in etas]))
    optima = {eta: stored[eta, 0]["optimum"].item() for eta in etas if variant.config.episodic}
    reached = stored[0.0, 0]["reached"].tolist() if variant.config.limit else ()
    return dataclasses.replace(plan.result, variant=variant.name, optima=optima, reached=tuple(reached))


def _policies(settings: Mapping[str, Any], etas: Sequence[float]) -> Iterator[Weights]:
    """Yield the arrays of the optimal policy at each η, for a variant with these `settings`."""
    task_spec = _solvable(settings["env"])
    task, tail = task_spec.task.with_parameters(settings["env_params"]), settings.get("tail")
    if task_spec.stationary and not settings.get("episodic"):
        yield from task_spec.stationary.solve(task, etas, settings["gamma"], settings["epsilon"])
        return
    model = task_spec.exact_model()
    for eta in etas:
        if "limit" in settings:
            optimum, arrays = _model_for_limits(task_spec).limited_policy(task, parse_limit(settings["limit"][0]))
        else:
            optimum, arrays = model.cvar_policy(task, tail) if tail else model.policy(task, eta, settings["epsilon"])
        yield arrays | {"optimum": np.array(optimum)}
