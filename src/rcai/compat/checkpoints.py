"""The arrays that the checkpoints of formats 1 and 2 lack, or hold in another way."""

import numpy as np

from rcai.store.agents import Arrays

_BUFFER = "state.experience.buffer"
_START_AT_ZERO = ("tally.", "state.experience.episode_cost_rest", "state.experience.over")
_IN_FORMAT_1 = {
    "tally.cost.total": "tally.cost",
    "tally.cost.count": "tally.episodes",
    "tally.cap_rate.total": "tally.capped",
    "tally.cap_rate.count": "tally.updates",
    "tally.cap_excess.total": "tally.excess",
    "tally.cap_excess.count": "tally.updates",
}


def completed(saved: Arrays, shapes: Arrays) -> Arrays:
    """`saved` [agents, ...], with every array that `shapes` names for one agent."""
    count = len(saved["finite"])
    zeros = {
        name: np.zeros((count, *like.shape), like.dtype)
        for name, like in shapes.items()
        if name.startswith(_START_AT_ZERO)
    }
    renamed = {name: saved[old] for name, old in _IN_FORMAT_1.items() if old in saved}
    found = zeros | renamed | saved
    if _BUFFER in found and (lacking := shapes[_BUFFER].shape[0] - found[_BUFFER].shape[1]):
        # Format 1 allocated only the rows that a run could fill.
        found[_BUFFER] = np.pad(found[_BUFFER], ((0, 0), (0, lacking), (0, 0)))
    return found
