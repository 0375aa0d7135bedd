"""`add`: store a baseline as a variant. It is a user's own controller, or results that were computed elsewhere."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rcai import tasks
from rcai.errors import InputError
from rcai.evaluation.controllers import as_control, controller_home, controller_in, kept_controller
from rcai.evaluation.rollouts import chosen_task, passes_of, try_controller
from rcai.limits import SCENARIO
from rcai.notices import Notice
from rcai.simulation.notes import task_notes
from rcai.simulation.task import Task
from rcai.spreadsheet import SUFFIXES
from rcai.store import files, moving
from rcai.store.batches import Batch, BatchStore
from rcai.store.episodes import WEIGHT, EvaluationProtocol, save_evaluation
from rcai.store.folder import Folder, Variant, check_name, identity_of
from rcai.store.sources import Source, holds_a_source, save_source, source_hash
from rcai.tasks.fingerprinting import behaviour
from rcai.training.placing import Placed, place_with_code
from rcai.training.results import read_results
from rcai.training.variants import changed_parameters, new_variant, place
from rcai.usercode.finding import find_source, names_an_object
from rcai.usercode.telling import notices_on

_AGENTS = ((0.0, 0),)
_REQUESTED = {"eta": [0.0], "first_seed": 0, "seeds": 1}


@dataclass(frozen=True)
class ControllerPlan:
    """A checked request to add a baseline."""

    variant: Variant
    source: Source | None
    """The task's code."""
    name_is_derived: bool
    notices: tuple[Notice, ...]
    controller: Source | None = None
    rows: dict[str, np.ndarray] | None = None
    """In place of a controller: the cost, the name and the weight [1, scenarios] of each scenario."""


def add(
    controller: files.StrPath,
    dir: files.StrPath = "results",
    *,
    env: str = tasks.DEFAULT,
    name: str | None = None,
    **task_settings: Any,
) -> str:
    """Keep a controller, or results from elsewhere, as a variant. Return the variant's name.

    Args:
        controller: FILE.py:FUNCTION, which takes (obs, key); FILE.py:CLASS, for a controller with memory; or FILE.csv,
            with the columns scenario and either cost or reward.
        dir: The results folder.
        env: The task, named as for `train`. By default the pendulum.
        name: The variant's name. By default it is made from the task's and the controller's.
        task_settings: The settings of `train` that describe the task, such as `env_params`.
    """
    folder = Folder(dir)
    plan = plan_controller(folder, controller, env, name, **task_settings)
    added = store_controller(folder, plan)
    for note in plan.notices:
        warnings.warn(note, stacklevel=3)  # past the wrapper in `rcai/__init__.py`
    return added


def plan_controller(
    folder: Folder, controller: files.StrPath, env: str = tasks.DEFAULT, name: str | None = None, **task_settings: Any
) -> ControllerPlan:
    """Check the request, and try a controller on a few episodes, without writing anything."""
    is_table = Path(controller).suffix.lower() in SUFFIXES
    if not (is_table or names_an_object(str(controller))):
        cure = f"Name the function or the class too: {controller}:act." if str(controller).endswith(".py") else ""
        raise InputError(cure or f"{controller} is neither FILE.py:NAME nor FILE.csv. Save a spreadsheet as CSV.")
    settings, source, task = chosen_task(env, task_settings)
    settings |= {"algo": "controller", "env_params": changed_parameters(task, settings["env_params"])}
    notices = task_notes(task, settings)
    task = task.with_parameters(settings["env_params"])

    code = rows = None
    if is_table:
        path = Path(controller).expanduser()
        rows = _rows(path, task)
        content = sorted(zip(map(str, rows[SCENARIO][0]), rows["cost"][0].tolist(), strict=True))
        settings |= {"algo": "results", "controller": path.name, "results_hash": files.digest(content)}
        words = [path.stem, *(f"{key}{Path(str(value)).stem}" for key, value in settings["env_args"].items())]
    else:
        recorded, code = find_source(str(controller), lambda run: behaviour(task, as_control(controller_in(run, task))))
        notices += notices_on(recorded, code)
        try_controller(kept_controller(recorded, code, task))
        settings |= {"controller": recorded, "controller_hash": source_hash(code)}
        words = [recorded.rpartition(":")[2]]

    derived = "-".join([settings["env"].rpartition(":")[2], *words])
    variant = new_variant(derived if name is None else name, settings, task, {"kind": settings["algo"]}, _REQUESTED)
    variant = replace(variant, notices=tuple(notices))
    if is_table:
        return _plan_results(folder, Placed(variant, source), name is None, rows)
    placed = place_with_code(folder, Placed(variant, source, code), name is None)
    return ControllerPlan(placed.variant, placed.source, name is None, variant.notices, placed.controller or code)


def _rows(path: Path, task: Task) -> dict[str, np.ndarray]:
    """The file's results, as the arrays of an evaluation."""
    if (passes := passes_of(task)) is None:
        raise InputError(
            f"Results are matched to episodes by their scenario, and rcai has no list of the scenarios of {task.name}. "
            'Name a task with --env that draws each episode from a fixed list, and returns info["scenario"].'
        )
    columns = {"cost": read_results(path, passes.names.tolist()), SCENARIO: passes.names.to_numpy()}
    return {name: values[None] for name, values in (columns | {WEIGHT: passes.shares / passes.shares.mean()}).items()}


def _plan_results(folder: Folder, wanted: Placed, name_is_derived: bool, rows: Any) -> ControllerPlan:
    """A corrected file takes the place of the variant that has its name."""
    name, file = wanted.variant.name, wanted.variant.config.controller
    placed = place_with_code(folder, wanted, True)
    earlier = [each.name for each in folder.variants().values() if _corrects(placed.variant, each)]
    notices = []
    if name in earlier:
        fact = f"{file} has other numbers than {name} held, and they take the place of those."
        notices.append(Notice("results-replaced", fact, "To keep two versions, give each a --name."))
        variant = replace(placed.variant, name=name)
    elif name_is_derived:
        variant = placed.variant
    else:
        check_name(name)
        variant = place(folder, replace(placed.variant, name=name), False)
    for other in (each for each in earlier if each != name):
        fact = f"{other} keeps the numbers of another {file}."
        notices.append(Notice("earlier-results", fact, "If this file corrects that one, delete it with `rcai remove`."))
    return ControllerPlan(variant, placed.source, False, (*variant.notices, *notices), rows=rows)


def _corrects(new: Variant, old: Variant) -> bool:
    """Whether the two hold different results for one task, from files of one name."""
    blank = {"results_hash": None}
    return new.identity != old.identity and identity_of(new.settings | blank) == identity_of(old.settings | blank)


def store_controller(folder: Folder, plan: ControllerPlan) -> str:
    """Write the planned variant into the folder, with its code or its rows, and return the variant's name."""
    folder.create()
    with folder.locked():
        last = max((each.chosen.get("order", 0) for each in folder.variants().values()), default=0)
        variant = replace(plan.variant, chosen={"order": last + 1})
        if (known := folder.get(variant.name)) and _corrects(variant, known):
            variant = replace(variant, chosen=known.chosen)
            moving.remove_variant(folder, known.name)
        variant = folder.register(place(folder, variant, plan.name_is_derived), plan.source)
        if plan.controller and not holds_a_source(home := controller_home(folder, variant)):
            save_source(home, plan.controller)
        store = BatchStore(folder, variant)
        store.repair()
        if not store.all():
            store.save(Batch(variant.name, _AGENTS, width=1, log_every=0, device="cpu", finished=True))
        if plan.rows:
            recorded = {name: plan.rows[name] for name in (SCENARIO, WEIGHT)}
            save_evaluation(
                folder, variant, EvaluationProtocol(0, False), {}, _AGENTS, plan.rows["cost"], recorded=recorded
            )
    return variant.name
