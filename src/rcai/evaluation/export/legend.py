"""What each number of an export's inputs and action is, and which values it had in training."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from rcai.policies.actor import Actor
from rcai.simulation.spaces import Box, Discrete, WholeBox
from rcai.store.batches import Arrays

INPUTS = {
    "obs": "the raw observation, flat; a dictionary's entries in the order of their sorted keys",
    "time": "the steps taken in this episode",
    "spent": "this episode's cost so far, which is minus its reward so far: once it has earned 100, give -100",
    "mask": "1 for each action that is allowed, and else 0; of several choices, for each combination, the last fastest",
    "history": "each earlier step's observation and action, one-hot if discrete; the latest step first",
    "signals": "this episode's sums so far of the signals whose chance or CVaR it limits, by their sorted names",
}
"""What each input means, in the order of the C function's arguments."""
NUMBERS = ("time", "spent")
"""The inputs that are never vectors."""


def legend(actor: Actor, names: Mapping[str, str] | None, ranges: Arrays) -> list[str]:
    """A line for each input and for the action, with an indented line for each of its numbers.

    `names` are the task's names of obs_0… and action_0…, with any units. `ranges` has NAME_low and NAME_high for
    each input. A variant of an earlier release has neither.
    """
    lines = ["All numbers are in the task's own units."]
    for name in (name for name in INPUTS if name in ("obs", *actor.needs, *["mask"] * actor.masked)):
        if name == "obs":
            order = "" if actor.encoding.sorts_keys else ", but an OrderedDict's in the order that the task gives"
            lines += [f"obs: {INPUTS[name]}{order}", *_observation(actor, names or {}, ranges)]
        else:
            lines.append(f"{name}: {INPUTS[name]}{_trained(ranges, name) if name in NUMBERS else ''}")
    lines += [f"  signals[{i}]: {name}{_trained(ranges, 'signals', i)}" for i, name in enumerate(actor.signals)]
    lines += ["action: the deterministic action", *_action(actor, names or {})]

    if names is None:
        lines.append("The names of the inputs are unknown, since the release that made this variant did not keep them.")
    if ranges:
        lines.append("Nothing is known of how the policy acts outside the ranges that it met in training.")
    else:
        lines.append("The training ranges are unknown: the policy is exact, or its release did not record them.")
    return lines


def _observation(actor: Actor, names: Mapping[str, str], ranges: Arrays) -> Iterator[str]:
    categories = {column: (first, first + values - 1) for column, first, values in actor.encoding.categories}
    for i in range(actor.obs_size):
        kind = f"; a category {_span(*categories[i])}" if i in categories else ""
        yield f"  obs[{i}]: {names.get(f'obs_{i}', f'obs_{i}')}{kind}{_trained(ranges, 'obs', i)}"


def _action(actor: Actor, names: Mapping[str, str]) -> Iterator[str]:
    actions = actor.actions
    if isinstance(actions, Box):
        low, high = actions.low, actions.high
    else:
        low, high = actions.table[0].ravel(), actions.table[-1].ravel()
    kind = "a whole number " if isinstance(actions, Discrete | WholeBox) else ""
    for i in range(math.prod(actions.shape)):
        yield f"  action[{i}]: {names.get(f'action_{i}', f'action_{i}')}; {kind}{_span(low[i], high[i])}"


def _trained(ranges: Arrays, name: str, place: int = 0) -> str:
    if f"{name}_low" not in ranges:
        return ""
    return f"; in training {_span(*(np.ravel(ranges[f'{name}_{end}'])[place] for end in ('low', 'high')))}"


def _span(low: float, high: float) -> str:
    return f"from {low + 0:.6g} to {high + 0:.6g}"
