"""Check a request to train, without compiling or writing anything."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import jax
from pydantic import BaseModel, ConfigDict, Field

import rcai
from rcai import devices
from rcai.agents.learner import Hyper, Learner
from rcai.agents.losses import LOSSES
from rcai.envs.check import check_dynamics
from rcai.envs.simulator import PERTURBATIONS, prepare
from rcai.envs.task import Task
from rcai.errors import InputError, unknown
from rcai.inputs import distinct_etas, explained
from rcai.store import files
from rcai.store.batches import Agent
from rcai.store.folder import MAX_NAME_LENGTH, Folder, Variant, check_name
from rcai.tasks import load_task, locate
from rcai.training.program import build, bytes_per_agent
from rcai.training.settings import Settings, resolve

MAX_SEEDS = 20_000
MAX_AGENTS = 200_000
MAX_LOG_ROWS = 10_000
LOG_ROWS = 50
_CPU_AGENTS_PER_DEVICE = 32
_CPU_BATCH_BYTES = 2**30


class Request(BaseModel):
    """Which agents to train, and how to lay them out. None of it belongs to the variant."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    eta: tuple[float, ...]
    seeds: int = Field(10, ge=1, le=MAX_SEEDS)
    first_seed: int = Field(0, ge=0, lt=2**32 - MAX_SEEDS)
    width: int | None = Field(None, ge=1)
    agents_per_batch: int | None = Field(None, ge=1)
    log_every: int | None = Field(None, ge=1)

    @property
    def agents(self) -> list[Agent]:
        """Seed by seed, so that a study stopped half-way has equally many at each η."""
        return [(eta, self.first_seed + i) for i in range(self.seeds) for eta in self.eta]


@dataclass(frozen=True)
class Layout:
    width: int
    agents_per_batch: int
    log_every: int


@dataclass(frozen=True)
class Plan:
    variant: Variant
    source: bytes | None
    request: Request
    name_is_derived: bool


def plan_training(folder: Folder, options: Mapping[str, Any]) -> Plan:
    """`options` holds what `rcai.train` takes; None stands for a default."""
    given = {key: value for key, value in options.items() if value is not None}
    source = None
    if "like" in given:
        given, source = _inherit(folder, given)
    name, eta = given.pop("name", None), distinct_etas(given.pop("eta", 0.0))
    with explained():
        layout = {key: given.pop(key) for key in Request.model_fields if key in given}
        request = Request(eta=eta, **layout)
    if request.seeds * len(eta) > MAX_AGENTS:
        raise InputError(f"{request.seeds * len(eta):,} agents are over the limit of {MAX_AGENTS:,} a command.")
    if (loss := str(given.get("loss", "stable"))) not in LOSSES:
        raise unknown("loss", loss, LOSSES)

    if source is None:
        identity, source = locate(str(given.get("env", "pendulum")))
        given |= identity
    settings, _ = resolve(given)
    if min(eta) <= -1 / settings.epsilon:
        raise InputError(
            f"eta must be above −1/ε = {-1 / settings.epsilon:g}, not {min(eta):g}. Raise it, or lower --epsilon."
        )
    machine = devices.lanes()
    task = load_task(given, source)
    canonical = {
        "env_params": changed_parameters(task, settings.env_params),
        "randomize": _ranges(task, settings),
    }
    settings, derived = resolve(given | canonical)
    lay_out(*build(settings, task), request, machine, len(request.agents))

    task = task.with_parameters(settings.env_params)
    requested = request.model_dump(mode="json", include={"eta", "first_seed", "seeds"})
    policy = {"kind": "network", "activation": settings.activation, "precision": settings.precision}
    variant = new_variant(derived if name is None else name, settings.model_dump(mode="json"), task, policy, requested)
    return Plan(place(folder, variant, name is None), source, request, name is None)


def _inherit(folder: Folder, given: dict[str, Any]) -> tuple[dict[str, Any], bytes | None]:
    """The settings of the variant named by `like`, under those given; and its copy of a user's task."""
    like, known = given.pop("like"), folder.variants()
    trained = [name for name, variant in known.items() if not variant.is_exact]
    if like not in trained:
        raise unknown("trained variant", like, trained)
    if given.keys() & {"algo", "env", "preset"}:
        raise InputError("--like sets the algorithm, the task and the preset. Leave those options out.")
    settings = known[like].settings
    unchanged = not given.keys() & settings.keys()
    return ({"name": like} if unchanged else {}) | settings | given, folder.source(known[like])


def changed_parameters(task: Task, values: Mapping[str, float]) -> dict[str, float]:
    """Those of `values` that are not the task's own, checked and under their names in rcai."""
    overrides = task.with_parameters(values).overrides
    return {name: value for name, value in overrides if value != task.parameters[name]}


def _ranges(task: Task, settings: Settings) -> dict[str, tuple[float, float]]:
    ranges = {task.canonical(name): bounds for name, bounds in settings.randomize.items()}
    for name, (low, high) in ranges.items():
        if not task.is_traced(name):
            raise InputError(f"{name} is fixed when the task compiles, so it cannot be randomised.")
        if low > high:
            raise InputError(f"The range of {name} runs from {low:g} down to {high:g}. Give LOW,HIGH.")
        task.check(name, low)
        task.check(name, high)
    return dict(sorted(ranges.items()))


def new_variant(
    name: str, settings: dict[str, Any], task: Task, policy: dict[str, Any], requested: dict[str, Any]
) -> Variant:
    """The record of a variant of `task`, which is at the variant's own parameters."""
    obs = check_dynamics(task)
    policy = policy | {
        "obs_size": prepare(task, {})[0].obs_size,
        "obs_shape": list(obs.shape) if isinstance(obs, jax.ShapeDtypeStruct) else None,
        "actions": dataclasses.asdict(task.actions),
    }
    libraries = ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")
    packages = {"rcai": rcai.__version__} | {library: version(library) for library in libraries}
    parameters = task.parameters | dict.fromkeys(PERTURBATIONS, 0.0)
    return Variant(name, settings, parameters, policy, packages, devices.describe(devices.lanes()), [requested])


def place(folder: Folder, variant: Variant, name_is_derived: bool) -> Variant:
    """Give `variant` the name under which it joins the folder, so that none is pooled or overwritten."""
    check_name(variant.name[:MAX_NAME_LENGTH] if name_is_derived else variant.name)
    known = folder.variants()
    same = [name for name, other in known.items() if not _differences(other, variant)]
    name = variant.name
    if name_is_derived and same and name not in same:
        name = same[0]
    elif name_is_derived and name not in same and (name in known or len(name) > MAX_NAME_LENGTH):
        name = f"{name[: MAX_NAME_LENGTH - 11]}-{files.digest(variant.settings)}"
    if name in known and name not in same:
        raise InputError(
            f"The variant '{name}' exists with other settings ({', '.join(_differences(known[name], variant))}). "
            "Choose another name, or repeat its settings."
        )
    return dataclasses.replace(variant, name=name)


def _differences(old: Variant, new: Variant) -> list[str]:
    before, after = (v.settings if v.is_exact else Settings(**v.settings).model_dump(mode="json") for v in (old, new))
    keys = ["algo"] if old.is_exact != new.is_exact else before
    return [
        "the environment file was edited" if key == "env_hash" else f"{key} is {before[key]}, not {after.get(key)}"
        for key in keys
        if before[key] != after.get(key)
    ]


def lay_out(learner: Learner, hyper: Hyper, request: Request, machine: list[jax.Device], count: int) -> Layout:
    """Size vmaps and batches for `count` agents, and refuse work of which not even one agent fits."""
    need, have = bytes_per_agent(learner, hyper), devices.memory(machine)
    asked = request.seeds * len(request.eta)
    width = min(request.width or 1, asked, request.agents_per_batch or asked)
    if need * width > have:
        what, cure = ("One agent", "") if need > have else (f"A width of {width}", "--width, ")
        raise InputError(
            f"{what} needs about {need * width / 1e9:,.1f} GB, and {have / 1e9:,.1f} GB are free. "
            f"Lower {cure}--hidden, --batch-size or --buffer-size."
        )
    if devices.is_cpu(machine):
        # An agent at a time stays in its core's cache, and its bits do not depend on its neighbours.
        fit = min(_CPU_AGENTS_PER_DEVICE * len(machine), max(1, min(_CPU_BATCH_BYTES, have // 2) // need))
        wave = min(width * len(machine), max(width, have // need))
        size = request.agents_per_batch or max(1, fit // wave) * wave
    else:
        size = request.agents_per_batch or max(1, int(0.8 * have) // need) * len(machine)
        if request.width is None:  # one wave a batch, and batches of equal size
            width = math.ceil(count / math.ceil(count / size) / len(machine))
            size = request.agents_per_batch or width * len(machine)

    steps, episode = int(hyper.iterations) * learner.stride, learner.design.simulator.task.horizon
    log_every = request.log_every or math.ceil(steps / LOG_ROWS / episode) * episode
    if steps / max(log_every, learner.stride) > MAX_LOG_ROWS:
        raise InputError(f"That logs over {MAX_LOG_ROWS:,} rows an agent. Raise --log-every.")
    return Layout(width, size, log_every)
