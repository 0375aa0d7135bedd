"""Give a variant's agents their results at one setting, and play only the episodes that the folder lacks."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

import rcai
from rcai.evaluation.evaluator import Evaluator, Sums
from rcai.evaluation.rollouts import jobs_of
from rcai.limits import COST, SCENARIO
from rcai.simulation.protocol import COST_SIGNAL
from rcai.store.batches import Agent, BatchStore
from rcai.store.episodes import RESET_SEED, WEIGHT, Evaluation, episode_rule_of


def packages() -> dict[str, str]:
    """The versions of what simulates the episodes."""
    return {"rcai": rcai.__version__} | {name: version(name) for name in ("jax", "gymnax")}


def is_reusable(earlier: Evaluation, evaluator: Evaluator, count: int) -> bool:
    """Whether playing `count` episodes would only repeat those of `earlier`.

    Only on a Gym task can it go on from them. A JAX task rounds a little differently in blocks of another size.
    """
    task = evaluator.rollout.simulator.task
    can_go_on = task.is_gym and earlier.own_episodes and earlier.episodes < count
    return (
        (earlier.episodes == count or can_go_on)
        and earlier.episode_rule == episode_rule_of(earlier.variant, task.info.names_scenario)
        and earlier.packages == packages()
        and all(map(earlier.has, evaluator.rollout.signals))
    )


def score(
    evaluator: Evaluator,
    store: BatchStore,
    agents: Sequence[Agent],
    eval_seed: int,
    count: int,
    earlier: Sequence[Evaluation],
    on_share_done: Callable[[float], None],
) -> tuple[Sums, bool]:
    """The results [agents, count] by name, and whether any episode had to be played. `earlier` are reusable."""
    names = [COST, *evaluator.rollout.signals] + [SCENARIO] * evaluator.rollout.simulator.task.info.names_scenario
    sums = _stored(earlier, names)
    played: dict[Any, int] = {agent: len(its_sums[COST]) for agent, its_sums in sums.items()}
    lacking = [agent for agent in agents if played.get(agent, 0) < count]
    jobs = (job._replace(played=played.get(job.name, 0)) for job in jobs_of(store, lacking, eval_seed))
    new: dict[Agent, Sums] = {}
    for wave in evaluator.sums(jobs, count):
        new |= wave
        on_share_done(len(new) / len(lacking))

    partial = {agent: sums.pop(agent, {}) for agent in lacking}
    for agent, its_sums in new.items():
        sums[agent] = _continued(partial[agent], its_sums, count)
        if SCENARIO in its_sums:
            sums[agent][WEIGHT] = evaluator.weights(eval_seed, sums[agent][SCENARIO])
    return _stacked(sums, agents, names, count), bool(new)


def _stored(evaluations: Sequence[Evaluation], names: Sequence[str]) -> dict[Agent, Sums]:
    """The most episodes that each agent has played in any of these."""
    found: dict[Agent, Sums] = {}
    for earlier in sorted(evaluations, key=lambda each: each.episodes):
        kept = filter(earlier.has, {*names, COST_SIGNAL, SCENARIO, RESET_SEED, WEIGHT})
        columns = {name: earlier.load(name) for name in sorted(kept)}
        etas, seeds, _ = columns[COST]
        for i, agent in enumerate(zip(etas.tolist(), seeds.tolist(), strict=True)):
            found[agent] = {name: values[i] for name, (_, _, values) in columns.items()}
    return found


def _continued(before: Sums, new: Sums, count: int) -> Sums:
    """The results of all `count` episodes, of which `new` has the last."""
    if len(new[COST]) == count:
        return new
    return {
        name: np.concatenate([part.get(name, 0 * part[COST]) for part in (before, new)])
        for name in (before | new).keys() - {WEIGHT}
    }


def _stacked(sums: Mapping[Agent, Sums], agents: Sequence[Agent], names: Sequence[str], episodes: int) -> Sums:
    """An array [agents, episodes] for each of `names`, and for all else that any agent's episodes gave.

    A signal that an agent never met is 0. All that a diverged agent would have given is unknown.
    """
    stacked = {}
    for name in dict.fromkeys([*names, *itertools.chain.from_iterable(sums.values())]):
        is_text = any(each[name].dtype.kind in "UO" for each in sums.values() if name in each)
        stacked[name] = rows = np.full((len(agents), episodes), np.nan, object if is_text else float)
        for row, agent in zip(rows, agents, strict=True):
            if name in sums.get(agent, ()):
                row[:] = sums[agent][name]
            elif name == WEIGHT:
                row[:] = 1
            elif agent in sums and name not in (SCENARIO, RESET_SEED):
                row[:] = 0 * sums[agent][COST]
    return stacked
