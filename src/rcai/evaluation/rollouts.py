"""Run a policy for whole episodes. An episode's starts and noise depend on its set and its number alone."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from rcai import devices
from rcai.envs.notes import setting_notes
from rcai.envs.records import fit
from rcai.envs.simulator import PERTURBATIONS, Episode, Physics, Simulator, choose, prepare
from rcai.errors import InputError
from rcai.evaluation.choosing import chosen_task
from rcai.evaluation.controllers import as_act
from rcai.evaluation.saved import Policy
from rcai.policies.actor import View
from rcai.tasks import DEFAULT

MAX_EPISODES = 1_000_000
CPU_BLOCK = 250
"""This many episodes at once stay within a core's cache."""
_COMMON, _PER_SEED = 0xE7A1, 0xE7A2  # these set evaluation seed s apart from training seed s


def check_episodes(episodes: int, seed: int) -> None:
    if isinstance(episodes, bool) or not (isinstance(episodes, int | np.integer) and 1 <= episodes <= MAX_EPISODES):
        raise InputError(f"episodes must be a whole number from 1 to {MAX_EPISODES:,}, not {episodes}.")
    _check_seed("evaluation", seed)


def _check_seed(kind: str, seed: int) -> None:
    if isinstance(seed, bool) or not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise InputError(f"The {kind} seed must be a whole number from 0 to {2**32 - 1}, not {seed}.")


class EpisodeSet(NamedTuple):
    """Each training seed has a set of its own, so seeds are independent and agents of one seed are paired."""

    eval_seed: Any
    training_seed: Any = None
    """None for the set that belongs to no training seed."""

    def key(self) -> jax.Array:
        root = jax.random.key(jnp.uint32(self.eval_seed))
        if self.training_seed is None:
            return jax.random.fold_in(root, _COMMON)
        return jax.random.fold_in(jax.random.fold_in(root, _PER_SEED), self.training_seed)


class Trace(NamedTuple):
    """An episode step by step. After its end the observation stands still, and `alive` is false."""

    obs: Any
    """[horizon + 1, ...]"""
    actions: Any
    """[horizon, ...]"""
    costs: Float[Array, " horizon"]
    alive: Any


@dataclass(frozen=True)
class Rollout:
    """What is fixed when episodes compile."""

    simulator: Simulator
    act: Callable[[Any, View, Any], Any]
    """(arrays, view, key) → action, as an `Actor` is."""
    sampled: bool

    def run(self, arrays: Any, physics: Physics, key: jax.Array) -> tuple[jax.Array, Trace]:
        """One episode's undiscounted cost, and its trace."""
        reset_key, env_key, action_key = jax.random.split(key, 3)

        def step(carry: tuple[Episode, jax.Array, jax.Array], t: jax.Array) -> tuple[Any, Trace]:
            episode, spent, ended = carry
            noise_key = jax.random.fold_in(action_key, t) if self.sampled else None
            action = self.act(arrays, View(episode.obs, t, spent), noise_key)
            after, outcome = self.simulator.step(jax.random.fold_in(env_key, t), episode, action, physics)
            carry = choose(ended, carry, (after, spent + outcome.cost, outcome.done))
            return carry, Trace(carry[0].obs, action, jnp.where(ended, 0.0, outcome.cost), ~ended)

        first = self.simulator.reset(reset_key, physics)
        start = first, jnp.float32(0), jnp.array(False)
        (_, cost, _), trace = jax.lax.scan(step, start, jnp.arange(self.simulator.task.horizon))
        obs = jax.tree.map(lambda head, rest: jnp.concatenate([head[None], rest]), first.obs, trace.obs)
        return cost, trace._replace(obs=obs)

    def block(
        self, arrays: Any, episodes: EpisodeSet, physics: Physics, numbers: UInt32[Array, " block"]
    ) -> tuple[Float[Array, " block"], Trace]:
        keys = jax.vmap(partial(jax.random.fold_in, episodes.key()))(numbers)
        return jax.vmap(partial(self.run, arrays, physics))(keys)

    def costs(self, *arguments: Any) -> Float[Array, " block"]:
        """The costs of `block`. XLA then drops the traces."""
        return self.block(*arguments)[0]


@partial(jax.jit, static_argnums=(0, 4))
def traces(rollout: Rollout, arrays: Any, episodes: EpisodeSet, physics: Physics, count: int) -> Trace:
    """The first `count` episodes of a set, each array with those on its first axis."""
    return rollout.block(arrays, episodes, physics, jnp.arange(count, dtype=jnp.uint32))[1]


def episode_blocks(episodes: int, block: int = CPU_BLOCK) -> np.ndarray:
    """Episode numbers [blocks, size]; the last block may run over."""
    size = min(block, episodes)
    return np.arange(-(-episodes // size) * size, dtype=np.uint32).reshape(-1, size)


def evaluate(
    policy: Callable[..., Any],
    env: str = DEFAULT,
    env_params: Mapping[str, Any] | None = None,
    episodes: int = 1000,
    seed: int = 0,
    training_seed: int | None = None,
    **task_settings: Any,
) -> np.ndarray:
    """One undiscounted cost per episode, for any JAX function (obs, key) → action of one observation.

    A policy with a keyword-only argument `time` or `spent` gets the steps taken, or the cost so far.
    `env_params` may also hold `action_noise`, `obs_noise` and `action_delay`. With a `training_seed`, the
    episodes are those that `rcai robustness --eval-seed <seed>` gives the agents of that training seed.
    `task_settings` are those of `train` that describe the task: `env_args`, `horizon` and `hazard`.
    """
    check_episodes(episodes, seed)
    if training_seed is not None:
        _check_seed("training", training_seed)
    setting = dict(env_params or {})
    own = {name: value for name, value in setting.items() if name not in PERTURBATIONS}
    task = chosen_task(env, task_settings | {"env_params": own}).task
    simulator, physics = prepare(task, setting)
    if isinstance(policy, Policy):
        simulator = fit(simulator, policy.actor.actions, policy.actor.obs_size, policy.actor.categories)
    for note in (*task.remarks, *setting_notes(task, setting)):
        warnings.warn(note, stacklevel=2)
    rollout = Rollout(simulator, as_act(policy, simulator.task), sampled=True)
    chosen = EpisodeSet(np.uint32(seed), None if training_seed is None else np.uint32(training_seed))
    blocks = episode_blocks(episodes)
    lanes, lowered = devices.lanes(), jax.jit(partial(rollout.costs, None, chosen)).lower(physics, blocks[0])
    program = lowered.compile(devices.compiler_options(lanes[0]))
    costs = devices.in_lanes(partial(program, physics), blocks, len(lanes))
    return np.concatenate(costs, dtype=np.float64)[:episodes]
