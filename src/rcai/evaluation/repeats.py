"""Does a task replay pieces of a data file without naming them? Its episodes would then be taken for independent."""

from collections.abc import Sequence

import numpy as np

from rcai.envs.check import names_scenario
from rcai.evaluation.costs import agent_costs
from rcai.evaluation.held_out import Arena
from rcai.limits import COST
from rcai.store.batches import Agent, BatchStore
from rcai.store.episodes import Way

_EPISODES = 250
"""These show repeats among up to some 5,000 scenarios."""
_LEAST_REPEATED = 3
"""One or two costs may come again by rounding, or because nothing happened."""


def episodes_repeat(store: BatchStore, agents: Sequence[Agent], arena: Arena) -> bool:
    """Sampled actions would hide a repeat, so one agent takes deterministic ones."""
    if not arena.reads_data or names_scenario(arena.task):
        return False
    for agent in agents:
        for wave in agent_costs(store, [agent], arena.task, {}, Way(0, deterministic=True), _EPISODES):
            return has_repeats(wave[agent][COST])
    return False


def has_repeats(costs: np.ndarray) -> bool:
    _, counts = np.unique(costs[:_EPISODES], return_counts=True)
    return bool((counts > 1).sum() >= _LEAST_REPEATED)
