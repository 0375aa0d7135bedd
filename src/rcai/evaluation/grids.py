"""`robustness`: evaluate every agent at every setting, on common starts and noise."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from rcai import devices
from rcai.analysis.summary import cells_of, summarise
from rcai.envs.registry import load_task
from rcai.envs.simulator import PERTURBATIONS, Physics, Simulator, prepare
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.evaluation.behaviour import record_behaviour
from rcai.evaluation.rollouts import CPU_BLOCK, block_costs, check_episodes, episode_blocks
from rcai.evaluation.saved import Actor, ended_agents
from rcai.inputs import distinct
from rcai.progress import OnProgress, Progress, counted, silent
from rcai.store import files
from rcai.store.batches import Agent, Arrays, BatchStore
from rcai.store.episodes import Way, save_evaluation
from rcai.store.folder import Folder, Variant

PAPER_LENGTHS = (1.0, 1.25, 1.5)
MAX_SETTINGS = 2_500
MAX_ROWS_PER_SETTING = 20_000_000
MAX_ROWS = 1_000_000_000
_ACCELERATOR_BLOCK = 4096

Setting = dict[str, float]


@dataclass(frozen=True)
class Evaluated:
    summary: pd.DataFrame
    """A row per variant, setting and η, with the columns of `report`'s summary."""
    notes: list[str]


def robustness(
    dir: files.StrPath = "results",
    *,
    lengths: Iterable[float] | None = None,
    vary: Mapping[str, Iterable[float]] | None = None,
    episodes: int = 1000,
    eval_seed: int = 0,
    deterministic: bool = False,
    variant: str | Sequence[str] | None = None,
    progress: OnProgress = silent,
) -> Evaluated:
    """Evaluate the agents that have ended on the grid of `lengths` and `vary`, into robustness.parquet.

    With neither, the pendulum gets the paper's three lengths, and another task its own parameters.
    A variant of a user's task runs the copy of that code in the folder.
    """
    check_episodes(episodes, eval_seed)
    folder = Folder.open(dir)
    stores = {v.name: BatchStore(folder, v) for v in folder.select(variant)}
    agents = {name: _ended(store) for name, store in stores.items()}
    notes = [
        f"{name} has unfinished agents, which are left out. Repeat its `rcai train` to finish them."
        for name, store in stores.items()
        if not agents[name] or not all(batch.finished for batch in store.all())
    ]
    tasks = {name: task_of(s.variant, folder.source(s.variant)) for name, s in stores.items() if agents[name]}
    if not tasks:
        raise InputError(f"No agent in {folder.path} has finished. Repeat `rcai train`, which continues them.")
    grids = plan_grids(tasks, {name: len(agents[name]) for name in tasks}, lengths, vary, episodes)
    notes += [f"{name} is left out: its task lacks a varied parameter." for name in tasks if name not in grids]

    folder.create()
    way, written = Way(eval_seed, deterministic), []
    for name, grid in grids.items():
        store, task, count = stores[name], tasks[name], len(agents[name])
        title = f"Evaluating {counted(count, 'agent')} of {name} at {counted(len(grid), 'setting')}"
        for i, setting in enumerate(grid):
            progress(Progress(title, i / len(grid)))
            costs: dict[Agent, np.ndarray] = {}
            for wave in _evaluate(store, agents[name], *prepare(task, setting), way, episodes):
                costs |= wave
                progress(Progress(title, (i + len(costs) / count) / len(grid)))
            rows = np.stack([costs.get(agent, np.full(episodes, np.nan)) for agent in agents[name]])
            written.append(save_evaluation(folder, store.variant, way, setting, agents[name], rows))
        record_behaviour(store, task, way)
        progress(Progress(title, 1.0))
    return Evaluated(summarise(cells_of(written)), notes)


def task_of(variant: Variant, source: bytes | None) -> Task:
    """The variant's task at its nominal parameters, without the noise or randomisation it trained with."""
    return load_task(variant.env, source).with_parameters(variant.settings["env_params"])


def _ended(store: BatchStore) -> tuple[Agent, ...]:
    return tuple(sorted(agent for batch in store.all() if batch.finished for agent in batch.agents))


def plan_grids(
    tasks: Mapping[str, Task],
    agents: Mapping[str, int],
    lengths: Iterable[float] | None,
    vary: Mapping[str, Iterable[float]] | None,
    episodes: int,
) -> dict[str, list[Setting]]:
    """The checked settings of each variant whose task has all the varied parameters."""
    given = [*([] if lengths is None else [("length", lengths)]), *(vary or {}).items()]
    axes = [(name, distinct(name, values)) for name, values in given]
    if (size := math.prod(len(values) for _, values in axes)) > MAX_SETTINGS:
        raise InputError(f"That grid has {size:,} settings, over the limit of {MAX_SETTINGS:,}. Use fewer values.")
    grids, refusals = {}, []
    for variant, task in tasks.items():
        own = axes or ([("length", PAPER_LENGTHS)] if task.name == "pendulum" else [])
        try:
            names = [task.canonical(name, also=PERTURBATIONS) for name, _ in own]
        except InputError as error:
            refusals.append(error)
            continue
        if len(set(names)) < len(names):
            raise InputError(f"{max(names, key=names.count)} is varied twice. Give its values in one place.")
        grids[variant] = [dict(zip(names, point, strict=True)) for point in itertools.product(*(v for _, v in own))]
    if not grids:
        raise refusals[0]

    rows = {variant: agents[variant] * episodes for variant in grids}
    total = sum(rows[variant] * len(grid) for variant, grid in grids.items())
    if max(rows.values()) > MAX_ROWS_PER_SETTING or total > MAX_ROWS:
        raise InputError(
            f"That is {total:,} rows, and {max(rows.values()):,} for one variant at one setting; the limits are "
            f"{MAX_ROWS:,} and {MAX_ROWS_PER_SETTING:,}. Lower --episodes, or use fewer settings."
        )
    for variant, grid in grids.items():
        for setting in grid:
            prepare(tasks[variant], setting)
    return grids


def _evaluate(
    store: BatchStore,
    agents: Sequence[Agent],
    simulator: Simulator,
    physics: Physics,
    way: Way,
    episodes: int,
) -> Iterator[dict[Agent, np.ndarray]]:
    """The costs of those `agents` that have a policy, a wave at a time."""
    wanted = set(agents)
    policies = ((agent, weights) for agent, weights in ended_agents(store) if weights and agent in wanted)
    if (first := next(policies, None)) is None:
        return
    policies = itertools.chain([first], policies)  # type: ignore[assignment]
    machine = jax.local_devices()[: len(agents)]
    blocks = episode_blocks(episodes, CPU_BLOCK if devices.is_cpu(machine) else _ACCELERATOR_BLOCK)
    width = _width(first[1], blocks.shape[1], len(agents), machine)
    shapes = tuple((name, array.shape) for name, array in first[1].items())
    actor, size = Actor.of(store.variant), width * len(machine)
    program = _program(
        simulator,
        actor,
        not way.deterministic,
        shapes,
        tuple(physics),
        tuple(machine),
        width,
        blocks.shape[1],
    )

    while wave := list(itertools.islice(policies, size)):
        padded = [weights for _, weights in wave] + [wave[-1][1]] * (size - len(wave))
        stacked = jax.device_put(jax.tree.map(lambda *x: np.stack(x), *padded), devices.agent_mesh(machine)[0])
        costs = np.concatenate([program(stacked, physics, np.uint32(way.eval_seed), block) for block in blocks], 1)
        yield {agent: costs[i, :episodes] for i, (agent, _) in enumerate(wave)}


def _width(weights: Arrays, block: int, agents: int, machine: list[jax.Device]) -> int:
    """One agent at a time on a CPU core; on an accelerator, as many as half its memory holds."""
    if devices.is_cpu(machine):
        return 1
    need = sum(array.nbytes + 8 * block * array.shape[-1] for array in weights.values())
    return max(1, min(math.ceil(agents / len(machine)), devices.memory(machine) // 2 // need))


@cache
def _program(
    simulator: Simulator,
    actor: Actor,
    sampled: bool,
    shapes: tuple[tuple[str, tuple[int, ...]], ...],
    physics: tuple[str, ...],
    machine: tuple[jax.Device, ...],
    width: int,
    block: int,
) -> Callable[..., Any]:
    weights = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes}
    shared = dict.fromkeys(physics, np.float32(0)), np.uint32(0), np.zeros(block, np.uint32)
    costs = partial(block_costs, simulator, actor, sampled)
    return devices.interruptibly(lambda: devices.compile_for_agents(costs, machine, width, (weights,), shared))
