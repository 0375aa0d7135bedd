"""Play training episodes of a Gym task, and pack their steps into rows of float32 for a compiled update."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rcai.tasks.gym.episode import EXPLORING, Episode, View, Watcher, generator
from rcai.tasks.gym.policies import Network
from rcai.tasks.gym.stepper import TimeStep


class Columns(NamedTuple):
    """The layout of a row: the view before the step, the view after it, and then the step itself."""

    obs: int
    history: int
    mask: int
    action: int
    signals: tuple[str, ...]

    @property
    def of_view(self) -> dict[str, int]:
        """`rest` is what rounding to float32 takes from `spent`."""
        running = {"time": 1, "spent": 1, "rest": 1, "sums": len(self.signals)}
        return {"obs": self.obs, **running, "history": self.history, "mask": self.mask}

    @property
    def of_step(self) -> dict[str, int]:
        """`cut` marks the last step of an episode that was left since its costs ran away."""
        costs = {"cost": 1, "signals": len(self.signals)}
        flags = dict.fromkeys(("terminated", "truncated", "cut", "alive"), 1)
        return {"action": self.action, "noise": self.action, **costs, **flags}

    @property
    def width(self) -> int:
        """The count of numbers in a row."""
        return 2 * sum(self.of_view.values()) + sum(self.of_step.values())


class Detours(NamedTuple):
    """Held random actions, as `learning.auto.exploration` takes them."""

    holds: tuple[int, ...]
    chance: float
    reach: float


@dataclass
class Explorer(Network):
    """A learner's actor while it trains. It maps its inputs, and may take a random action in place of its own."""

    shifts: Any = None
    gains: Any = None
    """[maps, inputs]. Episodes take the maps in turn."""
    number: int = 0
    """That of the next episode."""
    random_steps: int = 0
    """So many of the next steps belong to the warm-up, and are uniformly random."""
    detours: Detours | None = None
    shares_seeds: bool = False
    """Whether several episodes have one seed. Each then still gets its own noise."""

    def begin(self, seed: int, view: View) -> None:
        super().begin(seed + (self.number << 32) * self.shares_seeds, view)
        self._shift = self.shifts[self.number % len(self.shifts)]
        self._gain = self.gains[self.number % len(self.gains)]
        self._hold = self.detours.holds[self.number % len(self.detours.holds)] if self.detours else 0
        self._random = generator(seed, EXPLORING) if self.detours or self.random_steps > 0 else None
        self.number += 1

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return super().outputs((x - self._shift) * self._gain)

    def choose(self, outputs: np.ndarray, view: View) -> Any:
        chosen = super().choose(outputs, view)
        if self._random is None:
            return chosen
        if self.detours and view.time % self._hold == 0:
            is_on_detour = self._random.random() < self.detours.chance
            self._detour = self._random.uniform(-1, 1, self.actions.size) if is_on_detour else None
        self.random_steps -= 1
        if self.random_steps >= 0:
            return self._instead(chosen, self._random.uniform(-1, 1, self.actions.size), 1.0, view)
        if self.detours and self._detour is not None:
            return self._instead(chosen, self._detour, self.detours.reach, view)
        return chosen

    def _instead(self, chosen: Any, uniform: np.ndarray, reach: float, view: View) -> Any:
        if isinstance(chosen, list):
            return [start + reach * (end - start) for start, end in zip(chosen, uniform.tolist(), strict=True)]
        return int((np.where(view.mask, uniform, -2.0) if self.masked and view.mask is not None else uniform).argmax())


@dataclass
class Runaway:
    """Tells when an episode's costs have run away, by the rule of `learning.auto.adaptation.Adaptation.runs_away`."""

    factor: float
    opening_steps: int
    lowest: float
    """The lowest cost of any step so far."""
    opening: float
    """The highest cost so far in the first steps of an episode."""

    def at(self, view: View, cost: float) -> bool:
        """Take in the cost of a step, and tell whether the episode has now run away."""
        step = view.time - 1
        if cost < self.lowest:
            self.lowest = cost
        if step < self.opening_steps and cost > self.opening:
            self.opening = cost
        far = self.factor * (self.opening - self.lowest)
        return far > 0 and cost - self.lowest > far and view.spent - cost - self.lowest * step > far


class Experience(NamedTuple):
    """The steps of some training episodes, in rows of `Columns`."""

    rows: np.ndarray
    lengths: list[int]
    """Of the episodes that the rows hold."""
    runaway: Runaway | None


def collect(
    play: Callable[[int, Watcher], Episode],
    explorer: Explorer,
    columns: Columns,
    horizon: int,
    seeds: Sequence[int],
    enough: float = math.inf,
    most: float = math.inf,
    runaway: Runaway | None = None,
) -> Experience:
    """Play whole episodes with these seeds until they hold `enough` steps. The step after `most` is never taken."""
    episodes: list[np.ndarray] = []
    steps = 0
    for seed in seeds:
        recorder = _Recorder(explorer, columns, horizon, most - steps, runaway)
        episodes.append(recorder.rows(play(seed, recorder)))
        steps += len(episodes[-1])
        if steps >= enough:
            break
    return Experience(np.concatenate(episodes), list(map(len, episodes)), runaway)


class _Recorder:
    """Watches one episode. It only gathers lists, since each call of NumPy would cost as much as a small step."""

    def __init__(
        self, explorer: Explorer, columns: Columns, horizon: int, most: float, runaway: Runaway | None
    ) -> None:
        self._explorer = explorer
        self._columns = columns
        self._horizon = horizon
        self._most = most
        self._runaway = runaway
        self._views: list[tuple[Any, ...]] = []
        self._steps: list[tuple[Any, ...]] = []
        self._is_cut = False

    def __call__(self, view: View, action: np.ndarray | None, now: TimeStep) -> bool:
        explorer = self._explorer
        if view.time == 0:
            self._views.clear()
            self._steps.clear()
        sums = [view.sums.get(name, 0.0) for name in self._columns.signals]
        self._views.append((view.flat, view.spent, sums, explorer.earlier if explorer.history else (), view.mask))
        if view.time == 0:
            return False
        if action is None:  # the mask allowed nothing
            self._steps.append((0, np.zeros(self._columns.action), now.cost))
        else:
            self._steps.append((explorer.encoded, explorer.noise, now.cost))
        if self._is_cut or (self._runaway and self._runaway.at(view, now.cost)):
            self._is_cut = not (now.terminated or now.truncated or view.time == self._horizon)
        return self._is_cut or view.time >= self._most

    def rows(self, episode: Episode) -> np.ndarray:
        columns = self._columns
        flats, spent, sums, histories, masks = zip(*self._views, strict=True)
        allowed = [np.ones(columns.mask) if mask is None or not columns.mask else mask for mask in masks]
        rest = np.array(spent) - np.array(spent, np.float32)
        views = np.column_stack([flats, np.arange(len(spent)), spent, rest, sums, histories, allowed])

        encoded, noise, costs = zip(*self._steps, strict=True)
        actions = np.array(encoded)
        if actions.ndim == 1:
            actions = actions[:, None] == np.arange(columns.action)
        is_whole = episode.has_ended or episode.steps == self._horizon
        flags = np.zeros((len(costs), 4))
        flags[-1, :3] = episode.terminated, is_whole and not episode.terminated, self._is_cut
        flags[:, 3] = 1
        parts = views[:-1], views[1:], actions, noise, costs, np.diff(sums, axis=0), flags
        return np.column_stack(parts).astype(np.float32)
