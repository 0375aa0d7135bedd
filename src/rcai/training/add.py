"""`add`: store a user's own controller as a variant, to be evaluated beside the agents."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

from rcai import tasks
from rcai.errors import InputError
from rcai.evaluation.controllers import as_control, controller_home, controller_in, kept_controller
from rcai.evaluation.rollouts import chosen_task, try_controller
from rcai.simulation.notes import task_notes
from rcai.store import files
from rcai.store.batches import Batch, BatchStore
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source, holds_a_source, save_source, source_hash
from rcai.tasks.fingerprinting import behaviour
from rcai.training.placing import Placed, place_with_code
from rcai.training.variants import changed_parameters, new_variant, place
from rcai.usercode.finding import find_source, names_an_object
from rcai.usercode.telling import notices_on


@dataclass(frozen=True)
class ControllerPlan:
    """A checked request to add a controller."""

    variant: Variant
    source: Source | None
    """The task's code."""
    controller: Source
    name_is_derived: bool


def add(
    controller: str,
    dir: files.StrPath = "results",
    *,
    env: str = tasks.DEFAULT,
    name: str | None = None,
    **task_settings: Any,
) -> str:
    """Keep a copy of a controller as a variant, and return the variant's name.

    Args:
        controller: FILE.py:FUNCTION. It takes (obs, key), and may take `time` and `spent` as `evaluate` gives them.
        dir: The results folder.
        env: The task, named as for `train`. By default the pendulum.
        name: The variant's name. By default it is made from the task's and the function's.
        task_settings: The settings of `train` that describe the task, such as `env_params`.
    """
    folder = Folder(dir)
    plan = plan_controller(folder, controller, env, name, **task_settings)
    for note in plan.variant.notices:
        warnings.warn(note, stacklevel=3)  # past the wrapper in `rcai/__init__.py`
    return store_controller(folder, plan)


def plan_controller(
    folder: Folder, controller: str, env: str = tasks.DEFAULT, name: str | None = None, **task_settings: Any
) -> ControllerPlan:
    """Check the request on a few episodes, without writing anything."""
    if not names_an_object(str(controller)):
        raise InputError(f"Name the function too: {controller}:act.")
    settings, source, task = chosen_task(env, task_settings)
    settings["env_params"] = changed_parameters(task, settings["env_params"])
    notices = task_notes(task, settings | {"algo": "controller"})
    task = task.with_parameters(settings["env_params"])

    recorded, code = find_source(controller, lambda code: behaviour(task, as_control(controller_in(code, task))))
    notices += notices_on(recorded, code)
    try_controller(kept_controller(recorded, code, task))
    settings |= {"algo": "controller", "controller": recorded, "controller_hash": source_hash(code)}
    derived = "-".join(part.rpartition(":")[2] for part in (settings["env"], recorded))
    requested = {"eta": [0.0], "first_seed": 0, "seeds": 1}
    variant = new_variant(derived if name is None else name, settings, task, {"kind": "controller"}, requested)
    variant = dataclasses.replace(variant, notices=tuple(notices))
    placed = place_with_code(folder, Placed(variant, source, code), name is None)
    return ControllerPlan(placed.variant, placed.source, placed.controller or code, name is None)


def store_controller(folder: Folder, plan: ControllerPlan) -> str:
    """Write the planned variant and the controller's code into the folder, and return the variant's name."""
    folder.create()
    with folder.locked():
        variant = place(folder, plan.variant, plan.name_is_derived)
        folder.register(variant, plan.source)
        if not holds_a_source(home := controller_home(folder, variant)):
            save_source(home, plan.controller)
        store = BatchStore(folder, variant)
        store.repair()
        if not store.all():
            store.save(Batch(variant.name, ((0.0, 0),), width=1, log_every=0, device="cpu", finished=True))
    return variant.name
