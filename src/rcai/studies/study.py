"""`run`: a whole study from one TOML file. All of it is checked before any of it starts."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import BaseModel

from rcai.analysis.summary import RISK_ETA, TAIL
from rcai.errors import InputError, unknown
from rcai.evaluation.grids import plan_grids, robustness, task_of
from rcai.evaluation.rollouts import check_episodes
from rcai.inputs import check_keys, explained, read_toml
from rcai.progress import OnProgress, silent
from rcai.reporting.plot import check_format, plot
from rcai.reporting.report import Report, check_report_options, report
from rcai.solving.solve import plan_exact, store_exact
from rcai.store import files
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder
from rcai.training.cluster import Slurm
from rcai.training.plan import keywords, plan_all
from rcai.training.train import Trained, carry_out

_SECTIONS = ("variant", "solve", "robustness", "plot", "report", "slurm")
Section = TypeVar("Section", bound=BaseModel)


class _Solve(BaseModel):
    env: str = "pendulum"
    eta: list[float] | float = 0.0
    env_params: dict[str, float] = {}
    gamma: float | None = None
    epsilon: float | None = None
    name: str | None = None


class _Robustness(BaseModel):
    lengths: list[float] | None = None
    vary: dict[str, list[float]] = {}
    episodes: int = 1000
    eval_seed: int = 0
    deterministic: bool = False


class _Plot(BaseModel):
    format: str = "png"


class _Report(BaseModel):
    baseline: str | None = None
    baseline_eta: float = 0.0
    metric: list[str] = ["mean", "cvar"]
    tail: float = TAIL
    risk_eta: float = RISK_ETA


@dataclass(frozen=True)
class Study:
    """What `run` did. After a dry run only `work` is filled."""

    work: pd.DataFrame
    """Per variant: its η, seeds and steps, the agents still to do, and the settings to evaluate."""
    trained: list[Trained] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    report: Report | None = None


def run(
    file: files.StrPath,
    dir: files.StrPath = "results",
    *,
    dry_run: bool = False,
    slurm: dict[str, Any] | None = None,
    progress: OnProgress = silent,
) -> Study:
    """Train, solve, evaluate, plot and report as `file` says. docs/studies.md lists its keys.

    `slurm` holds arguments of `Slurm`, over those of the file's [slurm]; with either, training goes
    to the cluster, and the rest runs here once it is done.
    """
    path, folder = Path(file).expanduser(), Folder(dir)
    study = read_toml(path)
    if not study:
        raise InputError(f"{path} is empty. A study needs at least a line such as eta = [0, 0.01].")
    check_keys(study, [*keywords(), *_SECTIONS], str(path))
    shared = {key: value for key, value in study.items() if key not in _SECTIONS}
    plans = []
    for options in _tables(study, "variant", keywords(), path) or (
        [{}] if "seeds" in shared or "solve" not in study else []
    ):
        plans += plan_all(folder, _located(shared | options, path))
    inherited: dict[str, Any] = {
        key: shared[key] for key in ("env", "eta", "env_params", "gamma", "epsilon") if key in shared
    }
    solves = [plan_exact(folder, **dict(s)) for s in _sections(_Solve, study, "solve", path, inherited)]
    evaluations = _sections(_Robustness, study, "robustness", path) or [_Robustness()]
    drawing = (_sections(_Plot, study, "plot", path) or [_Plot()])[-1]
    reporting = (_sections(_Report, study, "report", path) or [_Report()])[-1]
    cluster = None
    if (in_file := _tables(study, "slurm", Slurm.__dataclass_fields__, path)) or slurm is not None:
        cluster = replace(Slurm(**(in_file or [{}])[-1] | (slurm or {})), wait=True)

    variants = [plan.variant for plan in plans] + [plan.variant for plan in solves]
    names = [variant.name for variant in variants]
    if len(set(names)) < len(names):
        raise InputError(f"{path} has the variant '{max(names, key=names.count)}' twice. Give each its own name.")
    check_format(drawing.format)
    check_report_options(reporting.metric, reporting.tail, reporting.risk_eta, reporting.baseline_eta)
    if reporting.baseline not in (None, *names, *folder.variants()):
        raise unknown("baseline variant", str(reporting.baseline), names)
    agents = [plan.request.agents for plan in plans] + [[(eta, 0) for eta in plan.result.etas] for plan in solves]
    sources = [plan.source for plan in plans] + [None] * len(solves)
    tasks = {variant.name: task_of(variant, source) for variant, source in zip(variants, sources, strict=True)}
    grids = []
    for each in evaluations:
        check_episodes(each.episodes, each.eval_seed)
        grids.append(
            plan_grids(tasks, dict(zip(names, map(len, agents), strict=True)), each.lengths, each.vary, each.episodes)
        )

    work = pd.DataFrame(
        {
            "variant": variant.name,
            "eta": variant.requested[0]["eta"],
            "seeds": variant.requested[0]["seeds"],
            "steps": variant.settings.get("steps", 0),
            "to_do": len(BatchStore(folder, variant).unfinished(wanted)),
            "settings": sum(len(grid.get(variant.name, [])) for grid in grids),
        }
        for variant, wanted in zip(variants, agents, strict=True)
    )
    if dry_run:
        return Study(work)
    trained = carry_out(folder, plans, cluster, progress)
    names = [each.variant for each in trained] + [store_exact(folder, plan, progress).variant for plan in solves]
    for each in evaluations:
        robustness(dir, variant=names, progress=progress, **dict(each))
    return Study(
        work,
        trained,
        plot(dir, variant=names, **dict(drawing)),
        report(dir, variant=names, **dict(reporting)),
    )


def _tables(study: dict[str, Any], name: str, keys: Any, path: Path) -> list[dict[str, Any]]:
    """The file's [name], or each of its [[name]], with the keys checked."""
    found = study.get(name, [])
    tables = found if isinstance(found, list) else [found]
    for table in tables:
        if not isinstance(table, dict):
            raise InputError(f"{path}: {name} must be a section. Start it with a line [[{name}]].")
        check_keys(table, keys, f"[{name}] of {path}")
    return tables


def _sections(
    model: type[Section],
    study: dict[str, Any],
    name: str,
    path: Path,
    inherited: dict[str, Any] | None = None,
) -> list[Section]:
    with explained(f"{path}, [{name}]: "):
        return [model(**(inherited or {}) | table) for table in _tables(study, name, model.model_fields, path)]


def _located(options: dict[str, Any], study: Path) -> dict[str, Any]:
    """A task's file is found from the study file, wherever the command is run."""
    where, _, class_name = str(options.get("env", "")).rpartition(":")
    if not where.endswith(".py"):
        return options
    return options | {"env": f"{study.parent / Path(where).expanduser()}:{class_name}"}
