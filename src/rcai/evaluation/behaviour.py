"""Record what policies do on a built-in task, so that `plot` can draw it without running them."""

import jax
import numpy as np
import pyarrow as pa

from rcai.evaluation.actors import running_actor
from rcai.evaluation.rollouts import EpisodeSet, Rollout, Trace, traces
from rcai.evaluation.saved import SavedPolicy, ended_agents
from rcai.simulation.simulator import prepare
from rcai.simulation.task import Task
from rcai.store.batches import Agent, Arrays, BatchStore, identify, write_variant_part
from rcai.store.episodes import EvaluationProtocol
from rcai.tasks import built_in
from rcai.tasks.builtin.spec import Subject


def record_behaviour(store: BatchStore, task: Task, way: EvaluationProtocol) -> None:
    """Replace the variant's rows in its task's table, if the task has one. A controller gets no rows."""
    variant = store.variant
    known = built_in(variant.env)
    if known is None or known.behaviour is None or not (variant.is_trained or variant.is_exact):
        return
    behaviour = known.behaviour
    actor = running_actor(store.folder, variant)
    simulator, task_params = prepare(task, {})
    rollout = Rollout(simulator, actor, not way.deterministic)

    def subject(agent: Agent, weights: Arrays) -> Subject:
        def act(obs: np.ndarray, time: int) -> np.ndarray:
            return np.asarray(SavedPolicy(actor, weights, variant.env)(obs, time=time, spent=0.0))

        def episodes(count: int) -> Trace:
            own = EpisodeSet(np.uint32(way.eval_seed), np.uint32(agent[1]))
            return jax.device_get(traces(rollout, weights, own, task_params, count))

        return Subject(task, variant.settings, agent[0], act, episodes)

    seeds = set(sorted({seed for batch in store.all() for _, seed in batch.agents})[: behaviour.seeds])
    parts = {}
    for agent, weights in ended_agents(store):
        rows_of = behaviour.if_diverged if weights is None else behaviour.rows
        if rows_of is not None and agent[1] in seeds:
            rows = pa.table(rows_of(subject(agent, weights or {})))
            parts[agent] = pa.table(identify(variant.name, (agent,), len(rows)) | _columns(rows))
    if parts:
        joined = pa.concat_tables(parts[agent] for agent in sorted(parts)).combine_chunks()
        write_variant_part(store.folder, behaviour.table, variant, _columns(joined))


def _columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))
