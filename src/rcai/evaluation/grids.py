"""`robustness`: evaluate every agent at every setting, each training seed on episodes of its own."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rcai.analysis.summary import cells_of, summarise
from rcai.envs.simulator import PERTURBATIONS, prepare
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.evaluation.behaviour import record_behaviour
from rcai.evaluation.costs import agent_costs
from rcai.evaluation.rollouts import check_episodes
from rcai.inputs import distinct
from rcai.progress import OnProgress, Progress, counted, silent
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.episodes import Way, save_evaluation
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source
from rcai.tasks import built_in, load_task

MAX_SETTINGS = 2_500
MAX_ROWS_PER_SETTING = 20_000_000
MAX_ROWS = 1_000_000_000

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
            for wave in agent_costs(store, agents[name], task, setting, way, episodes):
                costs |= wave
                progress(Progress(title, (i + len(costs) / count) / len(grid)))
            rows = np.stack([costs.get(agent, np.full(episodes, np.nan)) for agent in agents[name]])
            written.append(save_evaluation(folder, store.variant, way, setting, agents[name], rows))
        record_behaviour(store, task, way)
        progress(Progress(title, 1.0))
    return Evaluated(summarise(cells_of(written)), notes)


def task_of(variant: Variant, source: Source | None) -> Task:
    """The variant's task at its nominal parameters, without the noise or randomisation it trained with."""
    return load_task(variant.settings, source).with_parameters(variant.settings["env_params"])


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
        own = axes or list(known.varied.items() if (known := built_in(task.name)) else ())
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
