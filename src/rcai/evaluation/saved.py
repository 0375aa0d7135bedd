"""Saved policies: load one as a plain function, or export it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcai.errors import InputError
from rcai.evaluation.best import best_agent
from rcai.evaluation.export.c_file import c_file
from rcai.evaluation.export.legend import legend
from rcai.evaluation.export.network import Network
from rcai.evaluation.export.npz_file import npz_file
from rcai.evaluation.export.origin import origin
from rcai.evaluation.export.replacing import check_replaceable
from rcai.policies.actor import Actor
from rcai.simulation.observations import History, described, entries_of
from rcai.simulation.player import View
from rcai.store import files
from rcai.store.batches import Agent, Arrays, BatchStore
from rcai.store.folder import Folder, Variant
from rcai.tasks import built_in

_TASK_SETTINGS = ("env_params", "env_args", "horizon", "hazard")
_NEEDS = {
    "time": "time= (the steps taken in this episode)",
    "spent": "spent= (this episode's cost so far, which is minus its reward)",
    "mask": "mask= (a flag for each action that the task allows)",
    "history": "history= (from policy.history.start(obs), and then policy.history.after(history, obs, action))",
    "signals": "signals= (this episode's sums so far of the signals whose chance or CVaR it limits)",
}


def actor_of(variant: Variant) -> Actor:
    """How a variant's arrays act. It needs nothing of a user's task, and so runs none of their code."""
    known = built_in(variant.env)
    return Actor.of(variant.policy | {"hidden": variant.config.hidden}, known.policies if known else {})


@dataclass(frozen=True, eq=False)
class SavedPolicy:
    """`policy(obs)` is the deterministic action, and `policy(obs, key)` a sampled one.

    Observations may have leading batch axes. It is a JAX function, so it can be jitted and vmapped.
    """

    actor: Actor
    weights: Arrays
    env: str
    """The task that it was made for."""
    task_settings: Mapping[str, Any] = field(default_factory=dict)
    """The `env_params`, `env_args`, `horizon` and `hazard` that it was made with, where it had any."""

    @property
    def needs(self) -> tuple[str, ...]:
        """The keyword arguments that a call must give."""
        return (*self.actor.needs, "mask") if self.actor.masked else self.actor.needs

    @property
    def history(self) -> History | None:
        """What keeps the argument `history` up to date, if the policy has one."""
        return self.actor.history

    def __call__(
        self,
        obs: Any,
        key: jax.Array | None = None,
        *,
        time: Any = None,
        spent: Any = None,
        mask: Any = None,
        history: Any = None,
        signals: Any = None,
    ) -> jax.Array:
        given = {"time": time, "spent": spent, "mask": mask, "history": history, "signals": signals}
        if lacking := [_NEEDS[name] for name in self.needs if given[name] is None]:
            raise InputError(f"This policy also needs {' and '.join(lacking)}.")
        if isinstance(mask, tuple):  # one for each part of a MultiDiscrete
            given["mask"] = jnp.concatenate([jnp.array(part, ndmin=1) for part in mask], -1)
        if self.actor.signals:
            given["signals"] = self._sums(signals)
        needed = {name: jnp.asarray(given[name], jnp.float32) for name in self.needs}
        if (shape := self.actor.obs_shape) is not None:
            if isinstance(obs, Mapping):
                raise InputError(f"This policy takes observations of shape {shape}, and no dictionary.")
            obs = jnp.asarray(obs, jnp.float32)
            batch = obs.shape[: obs.ndim - len(shape)]
            if batch and batch + shape == obs.shape:
                keys = None if key is None else jax.random.split(key, len(obs))
                needed |= {name: jnp.broadcast_to(needed[name], batch) for name in needed.keys() & {"time", "spent"}}
                return jax.vmap(self)(obs, keys, **needed)
            if obs.size != self.actor.obs_size:
                raise InputError(f"This policy takes observations of shape {shape}, not {obs.shape}.")
        else:
            obs = self._checked(obs)
        if "mask" in needed:
            needed["mask"] = self._allowed(needed["mask"])
        if self.history and needed["history"].shape != (shape := jax.eval_shape(self.history.start, obs).shape):
            raise InputError(f"This policy takes a history of shape {shape}, not {needed['history'].shape}.")
        return _act(self.actor, self.weights, View(obs, **needed), key)

    def _checked(self, obs: Any) -> Any:
        """One observation of a task that gives a dictionary or a tuple, without any text. It may also come flat."""
        obs = jax.tree.map(_as_numbers, obs)
        expected, given = self.actor.encoding.entries, entries_of(obs)
        if expected and given and given != expected:
            raise InputError(f"This policy takes {described(expected)}, and not {described(given)}.")
        size = sum(np.size(leaf) for leaf in jax.tree.leaves(obs))
        if size != self.actor.obs_size:
            raise InputError(f"This policy takes one observation of {self.actor.obs_size} numbers, not {size}.")
        return obs

    def _sums(self, signals: Any) -> jax.Array:
        """The sums of the policy's signals [..., signals], from such an array or from a mapping by name."""
        names = self.actor.signals
        if isinstance(signals, Mapping) and set(names) <= signals.keys():
            return jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(signals[name]) for name in names)), -1)
        if not isinstance(signals, Mapping) and jnp.array(signals, ndmin=1).shape[-1] == len(names):
            return jnp.array(signals, ndmin=1)
        raise InputError(
            f"This policy takes signals= for {', '.join(names)}: by name, or in that order on a last axis."
        )

    def _allowed(self, mask: jax.Array) -> jax.Array:
        """A flag for each of the network's outputs, from the mask as the task gives it."""
        actions: Any = self.actor.actions
        if (allowed := actions.allowed(mask > 0.5)) is None:
            raise InputError(f"This policy has {actions.size} actions, which a mask of {mask.size} flags does not fit.")
        return allowed


def _as_numbers(part: Any) -> jax.Array | None:
    """A part of an observation in float32; None for text, such as MiniGrid's mission, which no network reads."""
    return None if isinstance(part, str | bytes) else jnp.asarray(part, jnp.float32)


@partial(jax.jit, static_argnums=0)
def _act(actor: Actor, weights: Arrays, view: View, key: jax.Array | None) -> jax.Array:
    return actor.act(weights, actor.start(), view, key).action


def find_policy(
    folder: Folder, eta: float | None, seed: int | None, variant: str | None
) -> tuple[Variant, Agent, SavedPolicy]:
    """The one agent that fits. What is None may be anything, provided that leaves only one."""
    named = folder.acting(variant)
    stores = [BatchStore(folder, chosen) for chosen in named if not chosen.config.controller]
    if not stores:
        name, function = named[0].name, named[0].config.controller
        raise InputError(f"{name} is a controller, which has code and no weights. Use {function} itself.")
    held = [(store, agent, status) for store in stores for agent, status in store.statuses().items()]
    fits = [each for each in held if eta in (None, each[1][0]) and seed in (None, each[1][1])]
    if len(fits) != 1:
        found = "Several agents fit" if fits else f"{folder.path} has no agent with eta={eta} and seed={seed}"
        raise InputError(f"{found}. Choose one from: {_choices(fits or held)}.")
    store, (eta, seed), status = fits[0]
    weights = dict(store.policies([(eta, seed)])).get((eta, seed))
    if weights is None:
        state = "diverged, so it has no policy" if status == "diverged" else "is unfinished. Repeat its `rcai train`"
        raise InputError(f"The agent with eta={eta} and seed={seed} {state}.")
    settings = store.variant.settings
    task_settings = {name: settings[name] for name in _TASK_SETTINGS if settings.get(name)}
    return store.variant, (eta, seed), SavedPolicy(actor_of(store.variant), weights, store.variant.env, task_settings)


def _choices(held: Sequence[tuple[BatchStore, Agent, str]]) -> str:
    if not held:
        return "none"
    names = ", ".join(dict.fromkeys(f"'{store.variant.name}'" for store, _, _ in held))
    etas, seeds = (sorted(set(values)) for values in zip(*(agent for _, agent, _ in held), strict=True))
    return f"variant {names}; eta {', '.join(map(str, etas))}; seed {seeds[0]} to {seeds[-1]}"


def load_policy(
    dir: files.StrPath = "results",
    eta: float | None = None,
    seed: int | None = None,
    variant: str | None = None,
) -> SavedPolicy:
    """A trained or solved policy. `eta`, `seed` and `variant` are each needed only where there are several."""
    return find_policy(Folder.open(dir), eta, seed, variant)[2]


def export(
    dir: files.StrPath = "results",
    *,
    eta: float | None = None,
    seed: int | None = None,
    variant: str | None = None,
    output: files.StrPath | None = None,
    best: bool = False,
) -> Path:
    """Write one policy for use without rcai, and return the file's path.

    Args:
        dir: The results folder.
        eta: The agent's η, if there are several.
        seed: The agent's training seed, if there are several.
        variant: The agent's variant, if there are several.
        output: The file to write. It ends in .c for C, .onnx for ONNX or .npz for NumPy. An existing file is replaced
            only if rcai wrote it. By default, a .npz file in the folder's exports/.
        best: Take the certified policy, or else the seed whose deterministic actions were best on its objective.
    """
    if best and seed is not None:
        raise InputError("--best chooses the seed. Leave out --seed or --best.")
    path = None if output is None else files.output_path(output, ".npz", ".onnx", ".c")
    if path and path.suffix.lower() == ".onnx" and not find_spec("onnx"):
        raise InputError("ONNX needs an extra: pip install 'rcai[onnx]'")
    folder, reason = Folder.open(dir), ""
    if best:
        chosen, eta, seed, reason = best_agent(folder, variant, eta)
        variant = chosen.name
    chosen, agent, policy = find_policy(folder, eta, seed, variant)
    path = path or folder.path / "exports" / f"{files.slug(chosen.name)}-eta{agent[0]}-seed{agent[1]}.npz"
    check_replaceable(path)
    store = BatchStore(folder, chosen)
    ranges = dict(store.arrays("ranges", [agent]))[agent]
    explained = legend(policy.actor, chosen.policy.get("names"), ranges)
    lines, notices = origin(store, agent, reason)
    if path.suffix.lower() == ".npz":
        content = npz_file(policy.actor, policy.weights, policy.needs, {"legend": explained, "origin": lines, **ranges})
    elif policy.actor.kind != "network":
        what = "has its learner's own Flax module as an actor" if chosen.is_trained else "is an exact policy"
        raise InputError(f"{chosen.name} {what}. Only rcai's own networks become ONNX or C, so export it as .npz.")
    else:
        write = c_file
        if path.suffix.lower() == ".onnx":
            from rcai.evaluation.export.onnx_file import onnx_file as write
        content = write(Network.of(policy.actor, policy.weights), explained, lines)
    files.write_bytes(path, content)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return path
