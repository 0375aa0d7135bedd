"""Tables of what policies do on `lqg` and `cliff`, so that `plot` can draw it without JAX."""

import numpy as np

from rcai.envs.simulator import prepare
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.evaluation.rollouts import EpisodeSet, Rollout, traces
from rcai.evaluation.saved import Policy, actor_of, ended_agents
from rcai.exact import solve_lqg
from rcai.store.batches import BatchStore, identify
from rcai.store.episodes import Way
from rcai.store.tables import write_variant_part
from rcai.tasks import cliff
from rcai.tasks.solutions import lqg_matrices

PATHS_PER_AGENT = 20
SEEDS_WITH_PATHS = 50


def record_behaviour(store: BatchStore, task: Task, way: Way) -> None:
    if task.name == "lqg":
        _record_gains(store, task)
    elif task.name == "cliff":
        _record_paths(store, task, way)


def gain_of(policy: Policy) -> float:
    """Minus the least-squares slope of the deterministic action over x in [−1, 1]."""
    x = np.linspace(-1, 1, 41)
    return float(-x @ np.asarray(policy(x[:, None]))[:, 0] / (x @ x))


def _record_gains(store: BatchStore, task: Task) -> None:
    actor, settings = actor_of(store.variant), store.variant.settings
    gains = {agent: gain_of(Policy(actor, weights)) if weights else np.nan for agent, weights in ended_agents(store)}
    horizon = task.horizon if settings["gamma"] == 1 else None

    def exact(eta: float) -> float:
        try:
            solution = solve_lqg(
                **lqg_matrices(task),
                eta=eta,
                horizon=horizon,
                gamma=settings["gamma"],
                epsilon=settings["epsilon"],
            )
        except InputError:  # past breakdown there is no exact gain
            return np.nan
        return float(solution.gains.flat[0])

    agents = tuple(sorted(gains))
    optimum = {eta: exact(eta) for eta in {eta for eta, _ in agents}}
    columns = {"gain": [gains[agent] for agent in agents], "exact_gain": [optimum[eta] for eta, _ in agents]}
    write_variant_part(store.folder, "gains", store.variant, identify(store.variant.name, agents, 1) | columns)


def _record_paths(store: BatchStore, task: Task, way: Way) -> None:
    actor, (simulator, physics) = actor_of(store.variant), prepare(task, {})
    seeds = sorted({seed for batch in store.all() for _, seed in batch.agents})[:SEEDS_WITH_PATHS]
    rollout = Rollout(simulator, actor, not way.deterministic)
    walks = {
        agent: traces(
            rollout, weights, EpisodeSet(np.uint32(way.eval_seed), np.uint32(agent[1])), physics, PATHS_PER_AGENT
        ).obs
        for agent, weights in ended_agents(store)
        if weights and agent[1] in seeds
    }
    if walks:
        agents = tuple(sorted(walks))
        positions = cliff.locate(np.stack([walks[agent] for agent in agents]))
        _, episode, step = np.indices(positions.shape[:3]).reshape(3, -1)
        x, y = positions.reshape(-1, 2).astype(np.float64).T
        columns = identify(store.variant.name, agents, len(x) // len(agents))
        write_variant_part(
            store.folder, "paths", store.variant, columns | {"episode": episode, "step": step, "x": x, "y": y}
        )
