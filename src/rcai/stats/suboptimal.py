"""Which episodic agents another policy beats on their own objective. docs/statistics.md gives the rule.

The claim is about two fixed policies, so its only chance is that of the episodes. Their sampled risk is too
mild where losses are rare, so the agent gets the benefit of every doubt.
"""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rcai.deferred import special
from rcai.stats import statistics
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


class Objective(NamedTuple):
    """The CVaR at `tail` of an episode's cost, or without one its ρ_η."""

    eta: float
    tail: float | None = None

    def of(self, costs: np.ndarray) -> np.ndarray:
        """The objective of costs, along their last axis."""
        if self.tail is not None:
            return statistics.cvar(costs, self.tail)
        if self.eta == 0:
            return costs.mean(-1)
        mean = costs.mean(-1, keepdims=True)
        return mean[..., 0] + special.logsumexp(self.eta * (costs - mean), -1, 1 / costs.shape[-1]) / self.eta

    def terms(self, costs: np.ndarray) -> np.ndarray:
        """To first order, the objective of costs [episodes] is a constant plus the mean of these."""
        if self.tail is not None:
            return np.maximum(costs - np.quantile(costs, 1 - self.tail, method="lower"), 0) / self.tail
        return np.expm1(self.eta * (costs - self.of(costs))) / self.eta if self.eta else costs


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

    rows = _Rows()
    strongest = {
        key: _strongest(groups[key], {objective for _, objective, where in subjects if where == key}, rows)
        for key in {key for _, _, key in subjects}
    }
    found: dict[tuple[str, float], Defeat] = {}
    for cell, objective, key in subjects:
        for rival in strongest[key][objective]:
            if rival is cell:
                continue
            defeat = _meet(cell, objective, rival, rows, level)
            earlier = found.get((cell.variant.name, cell.eta))
            if defeat and (earlier is None or len(defeat.seeds) > len(earlier.seeds)):
                found[cell.variant.name, cell.eta] = defeat
    return list(found.values())


def losing(agent: np.ndarray, rival: np.ndarray, pairs: Pairs, objective: Objective, level: float) -> np.ndarray:
    """For each of the `pairs` of rows, whether that of `agent` [seeds, episodes] is clearly worse than the `rival`'s.

    Equal policies pass with a chance of at most `level`. Each side's other seeds show what episodes it can have.
    """
    if objective.eta < 0:  # ρ_η(X) = −ρ_−η(−X), so the two change places
        return losing(-rival, -agent, [(j, i) for i, j in pairs], Objective(-objective.eta), level)
    best, worst = -_beyond(-agent), _beyond(rival)
    episodes = min(agent.shape[1], rival.shape[1])
    rival_tail = _tail_length(rival).mean()

    def loses(x: np.ndarray, y: np.ndarray) -> bool:
        slight = SLIGHT * min(x.std(), y.std()) + _ROUNDING * abs(y.mean())
        may_cross = rival_tail > _tail_length(x) and objective.eta * rival_tail > _HEAVY
        x = np.append(np.minimum(x, np.partition(x, -EXTREME)[-EXTREME]), [best] * UNSEEN)
        y = np.append(np.maximum(y, np.partition(y, EXTREME - 1)[EXTREME - 1]), [worst] * UNSEEN)
        gap = objective.of(x) - (worst if may_cross else objective.of(y))
        if gap <= slight:
            return False
        error, _ = statistics.episode_error(objective.terms(x) - objective.terms(y))
        return bool(gap - slight > -special.ndtri(level) * error)

    return np.array([loses(agent[i, :episodes], rival[j, :episodes]) for i, j in pairs], bool)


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


class _Rows:
    """Reads cells' episodes, and keeps only the last few evaluations."""

    def __init__(self) -> None:
        self._evaluations: dict[Hashable, Cell] = {}
        self._load = lru_cache(_RIVALS + 2)(lambda path: self._evaluations[path].evaluation.load())

    def of(self, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
        """The cell's seeds that did not diverge, and their costs [seeds, episodes]."""
        self._evaluations[cell.evaluation.path] = cell
        etas, seeds, costs = self._load(cell.evaluation.path)
        kept = (etas == cell.eta) & np.isin(seeds, cell.seeds) & np.isfinite(costs).all(1)
        return seeds[kept], costs[kept]


def _strongest(group: Sequence[Cell], objectives: set[Objective], rows: _Rows) -> dict[Objective, list[Cell]]:
    """For each objective, the few cells that do best on it, so that the work grows only as the number of cells."""
    values: dict[Objective, list[float]] = {objective: [] for objective in objectives}
    for cell in group:
        costs = rows.of(cell)[1][:_SCOUTING_SEEDS]
        for objective, scores in values.items():
            scores.append(float(np.median(objective.of(costs))) if len(costs) else math.inf)
    return {
        objective: [group[i] for i in np.argsort(scores, kind="stable")[:_RIVALS]]
        for objective, scores in values.items()
    }


def _meet(cell: Cell, objective: Objective, rival: Cell, rows: _Rows, level: float) -> Defeat | None:
    """The seeds of `cell` that lose. Each meets the rival's same seed, or its first where it lacks that one."""
    seeds, costs = rows.of(cell)
    rival_seeds, rival_costs = rows.of(rival)
    if not (len(seeds) and len(rival_seeds)):
        return None
    place = {seed: j for j, seed in enumerate(rival_seeds.tolist())}
    others = np.array([place.get(seed, 0) for seed in seeds.tolist()])
    lost = losing(costs, rival_costs, list(enumerate(others)), objective, level)
    if not lost.any():
        return None
    values = objective.of(costs[lost]).mean(), objective.of(rival_costs[others[lost]]).mean()
    return Defeat(cell, objective, rival, seeds[lost].tolist(), *values)
