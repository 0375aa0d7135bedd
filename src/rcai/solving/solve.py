"""`solve --env`: store a built-in task's exact policies as a variant, to be evaluated like any other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rcai.errors import InputError, unknown
from rcai.exact import checks
from rcai.exact.lqg import breakdown_eta
from rcai.inputs import distinct_etas
from rcai.progress import OnProgress, Progress, silent
from rcai.store import files
from rcai.store.batches import Batch, BatchStore
from rcai.store.folder import Folder, Variant
from rcai.tasks import load_task
from rcai.tasks.solutions import SOLVERS, lqg_matrices
from rcai.training.settings import describe, resolve
from rcai.training.variants import changed_parameters, new_variant, place


@dataclass(frozen=True)
class Solved:
    variant: str
    etas: tuple[float, ...]
    gains: dict[float, float]
    """For `lqg`, the gain K at each η."""
    breakdown: float | None
    """For `lqg`, the largest η at which the risk is finite."""


@dataclass(frozen=True)
class ExactPlan:
    variant: Variant
    name_is_derived: bool
    result: Solved


def solve(
    dir: files.StrPath = "results",
    *,
    env: str = "pendulum",
    eta: float | Iterable[float] = 0.0,
    env_params: Mapping[str, float] | None = None,
    gamma: float | None = None,
    epsilon: float | None = None,
    name: str | None = None,
    progress: OnProgress = silent,
) -> Solved:
    """Solve `lqg`, `cliff` or `pendulum` at each η. γ and ε default to those that RSAC trains with."""
    folder = Folder(dir)
    return store_exact(folder, plan_exact(folder, env, eta, env_params, gamma, epsilon, name), progress)


def plan_exact(
    folder: Folder,
    env: str = "pendulum",
    eta: float | Iterable[float] = 0.0,
    env_params: Mapping[str, float] | None = None,
    gamma: float | None = None,
    epsilon: float | None = None,
    name: str | None = None,
) -> ExactPlan:
    """Check the request without writing anything."""
    if env not in SOLVERS:
        raise unknown("task with an exact solution", env, SOLVERS)
    usual = {
        "gamma": resolve({"env": env, "preset": "fast"})[0].gamma,
        "epsilon": 0.1,
    }
    chosen = {
        "gamma": gamma,
        "epsilon": epsilon,
        "env_params": changed_parameters(load_task({"env": env}), env_params or {}),
    }
    changed = {key: value for key, value in chosen.items() if value not in (None, {}, usual.get(key))}
    settings: dict[str, Any] = {"algo": "exact", "env": env, "env_params": {}} | usual | changed
    etas, gamma, epsilon = distinct_etas(eta), float(settings["gamma"]), float(settings["epsilon"])
    if not 0 <= gamma < 1:
        raise InputError(f"gamma must be at least 0 and below 1, not {gamma:g}.")
    checks.check_risk(min(etas), epsilon, "log-prob")

    task, gains, breakdown = load_task({"env": env}).with_parameters(settings["env_params"]), {}, None
    if env == "lqg":
        solutions = SOLVERS[env].solve(task, etas, gamma, epsilon)
        gains = {eta: weights["gain"].item() for eta, weights in zip(etas, solutions, strict=True)}
        breakdown = breakdown_eta(**lqg_matrices(task), gamma=gamma)
    derived = "-".join([env, "exact", *(describe(key, value) for key, value in changed.items())])
    requested = {"eta": list(etas), "first_seed": 0, "seeds": 1}
    variant = new_variant(derived if name is None else name, settings, task, {"kind": SOLVERS[env].kind}, requested)
    variant = place(folder, variant, name is None)
    return ExactPlan(variant, name is None, Solved(variant.name, etas, gains, breakdown))


def store_exact(folder: Folder, plan: ExactPlan, progress: OnProgress) -> Solved:
    folder.create()
    with folder.locked():
        variant = place(folder, plan.variant, plan.name_is_derived)
        folder.register(variant)
        store = BatchStore(folder, variant)
        store.repair()
    settings, title = variant.settings, f"Solving {variant.name}"
    solved = {eta for batch in store.all() for eta, _ in batch.agents}
    etas = [eta for eta in plan.result.etas if eta not in solved]
    if etas:
        progress(Progress(title, 0.0))
        task = load_task(settings).with_parameters(settings["env_params"])
        solutions = SOLVERS[variant.env].solve(task, etas, settings["gamma"], settings["epsilon"])
        for i, (eta, weights) in enumerate(zip(etas, solutions, strict=True)):
            batch = Batch(variant.name, ((eta, 0),), width=1, log_every=0, device="cpu", finished=True)
            with folder.locked():
                store.save(batch, policy={key: np.asarray(value, np.float32)[None] for key, value in weights.items()})
            progress(Progress(title, (i + 1) / len(etas)))
    return Solved(variant.name, plan.result.etas, plan.result.gains, plan.result.breakdown)
