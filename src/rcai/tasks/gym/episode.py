"""Play one episode of a Gym task under a policy. It does for a Gym task what `Player` does for one in JAX."""

import math
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from rcai.errors import InputError
from rcai.simulation.spaces import Actions, Box, WholeBox
from rcai.split import Split
from rcai.tasks.gym.parameters import Change, Changes, Path
from rcai.tasks.gym.returns import number_in, scenario_name
from rcai.tasks.gym.stepper import Stepper, TimeStep

POLICY, RANDOMIZING, ACTION_NOISE, OBS_NOISE, EXPLORING = range(1, 6)
"""Each of these draws from a generator of its own, so that none of them moves another's numbers or the task's."""
_MOST_STARTS = 100_000


class TaskFailure(InputError):
    """The task raised an error, returned what it must not, or ended its process."""


def generator(seed: int, purpose: int) -> np.random.Generator:
    """The generator that serves one purpose in the episode with this seed."""
    return np.random.default_rng((seed, 0x2CA1, purpose))


def episode_seeds(entropy: Sequence[int], first: int, count: int) -> list[int]:
    """The seeds for `reset` of episodes `first` to `first + count` in the sequence that `entropy` names.

    They have 31 bits, since old libraries take no more. NumPy promises the same bits from PCG64 in every release.
    """
    bits = np.random.PCG64(list(entropy))
    bits.advance(first)
    return (np.asarray(bits.random_raw(count)) >> np.uint64(33)).tolist()


class Conditions(NamedTuple):
    """All that shapes an episode but its seed and its policy. The names are those of `Simulator` and `Task`."""

    changes: Changes
    horizon: int
    horizon_is_measured: bool = False
    truncate_at_limit: bool = False
    confined: bool = False
    action_noise: float = 0.0
    obs_noise: float = 0.0
    action_delay: int = 0
    randomize: tuple[tuple[Path, float, float], ...] = ()
    redraw_every: int = 0
    in_place: bool = False
    """Whether an episode's random values are set in the task that played the last. Otherwise it is built anew."""
    placeholder: int | str | None = None
    """A scenario with which every episode begins, and which a later step may replace by the real one."""
    split: Split | None = None


@dataclass(slots=True)
class View:
    """What a policy sees. The episode keeps one, and brings it up to date after each step."""

    obs: Any
    """As the task gave it."""
    flat: np.ndarray
    mask: np.ndarray | None
    time: int = 0
    spent: float = 0.0
    sums: dict[str, float] = field(default_factory=dict)
    """The sum so far of each signal that the task has reported in this episode."""


class Policy(Protocol):
    """What acts in an episode."""

    def begin(self, seed: int, view: View) -> None:
        """Forget the last episode. All of the policy's chance follows from `seed`."""

    def act(self, view: View) -> np.ndarray:
        """A flat action, in the task's units."""


Watcher = Callable[[View, np.ndarray | None, TimeStep], bool | None]
"""Sees the view, the action that led to it and what the task returned. It returns true to leave the episode.

At a time of 0 it must forget all earlier steps, which were of a scenario on the wrong side of a split.
Under a split, an episode is not left before it has named its scenario.
"""


class Episode(NamedTuple):
    """The totals of an episode that has been played."""

    seed: int
    steps: int
    cost: float
    """NaN after a blow-up."""
    sums: dict[str, float]
    scenario: int | str | None
    terminated: bool
    has_ended: bool
    """Whether the task itself ended it."""
    ends: int
    """A checksum of its first and last observations."""

    def is_like(self, other: "Episode") -> bool:
        """Whether the two went the same way, as far as these figures show."""
        figures = [np.array([each.cost, *each.sums.values()]) for each in (self, other)]
        outlines = {(each.steps, each.scenario, each.ends, *each.sums) for each in (self, other)}
        return len(outlines) == 1 and np.allclose(figures[0], figures[1], rtol=1e-9, atol=0, equal_nan=True)


def play(
    stepper_for: Callable[[Conditions, Changes], Stepper],
    conditions: Conditions,
    policy: Policy,
    seed: int,
    signals: Sequence[str] = (),
    watch: Watcher | None = None,
) -> Episode:
    """Play the episode with this seed, and sum these signals. `stepper_for` gives the task at the drawn values.

    If its scenario is on the wrong side of a split, the seed gives way to another, which follows from it.
    """
    for _ in range(_MOST_STARTS):
        if episode := _play(stepper_for, conditions, policy, seed, signals, watch):
            return episode
        (seed,) = episode_seeds([seed], 0, 1)
    side = "held back" if conditions.split and conditions.split.plays_held else "trained on"
    raise TaskFailure(f"{_MOST_STARTS:,} episodes in a row had no scenario that is {side}. Give --hold-back 0.")


def _play(
    stepper_for: Callable[[Conditions, Changes], Stepper],
    conditions: Conditions,
    policy: Policy,
    seed: int,
    signals: Sequence[str],
    watch: Watcher | None,
) -> Episode | None:
    """Play one episode, or leave it as soon as it names a scenario of the wrong side."""

    def is_unwanted(scenario: Any) -> bool:
        return conditions.split is not None and scenario not in unnamed and not conditions.split.admits(scenario)

    draws = _draws(conditions, seed)
    stepper = stepper_for(conditions, next(draws))
    sense = _sensor(conditions.obs_noise, seed)
    actuate = _actuator(conditions, stepper.actions, seed)
    keys = [(name, name.removeprefix("info.")) for name in signals]
    horizon = conditions.horizon

    try:
        now = stepper.reset(seed, horizon)
    except InputError as error:
        raise TaskFailure(str(error)) from None
    unnamed = (None, conditions.placeholder)
    scenario = scenario_name(now.info.get("scenario"))
    if is_unwanted(scenario):
        return None
    first = now.flat.tobytes()
    view = View(*sense(now), now.mask) if sense else View(now.obs, now.flat, now.mask)
    policy.begin(seed, view)
    is_left = bool(watch and watch(view, None, now))

    while not (is_left or now.terminated or now.truncated or view.time == horizon):
        if view.mask is not None and not view.mask.any():
            action, now = None, now._replace(cost=math.nan, truncated=True)
        else:
            action = policy.act(view)
            applied = actuate(action, view.mask) if actuate else action
            try:
                now = stepper.step(applied)
            except InputError as error:
                raise TaskFailure(str(error)) from None

        view.obs, view.flat = sense(now) if sense else (now.obs, now.flat)
        view.mask = now.mask
        view.time += 1
        view.spent += now.cost
        if now.info:
            if scenario in unnamed and now.info.get("scenario") is not None:
                scenario = scenario_name(now.info["scenario"])
                if is_unwanted(scenario):
                    return None
            for name, key in keys:
                if (value := _number_at(now.info, key)) is not None:
                    view.sums[name] = view.sums.get(name, 0.0) + value

        if conditions.truncate_at_limit and view.time == horizon and now.terminated:
            now = now._replace(terminated=False, truncated=True)
        if conditions.redraw_every and view.time % conditions.redraw_every == 0:
            stepper.set(next(draws))
        if watch:
            is_left = bool(watch(view, action, now)) and not (conditions.split and scenario in unnamed)

    has_ended = bool(now.terminated or now.truncated)
    if conditions.horizon_is_measured and view.time == horizon and not has_ended:
        raise TaskFailure(
            f"The episode with seed {seed} goes on after {horizon} steps, where random episodes had ended. "
            "Give the most that an episode may have, as --horizon N."
        )
    ends = zlib.crc32(first + now.flat.tobytes())
    return Episode(seed, view.time, view.spent, view.sums, scenario, now.terminated, has_ended, ends)


def _number_at(info: Mapping[Any, Any], key: str) -> float | None:
    """The number under `key`. A dot leads into an inner dictionary, unless it is a part of the key itself."""
    if key in info:
        return number_in(info[key])
    if "." in key:
        for outer, inner in info.items():
            if isinstance(inner, Mapping) and key.startswith(f"{outer}."):
                return _number_at(inner, key.removeprefix(f"{outer}."))
    return None


def _draws(conditions: Conditions, seed: int) -> Iterator[Changes]:
    """Fresh values of the randomised parameters, as often as they are asked for."""
    random = generator(seed, RANDOMIZING) if conditions.randomize else None
    while True:
        yield tuple(Change(path, random.uniform(low, high)) for path, low, high in conditions.randomize if random)


def _sensor(level: float, seed: int) -> Callable[[TimeStep], tuple[Any, np.ndarray]] | None:
    """A function that adds Gaussian noise to an observation. None if there is no noise."""
    if not level:
        return None
    random = generator(seed, OBS_NOISE)

    def sense(now: TimeStep) -> tuple[Any, np.ndarray]:
        noise = level * random.standard_normal(now.flat.size)
        return _plus(now.obs, iter(noise.tolist())), (now.flat + noise).astype(np.float32)

    return sense


def _plus(obs: Any, noise: Iterator[float]) -> Any:
    """`obs` in its own types, with the noise added in the order of the flat observation."""
    if isinstance(obs, Mapping):
        return {key: _plus(obs[key], noise) for key in sorted(obs)}
    if isinstance(obs, tuple):
        return tuple(_plus(part, noise) for part in obs)
    array = np.asarray(obs)
    if array.dtype.kind not in "biuf":
        return obs
    noisy = array + np.fromiter(noise, float, array.size).reshape(array.shape)
    return np.array(noisy if array.dtype.kind == "f" else np.round(noisy)).astype(array.dtype)[()]


def _actuator(
    conditions: Conditions, actions: Actions, seed: int
) -> Callable[[np.ndarray, np.ndarray | None], np.ndarray] | None:
    """A function from the policy's action to the one that the task gets. None if the two are the same."""
    level = conditions.action_noise
    is_clipped = isinstance(actions, Box) and bool(conditions.confined or level)
    if not (is_clipped or level or conditions.action_delay):
        return None
    random = generator(seed, ACTION_NOISE) if level else None
    if isinstance(actions, Box):
        low, high = np.array(actions.low), np.array(actions.high)
        idle = np.clip(0.0, low, high)
    else:
        table = actions.table.reshape(actions.size, -1)
        idle = table[0]
    pending = deque([idle] * conditions.action_delay)

    def actuate(action: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if conditions.action_delay:
            if mask is not None and not mask.all():
                raise InputError("The task's action mask may forbid a delayed action. Leave action_delay out.")
            pending.append(action)
            action = pending.popleft()
        if is_clipped:
            action = np.minimum(np.maximum(action, low), high)
            if random:
                action = np.clip(action + level * random.standard_normal(len(low)), low, high)
            return action.round() if isinstance(actions, WholeBox) else action
        if random and random.random() < level:
            return table[random.choice(actions.size if mask is None else np.flatnonzero(mask))]
        return action

    return actuate
