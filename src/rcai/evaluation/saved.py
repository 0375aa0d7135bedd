"""Saved policies: load one as a plain function, or export it as plain weights."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcai.envs.spaces import Actions, Box, Discrete, flatten_observation
from rcai.errors import InputError
from rcai.exact.policies import EXACT_POLICIES
from rcai.policies.distributions import distribution_for
from rcai.policies.networks import MLP
from rcai.store import files
from rcai.store.batches import Agent, Arrays, BatchStore
from rcai.store.folder import Folder, Variant


@dataclass(frozen=True)
class Actor:
    """How a variant's weights act. It needs nothing of the task, and so runs no user's code."""

    kind: str
    activation: str
    precision: str
    obs_size: int
    obs_shape: tuple[int, ...] | None
    actions: Actions

    @classmethod
    def of(cls, variant: Variant) -> "Actor":
        record = variant.policy
        space = record["actions"]
        actions = Discrete(**space) if "size" in space else Box(**{k: tuple(v) for k, v in space.items()})
        shape = None if record["obs_shape"] is None else tuple(record["obs_shape"])
        activation, precision = record.get("activation", ""), record.get("precision", "")
        return cls(record["kind"], activation, precision, record["obs_size"], shape, actions)

    def __call__(self, weights: Arrays, obs: Any, key: jax.Array | None) -> jax.Array:
        """The action for one observation, in the environment's units: sampled if there is a key."""
        x = flatten_observation(obs)
        if self.kind != "network":
            return self.actions.conform(EXACT_POLICIES[self.kind](weights, x, key))
        distribution = distribution_for(self.actions)
        hidden = tuple(weights[f"b{i}"].size for i in range(len(weights) // 2 - 1))
        outputs = MLP(hidden, distribution.outputs, self.activation, self.precision).at(weights, x)
        if key is None:
            return self.actions.decode(distribution.mode(outputs))
        return self.actions.decode(distribution.sample(outputs, distribution.noise(key))[0])


@dataclass(frozen=True, eq=False)
class Policy:
    """`policy(obs)` is the deterministic action, and `policy(obs, key)` a sampled one.

    Observations may have leading batch axes. It is a JAX function, so it can be jitted and vmapped.
    """

    actor: Actor
    weights: Arrays

    def __call__(self, obs: Any, key: jax.Array | None = None) -> jax.Array:
        shape = self.actor.obs_shape
        if shape is None:
            return _act(self.actor, self.weights, obs, key)
        obs = jnp.asarray(obs, jnp.float32)
        batch = obs.shape[: obs.ndim - len(shape)]
        if batch and batch + shape == obs.shape:
            keys = None if key is None else jax.random.split(key, len(obs))
            return jax.vmap(self)(obs, keys)
        if obs.size != self.actor.obs_size:
            raise InputError(f"This policy takes observations of shape {shape}, not {obs.shape}.")
        return _act(self.actor, self.weights, obs, key)


@partial(jax.jit, static_argnums=0)
def _act(actor: Actor, weights: Arrays, obs: Any, key: jax.Array | None) -> jax.Array:
    return actor(weights, obs, key)


def ended_agents(store: BatchStore) -> Iterator[tuple[Agent, Arrays | None]]:
    """Each agent that has ended, with its weights, or None if it diverged. Holds one batch at a time."""
    for batch in store.all():
        if batch.finished:
            stacked = store.load(batch, "policy")
            for i, (agent, status) in enumerate(zip(batch.agents, batch.statuses(), strict=True)):
                yield agent, {name: array[i] for name, array in stacked.items()} if status == "done" else None


def find_policy(
    folder: Folder, eta: float | None, seed: int | None, variant: str | None
) -> tuple[Variant, Agent, Policy]:
    """The one agent that fits. What is None may be anything, provided that leaves only one."""
    stores = [BatchStore(folder, chosen) for chosen in folder.select(variant)]
    held = [(store, batch, i) for store in stores for batch in store.all() for i in range(len(batch.agents))]
    fits = [(s, b, i) for s, b, i in held if eta in (None, b.agents[i][0]) and seed in (None, b.agents[i][1])]
    if len(fits) != 1:
        among = fits or held
        etas, seeds = (sorted({b.agents[i][k] for _, b, i in among}) for k in (0, 1))
        names = ", ".join(dict.fromkeys(f"'{store.variant.name}'" for store, _, _ in among))
        choice = (
            f"variant {names}; eta {', '.join(map(str, etas))}; seed {seeds[0]} to {seeds[-1]}" if among else "none"
        )
        found = "Several agents fit" if fits else f"{folder.path} has no agent with eta={eta} and seed={seed}"
        raise InputError(f"{found}. Choose one from: {choice}.")
    store, batch, i = fits[0]
    (eta, seed), status = batch.agents[i], batch.statuses()[i]
    if status != "done":
        state = "diverged, so it has no policy" if status == "diverged" else "is unfinished. Repeat its `rcai train`"
        raise InputError(f"The agent with eta={eta} and seed={seed} {state}.")
    weights = {name: array[i] for name, array in store.load(batch, "policy").items()}
    return store.variant, (eta, seed), Policy(Actor.of(store.variant), weights)


def load_policy(
    dir: files.StrPath = "results",
    eta: float | None = None,
    seed: int | None = None,
    variant: str | None = None,
) -> Policy:
    """A trained or solved policy. `eta`, `seed` and `variant` are each needed only where there are several."""
    return find_policy(Folder.open(dir), eta, seed, variant)[2]


def export(
    dir: files.StrPath = "results",
    *,
    eta: float | None = None,
    seed: int | None = None,
    variant: str | None = None,
    output: files.StrPath | None = None,
) -> Path:
    """Write one policy as an .npz file that NumPy alone can run, and return its path."""
    folder = Folder.open(dir)
    chosen, (eta, seed), policy = find_policy(folder, eta, seed, variant)
    arrays: dict[str, Any] = {
        "kind": policy.actor.kind,
        "activation": policy.actor.activation,
        **policy.weights,
    }
    if isinstance(box := policy.actor.actions, Box):
        arrays |= {"low": np.reshape(box.low, box.shape), "high": np.reshape(box.high, box.shape)}
    default = folder.path / "exports" / f"{files.slug(chosen.name)}-eta{eta}-seed{seed}.npz"
    path = default if output is None else files.output_path(output, ".npz")
    np.savez(buffer := io.BytesIO(), **arrays)
    files.write_bytes(path, buffer.getvalue())
    return path
