"""Play scored episodes again, to record their steps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from rcai.evaluation.evaluator import numbers_in_an_episode
from rcai.evaluation.rollouts import jobs_of, variant_evaluator
from rcai.limits import COST, SCENARIO, column_of
from rcai.simulation.records import names_of
from rcai.simulation.task import Task
from rcai.store.batches import BatchStore
from rcai.store.episodes import Evaluation
from rcai.store.steps import Track, save_worst_steps

WORST = 3
"""So many of a policy's worst scenarios or episodes are recorded."""
_NUMBERS_OF_THE_WORST = 2_000_000
"""`robustness` records no episodes that are larger than this."""


def replayed(
    store: BatchStore, task: Task, evaluation: Evaluation, eta: float, episodes: Sequence[tuple[int, int]]
) -> Track:
    """The steps of these (seed, episode) of the agents at one η."""
    return Track(evaluation, eta, pd.concat(_rows(store, task, evaluation, eta, episodes), ignore_index=True))


def _rows(
    store: BatchStore, task: Task, evaluation: Evaluation, eta: float, episodes: Sequence[tuple[int, int]]
) -> Iterator[pd.DataFrame]:
    signals = tuple(name for name in evaluation.recorded if name != SCENARIO)
    evaluator = variant_evaluator(store, task, evaluation.varied, evaluation.protocol.deterministic, signals)
    numbers_of: dict[int, list[int]] = {}
    for seed, number in episodes:
        numbers_of.setdefault(seed, []).append(number)
    agents = [(eta, seed) for seed in numbers_of]
    jobs = {job.name: job for job in jobs_of(store, agents, evaluation.protocol.eval_seed)}

    for seed, numbers in numbers_of.items():
        played = evaluator.steps(jobs[eta, seed], numbers, evaluation.episodes)
        lengths = [len(each.costs) for each in played]
        joined = jax.tree.map(lambda *parts: np.concatenate(parts), *played)
        columns: dict[str, Any] = {"variant": store.variant.name, "eta": eta, "seed": seed}
        columns["episode"] = np.repeat(numbers, lengths)
        columns["step"] = np.concatenate([np.arange(length) for length in lengths])
        columns[COST] = joined.costs.astype(np.float64)
        columns |= {f"obs_{i}": values for i, values in enumerate(joined.obs.T)}
        columns |= {f"action_{i}": values for i, values in enumerate(joined.actions.T)}
        columns |= {column_of(name): values.astype(np.float64) for name, values in sorted(joined.signals.items())}
        yield pd.DataFrame(columns)


def astray(rows: pd.DataFrame, costs: Mapping[int, np.ndarray]) -> list[tuple[int, int]]:
    """Each (seed, episode) whose steps do not add up to its cost in robustness.parquet, but for rounding."""
    sums = rows.assign(size=rows.cost.abs()).groupby(["seed", "episode"])[["cost", "size"]].sum()
    expected = np.array([costs[seed][episode] for seed, episode in sums.index])
    return list(sums.index[~(np.abs(sums.cost - expected) <= 1e-4 * sums["size"])])


def worst_episodes(
    costs: Mapping[int, np.ndarray], scenarios: Mapping[int, np.ndarray] | None, count: int
) -> list[tuple[int, int]]:
    """The costliest (seed, episode), the worst first. Scenarios rank by their mean cost, and each gives its worst."""
    rows = pd.concat({seed: pd.DataFrame({COST: values}) for seed, values in costs.items()})
    if scenarios is None:
        return list(rows[COST].nlargest(count).index)
    by_scenario = rows[COST].groupby(np.concatenate([scenarios[seed][: len(costs[seed])] for seed in costs]))
    return list(by_scenario.idxmax()[by_scenario.mean().nlargest(count).index])


def record_worst_scenarios(store: BatchStore, task: Task, evaluation: Evaluation) -> None:
    """Store the steps of each η's worst scenarios, so that a report can show them without running the task."""
    if evaluation.departures or not evaluation.has(SCENARIO) or numbers_in_an_episode(task) > _NUMBERS_OF_THE_WORST:
        return
    tables = []
    for eta in np.unique(evaluation.load()[0]).tolist():
        costs = {seed: row for seed, row in evaluation.by_seed(eta).items() if np.isfinite(row).all()}
        if costs:
            worst = worst_episodes(costs, evaluation.by_seed(eta, SCENARIO), WORST)
            rows = replayed(store, task, evaluation, eta, worst).with_scenarios()
            tables.append(rows[~pd.MultiIndex.from_frame(rows[["seed", "episode"]]).isin(astray(rows, costs))])
    if tables:
        save_worst_steps(store, evaluation, pd.concat(tables, ignore_index=True), names_of(task)[0])
