"""Record what policies do on a built-in task, so that `plot` can draw it without running them."""

from functools import partial

import numpy as np
import pyarrow as pa

from rcai.evaluation.evaluator import EpisodeSet, Job
from rcai.evaluation.jax_episodes import JaxEvaluator
from rcai.evaluation.rollouts import variant_evaluator
from rcai.evaluation.saved import SavedPolicy
from rcai.policies.actor import Actor
from rcai.simulation.task import Task
from rcai.store.batches import Agent, Arrays, BatchStore, identify, write_variant_part
from rcai.store.episodes import EvaluationProtocol
from rcai.tasks import built_in
from rcai.tasks.builtin.spec import Subject


def record_behaviour(store: BatchStore, task: Task, protocol: EvaluationProtocol) -> None:
    """Replace the variant's rows in its task's table, if the task has one. A controller gets no rows."""
    variant = store.variant
    known = built_in(variant.env)
    if known is None or known.behaviour is None or not (variant.is_trained or variant.is_exact):
        return
    behaviour = known.behaviour
    evaluator = variant_evaluator(store, task, {}, protocol.deterministic)
    actor = evaluator.rollout.policy
    assert isinstance(evaluator, JaxEvaluator) and isinstance(actor, Actor)  # the task is built in

    def subject(agent: Agent, weights: Arrays) -> Subject:
        def act(obs: np.ndarray, time: int) -> np.ndarray:
            return np.asarray(SavedPolicy(actor, weights, variant.env)(obs, time=time, spent=0.0))

        episodes = partial(evaluator.trace, Job(weights, EpisodeSet(protocol.eval_seed, agent[1])))
        return Subject(task, variant.settings, agent[0], act, episodes)

    seeds = set(sorted({seed for _, seed in store.statuses()})[: behaviour.seeds])
    parts = {}
    for agent, weights in store.policies():
        rows_of = behaviour.if_diverged if weights is None else behaviour.rows
        if rows_of is not None and agent[1] in seeds:
            rows = pa.table(rows_of(subject(agent, weights or {})))
            parts[agent] = pa.table(identify(variant.name, (agent,), len(rows)) | _columns(rows))
    if parts:
        joined = pa.concat_tables(parts[agent] for agent in sorted(parts)).combine_chunks()
        write_variant_part(store.folder, behaviour.table, variant, _columns(joined))


def _columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))
