"""`solve --env`: store a built-in task's exact policies as a variant, to be evaluated like any other."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rcai.envs.task import Task
from rcai.errors import InputError, exactly, unknown
from rcai.exact import checks
from rcai.exact.budgets import check_tail
from rcai.inputs import distinct_etas
from rcai.limits import parse_limit, parse_limits
from rcai.progress import OnProgress, Progress, silent
from rcai.store import files
from rcai.store.batches import Batch, BatchStore
from rcai.store.claims import claiming
from rcai.store.folder import Folder, Variant
from rcai.tasks import BUILT_IN, DEFAULT, built_in
from rcai.tasks.lattice import OnLattice
from rcai.tasks.spec import BuiltIn, Weights
from rcai.training.variants import changed_parameters, new_variant, place


@dataclass(frozen=True)
class Solved:
    variant: str
    etas: tuple[float, ...]
    gains: dict[float, float] = field(default_factory=dict)
    """For a linear policy, the gain K at each η."""
    breakdown: float | None = None
    """For a linear policy, the largest η at which the risk is finite."""
    optima: dict[float, float] = field(default_factory=dict)
    """For a whole episode, the least ρ_η at each η (with ε log π, if ε is not 0), the least CVaR, or the least mean."""
    reached: tuple[float, ...] = ()
    """Under a limit: the stored policy's own mean cost, and what the limit measures of it."""


@dataclass(frozen=True)
class ExactPlan:
    variant: Variant
    name_is_derived: bool
    result: Solved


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
    """Solve a built-in task at each η; for the CVaR of the worst share `tail`; or for the least mean under a `limit`.

    An episodic task has γ = 1, and ε = 0 by default. On the others, γ and ε default to those that RSAC trains with.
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
    """Check the request without writing anything."""
    known, etas = _solvable(env), distinct_etas(eta)
    parameters = changed_parameters(known.task, env_params or {})
    task = known.task.with_parameters(parameters)
    if limits := parse_limits(limit):
        if len(limits) > 1 or tail is not None or any(etas) or epsilon:
            raise InputError(
                "A task is solved under one limit, for its mean. Leave out eta, epsilon, tail and other limits."
            )
        _limited(known).priced(task, limits[0])
    stationary = None if known.model and (gamma == 1 or tail is not None or limits) else known.stationary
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
        _check_stationary(known, chosen)
        policy: dict[str, Any] = {"kind": stationary.kind}
        if stationary.findings:
            findings = stationary.findings(task, etas, chosen["gamma"], chosen["epsilon"])
    else:
        _check_episodic(known, task, etas, chosen)
        policy = {
            "kind": known.exact_model().kind,
            "needs": ["time"] if tail is None and not limits else ["time", "spent"],
        }
        settings |= {"episodic": True, "tail": chosen.get("tail")}
        settings |= {"limit": [str(each) for each in limits]} if limits else {}

    words = [env, "exact", *(["episodic"] if known.stationary and not stationary and tail is None else [])]
    words += [f"{key}{value:.10g}" for key, value in changed.items()]
    words += [f"{key}{value:g}" for key, value in parameters.items()]
    words += [word for each in limits for word in re.findall(r"[\w.-]+", str(each))]
    requested = {"eta": list(etas), "first_seed": 0, "seeds": 1}
    variant = new_variant("-".join(words) if name is None else name, settings, task, policy, requested)
    variant = place(folder, variant, name is None)
    return ExactPlan(variant, name is None, Solved(variant.name, etas, **findings))


def _solvable(env: str) -> BuiltIn:
    def solver(name: str) -> BuiltIn | None:
        known = built_in(name)
        return known if known and (known.stationary or known.model) else None

    if (known := solver(env)) is None:
        raise unknown("task with an exact solution", env, filter(solver, BUILT_IN))
    return known


def _limited(known: BuiltIn) -> OnLattice:
    if known.limited is None:
        raise InputError(f"{known.task.name} has no exact solution under a limit. Use inventory, or a problem file.")
    return known.limited


def _check_stationary(known: BuiltIn, chosen: Mapping[str, float]) -> None:
    if "tail" in chosen:
        raise InputError(f"{known.task.name} has no exact solution for a tail. Solve it for an eta instead.")
    if not 0 <= chosen["gamma"] < 1:
        top = "at most 1" if known.model else "below 1"
        raise InputError(f"gamma must be at least 0 and {top}, not {exactly(chosen['gamma'])}.")


def _check_episodic(known: BuiltIn, task: Task, etas: Sequence[float], chosen: Mapping[str, float]) -> None:
    tail = chosen.get("tail")
    if chosen["gamma"] != 1:
        raise InputError(f"This solves {task.name} for a whole episode's undiscounted cost. Leave gamma at 1.")
    if tail is not None:
        check_tail(tail)
        if any(etas) or chosen["epsilon"]:
            raise InputError("A tail asks for the least CVaR, which has no eta and no epsilon. Leave those at 0.")
    for eta in etas:
        known.exact_model().check(task, eta, chosen["epsilon"], tail)


def store_exact(folder: Folder, plan: ExactPlan, progress: OnProgress) -> Solved:
    policies = None
    if "limit" in plan.variant.settings and not BatchStore(folder, plan.variant).all():
        progress(Progress(f"Solving {plan.variant.name}", 0.0))
        policies = list(_policies(plan.variant.settings, [0.0]))  # first, since no policy may keep the limit
    folder.create()
    with folder.locked():
        variant = place(folder, plan.variant, plan.name_is_derived)
        folder.register(variant)
        store = BatchStore(folder, variant)
        store.repair()
    with claiming(folder, [variant], "solving"):
        return _solve_into(store, plan, policies, progress)


def _solve_into(store: BatchStore, plan: ExactPlan, policies: Iterable[Weights] | None, progress: OnProgress) -> Solved:
    folder = store.folder
    variant = store.variant
    solved = {eta for batch in store.all() for eta, _ in batch.agents}
    etas, title = [eta for eta in plan.result.etas if eta not in solved], f"Solving {variant.name}"
    if etas:
        progress(Progress(title, 0.0))
        for i, (eta, weights) in enumerate(zip(etas, policies or _policies(variant.settings, etas), strict=True)):
            batch = Batch(variant.name, ((eta, 0),), width=1, log_every=0, device="cpu", finished=True)
            with folder.locked():
                store.save(batch, policy={key: _compact(value)[None] for key, value in weights.items()})
            progress(Progress(title, (i + 1) / len(etas)))
    optima = _optima(store, plan.result.etas) if variant.settings.get("episodic") else {}
    reached = store.load(store.all()[0], "policy")["reached"][0].tolist() if "limit" in variant.settings else ()
    return dataclasses.replace(plan.result, variant=variant.name, optima=optima, reached=tuple(reached))


def _policies(settings: Mapping[str, Any], etas: Sequence[float]) -> Iterator[Weights]:
    known = _solvable(settings["env"])
    task, tail = known.task.with_parameters(settings["env_params"]), settings.get("tail")
    if known.stationary and not settings.get("episodic"):
        yield from known.stationary.solve(task, etas, settings["gamma"], settings["epsilon"])
        return
    model = known.exact_model()
    for eta in etas:
        if "limit" in settings:
            optimum, arrays = _limited(known).limited_policy(task, parse_limit(settings["limit"][0]))
        else:
            optimum, arrays = model.cvar_policy(task, tail) if tail else model.policy(task, eta, settings["epsilon"])
        yield arrays | {"optimum": np.array(optimum)}


def _compact(array: np.ndarray) -> np.ndarray:
    """Tables of choices stay small whole numbers, and all else is single precision."""
    return array if array.dtype.kind == "u" else np.asarray(array, np.float32)


def _optima(store: BatchStore, etas: Sequence[float]) -> dict[float, float]:
    batches = {batch.agents[0][0]: batch for batch in store.all()}
    return {eta: store.load(batches[eta], "policy")["optimum"].item() for eta in etas}
