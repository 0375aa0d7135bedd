"""A host task as a `Task`: its reset and step are JAX functions, which call back to the workers."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcai import callbacks
from rcai.adapters.host.episodes import Episodes
from rcai.adapters.host.making import Change, Outline, Recipe
from rcai.adapters.host.notes import notes_on, reading_of
from rcai.adapters.host.pool import Pool
from rcai.adapters.host.probe import Findings
from rcai.adapters.host.worker import HEAD, SCENARIO, Setup
from rcai.adapters.spaces import checked_categories
from rcai.envs.protocol import Reading, Step
from rcai.envs.simulator import RENAMED
from rcai.envs.spaces import Actions
from rcai.envs.task import HORIZON, Task
from rcai.usercode.running import Code
from rcai.usercode.watching import report

Changes = tuple[Change, ...]


class State(NamedTuple):
    head: jax.Array
    """See `episodes`."""
    mask: jax.Array


class Host:
    """A task's workers, and what they have told of it."""

    takes_arguments = True
    states_length = False

    def __init__(self, name: str, env_args: Mapping[str, Any], code: Code | None) -> None:
        self._code = code
        self.pool = Pool(Recipe(name, dict(env_args), None if code is None else code.again))
        self.ask = cache(self._ask)
        self.episodes = cache(lambda *how: Episodes(self.pool, *how))
        self.replay_failed = False

    def close(self) -> None:
        """End the workers, unless an episode is under way. They start again when needed."""
        with self.pool.lock:
            if self.pool.is_idle:
                self.pool.close()

    def _ask(self, *request: object) -> Any:
        worker = self.pool.idlest()
        try:
            return worker.ask(*request)()
        finally:
            if self._code is not None and worker.is_alive:  # rcai keeps the files that the code is seen to use
                seen, modules = worker.ask("surroundings")()
                report(seen)
                self._code.imported_elsewhere |= modules

    @property
    def default_params(self) -> dict[str, Any]:
        outline: Outline = self.ask("outline", ())
        return outline.arguments | outline.attributes

    @property
    def own_length(self) -> int | None:
        return self.ask("outline", ()).length

    def categories(self, changes: Changes) -> int:
        count: int = self.ask("outline", changes).categories
        return checked_categories(count)

    def allowed(self, obs: Any, state: State, changes: Changes) -> jax.Array | None:
        counts = getattr(self.ask("outline", changes).actions, "counts", -1)
        return state.mask.reshape(counts) if state.mask.size else None


@dataclass(frozen=True)
class HostTask(Task):
    """Every parameter reaches the task exactly, and so is fixed when a program compiles, unless it is drawn."""

    env: Any
    on_host = True

    @property
    def physics(self) -> dict[str, float]:
        return {}

    def is_traced(self, name: str) -> bool:
        return False

    def can_be_drawn(self, name: str) -> bool:
        return name != HORIZON

    def is_whole(self, name: str) -> bool:
        """Python lets `price = 100` become 99.5."""
        return name == HORIZON

    def with_parameters(self, values: Mapping[str, Any]) -> Task:
        task = super().with_parameters(values)
        is_another_length = task.parameters.get(HORIZON) != self.parameters.get(HORIZON)
        return dataclasses.replace(task, horizon_is_measured=False) if is_another_length else task

    def params(self, traced: Mapping[str, Any] | None = None) -> Changes:
        """What is not at its default."""
        return tuple(
            self._change(name, value)
            for name, value in self.overrides
            if name != HORIZON and value != self._slots[name].default
        )

    def _change(self, name: str, value: float) -> Change:
        return Change(self.field_of(name), self._slots[name].index, value)

    def field_of(self, name: str) -> str:
        """The argument or attribute that holds a parameter."""
        return str(self._slots[name].path[0])

    def is_argument(self, name: str) -> bool:
        """Whether it is the constructor's, and no mere attribute."""
        return self.field_of(name) in self.outline.arguments

    @property
    def outline(self) -> Outline:
        return self.env.ask("outline", self.params())

    @property
    def findings(self) -> Findings:
        return self.env.ask("probe", self.params(), self.horizon)

    @cached_property
    def actions(self) -> Actions:
        return self.outline.actions

    def episodes(self, drawn: Mapping[str, Any]) -> Episodes:
        """Those in which the parameters among `drawn` are drawn."""
        found = self.findings
        setup = Setup(
            changes=self.params(),
            drawn=tuple(self._change(name, 0.0) for name in sorted(drawn) if name in self._slots),
            horizon=self.horizon,
            must_end=self.horizon_is_measured,
            obs_size=found.episodes[0][0].flat.size,
            mask_size=self.actions.size if found.masked else 0,
            signals=tuple(path for path in found.signals if path != SCENARIO),
        )
        episodes = self.env.episodes(setup, int(np.prod(self.actions.shape)), found.needs_a_process)
        episodes.step_seconds = found.step_seconds
        return episodes

    def reset(
        self, key: Any, traced: Mapping[str, Any], training: bool = False, replacing: Any = None
    ) -> tuple[Any, Any]:
        episodes = self.episodes(traced)
        row = self._row(jnp.zeros(self.actions.shape), traced).at[0].set(seed_of(key))
        wanted, head = (True, jnp.zeros(HEAD, jnp.uint32)) if replacing is None else (replacing[0], replacing[1].head)
        step = self._called(episodes, episodes.replace, head, jnp.asarray(wanted, jnp.uint32)[None], row)
        return step.obs, step.state

    def step(self, key: Any, state: State, action: Any, traced: Mapping[str, Any]) -> Step:
        episodes = self.episodes(traced)
        return self._called(episodes, episodes.step, state.head, self._row(action, traced))

    def _row(self, action: Any, traced: Mapping[str, Any]) -> jax.Array:
        parts = [action, *(traced[name] for name in sorted(traced) if name in self._slots)]
        return jnp.concatenate([jnp.asarray(part, jnp.float32).ravel() for part in parts]).view(jnp.uint32)

    def _called(self, episodes: Episodes, function: Any, *parts: jax.Array) -> Step:
        """One array goes each way, since a callback pays for each."""
        record = callbacks.call(
            function, jax.ShapeDtypeStruct((episodes.record_size,), jnp.uint32), jnp.concatenate(parts)
        )
        head, scenario, *rest = jnp.split(record, np.cumsum(episodes.setup.widths[:-1]))
        (cost, terminated, truncated), flat, mask, sums = (part.view(jnp.float32) for part in rest)

        found = self.findings
        like, structure = jax.tree.flatten(found.episodes[0][0].obs)
        leaves = jnp.split(flat, np.cumsum([leaf.size for leaf in like[:-1]], dtype=int))
        obs = jax.tree.unflatten(structure, [leaf.reshape(each.shape) for leaf, each in zip(leaves, like, strict=True)])
        signals = {_signal(path): sums[i] for i, path in enumerate(episodes.setup.signals)}
        if SCENARIO in found.signals:
            signals[_signal(SCENARIO)] = scenario.view(jnp.int32)
        return Step(obs, State(head, mask > 0), cost, terminated > 0, truncated > 0, signals)

    def notes(self, changed: Mapping[str, float]) -> tuple[Reading, list[str]]:
        """What it returns that is not counted; and what else to warn of, with these parameters `changed`."""
        return reading_of(self), notes_on(self, changed)


def seed_of(key: jax.Array) -> jax.Array:
    """An episode's seed. It has 30 bits, since old libraries take no more than a signed 32."""
    return jax.random.bits(key, dtype=jnp.uint32) >> 2


def _signal(path: tuple[str, ...]) -> str:
    return ".".join(("info", *path))


def host_task(name: str, env_args: Mapping[str, Any], code: Code | None = None) -> Task:
    renamed = (*RENAMED, (HORIZON, f"env_{HORIZON}"))
    task = HostTask(name, Host(name, env_args, code), renamed=renamed, may_blow_up=False)
    task.actions  # noqa: B018 (this builds it, and so finds most faults)
    return task
