"""Which episodic agents another policy beats on their own objective. docs/statistics.md gives the rule.

The claim is about two fixed policies, so its only chance is that of the episodes. Their sampled risk is too
mild where losses are rare, so the agent gets the benefit of every doubt.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from rcai.deferred import special
from rcai.risk import entropic_risk, exp_transform
from rcai.stats import statistics
from rcai.stats.statistics import Luck, Weights
from rcai.stats.summary import Cell
from rcai.stats.variants import cvar_tail_of, is_user_learner
from rcai.store.folder import Variant

FEWEST_EPISODES = 100
EXTREME = 10
"""So many of an agent's worst episodes, and of its rival's best, may be luck."""
UNSEEN = 3
"""So many episodes of a kind can be expected, and yet none be met, one time in twenty."""
SLIGHT = 0.1
"""A loss must be this many standard deviations of an episode's cost."""
_HEAVY = 0.5
"""Where η times the scale of a tail passes this, exp(η · cost) has no variance, and a sample bounds ρ_η poorly."""
_RIVALS = 3
_SCOUTING_SEEDS = 4
_ROUNDING = 1e-6

Pairs = Sequence[tuple[int, int]]


class Played(NamedTuple):
    """Some seeds' episodes. Both arrays are [seeds, episodes]."""

    costs: np.ndarray
    weights: np.ndarray

    def rows(self, which: np.ndarray | slice) -> "Played":
        return Played(self.costs[which], self.weights[which])


class Objective(NamedTuple):
    """The CVaR at `tail` of an episode's cost, or without one its ρ_η."""

    eta: float
    tail: float | None = None

    def of(self, costs: np.ndarray, weights: Weights = None) -> np.ndarray:
        """The objective of costs, along their last axis."""
        if self.tail is not None:
            return statistics.cvar(costs, self.tail, weights)
        return entropic_risk(costs, self.eta, weights)

    def effects(self, costs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """How far each of the costs [episodes] moves the objective."""
        if self.tail is not None:
            return statistics.episode_effects(statistics.cvar_terms(costs, self.tail, weights), weights)
        return statistics.episode_effects(exp_transform(costs - self.of(costs, weights), self.eta), weights)


class Defeat(NamedTuple):
    """The seeds of one variant and η that a rival beats on their own objective."""

    cell: Cell
    objective: Objective
    rival: Cell
    seeds: list[int]
    """The seeds of `cell` that lost."""
    value: float
    rival_value: float
    """Both are the sampled objective's mean over those seeds."""


def objective_of(variant: Variant, eta: float) -> Objective | None:
    """What a variant's agents minimise. It is None where that is something that an evaluation does not measure."""
    config = variant.config
    if not variant.is_trained or not config.episodic or is_user_learner(variant):
        return None
    if config.algo == "dsac":  # it takes the CVaR afresh at every state
        return None
    if config.randomize or config.action_noise or config.limit:
        return None
    return Objective(eta, cvar_tail_of(variant))


def defeats(cells: Sequence[Cell]) -> list[Defeat]:
    """For each variant and η that has beaten seeds, the rival that beats most of them."""
    groups: dict[Hashable, list[Cell]] = {}
    for cell in cells:
        if cell.independent_seeds and cell.alive.any() and cell.evaluation.episodes >= FEWEST_EPISODES:
            groups.setdefault(cell.conditions, []).append(cell)
    subjects = [
        (cell, objective, key)
        for key, group in groups.items()
        for cell in group
        if len(group) > 1 and _is_as_trained(cell) and (objective := objective_of(cell.variant, cell.eta))
    ]
    tests = sum(len(cell.seeds) * (len(groups[key]) - 1) for cell, _, key in subjects)
    level = statistics.ALPHA / max(tests, 1)

    strongest = {
        key: _strongest(groups[key], {objective for _, objective, where in subjects if where == key})
        for key in {key for _, _, key in subjects}
    }
    found: dict[tuple[str, float], Defeat] = {}
    for cell, objective, key in subjects:
        for rival in strongest[key][objective]:
            if rival is cell:
                continue
            defeat = _meet(cell, objective, rival, level)
            earlier = found.get((cell.variant.name, cell.eta))
            if defeat and (earlier is None or len(defeat.seeds) > len(earlier.seeds)):
                found[cell.variant.name, cell.eta] = defeat
    return list(found.values())


def losing(agent: Played, rival: Played, pairs: Pairs, objective: Objective, level: float) -> np.ndarray:
    """For each of the `pairs` of rows, whether that of `agent` is clearly worse than the `rival`'s.

    Equal policies pass with a chance of at most `level`. Each side's other seeds show what episodes it can have.
    """
    if objective.eta < 0:  # ρ_η(X) = −ρ_−η(−X), so the two change places
        first, second = (Played(-side.costs, side.weights) for side in (rival, agent))
        return losing(first, second, [(j, i) for i, j in pairs], Objective(-objective.eta), level)
    best, worst = -_beyond(-agent.costs), _beyond(rival.costs)
    episodes = min(agent.costs.shape[1], rival.costs.shape[1])
    rival_tail = _tail_length(rival.costs).mean()

    def loses(i: int, j: int) -> bool:
        x, x_weights = (each[i, :episodes] for each in agent)
        y, y_weights = (each[j, :episodes] for each in rival)
        slight = SLIGHT * min(x.std(), y.std()) + _ROUNDING * abs(y.mean())
        may_cross = rival_tail > _tail_length(x) and objective.eta * rival_tail > _HEAVY
        x = np.append(np.minimum(x, np.partition(x, -EXTREME)[-EXTREME]), [best] * UNSEEN)
        y = np.append(np.maximum(y, np.partition(y, EXTREME - 1)[EXTREME - 1]), [worst] * UNSEEN)
        x_weights, y_weights = (np.append(weights, [1.0] * UNSEEN) for weights in (x_weights, y_weights))
        gap = objective.of(x, x_weights) - (worst if may_cross else objective.of(y, y_weights))
        if gap <= slight:
            return False
        luck = Luck.of(objective.effects(x, x_weights) - objective.effects(y, y_weights), len(x))
        return bool(gap - slight > -special.ndtri(level) * luck.error)

    return np.array([loses(i, j) for i, j in pairs], bool)


def _tail_length(costs: np.ndarray) -> np.ndarray:
    """By how much the worst few episodes pass the next, on average. It is the scale of an exponential tail."""
    extremes = np.partition(costs, -EXTREME - 1)[..., -EXTREME - 1 :]
    return extremes[..., 1:].mean(-1) - extremes[..., 0]


def _beyond(costs: np.ndarray) -> float:
    """A cost that a policy with these may well have: as far past its worst as that is past its tenth worst."""
    extremes = np.partition(costs, [-EXTREME, -1], axis=None)
    return float(2 * extremes[-1] - extremes[-EXTREME])


def _is_as_trained(cell: Cell) -> bool:
    """Whether a cell was evaluated on the parameters and data that its agents trained on."""
    return not cell.evaluation.departures and not any(cell.evaluation.protocol[2:])


def _played(cell: Cell) -> Played:
    """The episodes of the cell's seeds that did not diverge."""
    return Played(*cell.values()).rows(cell.alive)


def _strongest(group: Sequence[Cell], objectives: set[Objective]) -> dict[Objective, list[Cell]]:
    """For each objective, the few cells that do best on it, so that the work grows only as the number of cells."""
    values: dict[Objective, list[float]] = {objective: [] for objective in objectives}
    for cell in group:
        played = _played(cell).rows(slice(_SCOUTING_SEEDS))
        for objective, scores in values.items():
            scores.append(float(np.median(objective.of(*played))))
    return {
        objective: [group[i] for i in np.argsort(scores, kind="stable")[:_RIVALS]]
        for objective, scores in values.items()
    }


def _meet(cell: Cell, objective: Objective, rival: Cell, level: float) -> Defeat | None:
    """The seeds of `cell` that lose. Each meets the rival's same seed, or its first where it lacks that one."""
    seeds, ours, theirs = cell.seeds[cell.alive], _played(cell), _played(rival)
    place = {seed: j for j, seed in enumerate(rival.seeds[rival.alive].tolist())}
    others = np.array([place.get(seed, 0) for seed in seeds.tolist()])
    lost = losing(ours, theirs, list(enumerate(others)), objective, level)
    if not lost.any():
        return None
    values = objective.of(*ours.rows(lost)).mean(), objective.of(*theirs.rows(others[lost])).mean()
    return Defeat(cell, objective, rival, seeds[lost].tolist(), *values)
