"""Run a policy on common starts and noise: episode i's random numbers depend on the seed and i alone."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcai.envs.registry import load_task, locate
from rcai.envs.simulator import Episode, Physics, Simulator, choose, prepare
from rcai.errors import InputError

MAX_EPISODES = 1_000_000
CPU_BLOCK = 250
"""This many episodes at once stay within a core's cache."""
_EVALUATION = 0xE7A1  # sets evaluation seed s apart from training seed s

Act = Callable[[Any, Any, jax.Array | None], Any]
"""(weights, observation, key) → action"""


def check_episodes(episodes: int, seed: int) -> None:
    if not (isinstance(episodes, int | np.integer) and 1 <= episodes <= MAX_EPISODES):
        raise InputError(f"episodes must be a whole number from 1 to {MAX_EPISODES:,}, not {episodes}.")
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise InputError(f"The evaluation seed must be a whole number from 0 to {2**32 - 1}, not {seed}.")


class _Rollout:
    """One episode of one policy."""

    def __init__(
        self,
        simulator: Simulator,
        act: Act,
        sampled: bool,
        weights: Any,
        physics: Physics,
        seed: Any,
        index: Any,
    ) -> None:
        self.simulator, self.act, self.sampled, self.weights, self.physics = (
            simulator,
            act,
            sampled,
            weights,
            physics,
        )
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), _EVALUATION), index)
        self.reset_key, self.env_key, self.action_key = jax.random.split(key, 3)

    def start(self) -> tuple[Episode, jax.Array, jax.Array]:
        return self.simulator.reset(self.reset_key, self.physics), jnp.float32(0), jnp.array(False)

    def step(self, carry: tuple[Episode, jax.Array, jax.Array], t: jax.Array) -> tuple[Any, Any]:
        episode, cost, ended = carry
        action = self.act(self.weights, episode.obs, jax.random.fold_in(self.action_key, t) if self.sampled else None)
        after, outcome = self.simulator.step(jax.random.fold_in(self.env_key, t), episode, action, self.physics)
        carry = choose(ended, carry, (after, cost + outcome.cost, outcome.done))
        return carry, carry[0].obs

    def run(self) -> tuple[jax.Array, Any]:
        """The undiscounted cost, and the observations [horizon + 1, ...], which stand still after the end."""
        start = self.start()
        (_, cost, _), obs = jax.lax.scan(self.step, start, jnp.arange(self.simulator.task.horizon))
        return cost, jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), start[0].obs, obs)


def block_costs(
    simulator: Simulator, act: Act, sampled: bool, weights: Any, physics: Physics, seed: Any, indices: Any
) -> jax.Array:
    """The costs of one agent in the episodes `indices`."""
    return jax.vmap(lambda i: _Rollout(simulator, act, sampled, weights, physics, seed, i).run()[0])(indices)


@partial(jax.jit, static_argnums=(0, 1, 2, 6))
def trajectories(
    simulator: Simulator, act: Act, sampled: bool, weights: Any, physics: Physics, seed: Any, episodes: int
) -> Any:
    """The observations [episodes, horizon + 1, ...] of the first episodes."""
    rollout = partial(_Rollout, simulator, act, sampled, weights, physics, seed)
    return jax.vmap(lambda i: rollout(i).run()[1])(jnp.arange(episodes, dtype=jnp.uint32))


def episode_blocks(episodes: int, block: int = CPU_BLOCK) -> np.ndarray:
    """Episode numbers [blocks, size]; the last block may run over."""
    size = min(block, episodes)
    return np.arange(-(-episodes // size) * size, dtype=np.uint32).reshape(-1, size)


def evaluate(
    policy: Callable[[Any, jax.Array], Any],
    env: str = "pendulum",
    env_params: Mapping[str, float] | None = None,
    episodes: int = 1000,
    seed: int = 0,
) -> np.ndarray:
    """One undiscounted cost per episode, for any JAX function (obs, key) → action of one observation.

    `env_params` may also hold `action_noise`, `obs_noise` and `action_delay`. The starts and the noise
    are those of `rcai robustness --eval-seed <seed>`.
    """
    check_episodes(episodes, seed)
    simulator, physics = prepare(load_task(*locate(env)), env_params or {})

    def act(_: None, obs: Any, key: jax.Array | None) -> Any:
        action = jnp.asarray(policy(obs, key))  # type: ignore[arg-type]
        if action.size != simulator.task.actions.idle().size:
            raise InputError(f"{env} takes actions of shape {simulator.task.actions.shape}, not {action.shape}.")
        return action

    costs = jax.jit(partial(block_costs, simulator, act, True, None))
    blocks = [costs(physics, np.uint32(seed), indices) for indices in episode_blocks(episodes)]
    return np.concatenate(blocks, dtype=np.float64)[:episodes]
