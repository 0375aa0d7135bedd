from collections import namedtuple
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rcai.learning.environments import Environments
from rcai.simulation.player import Player

Start = namedtuple("Start", "state")


def counting(resets, costly):
    """The count is taken by a pure function, which XLA is free to move as it would a costly reset."""

    def counted(bits):
        resets.append(bits)
        return np.asarray(bits, np.float32)

    @jax.jit  # as in gymnax and Playground, which hides its length from a glance
    def reset(key, task_params, replacing=None):
        like = jax.ShapeDtypeStruct((), jnp.float32)
        start = jax.pure_callback(counted, like, jax.random.bits(key), vmap_method="expand_dims")
        return Start(jax.lax.scan(lambda x, _: (jnp.abs(x), None), start, length=1000)[0] if costly else start)

    task = SimpleNamespace(is_gym=False, check_signals=lambda names: None)
    return Player(SimpleNamespace(reset=reset, task=task), SimpleNamespace(start=tuple))


def run(environments, ending):
    """100 steps, at every 40th of which the episodes of `ending` are over."""

    def step(t, state):
        plays = state[0]._replace(over=(t % 40 == 39) & jnp.array(ending))
        return environments.restart(jax.random.fold_in(key, t), {}, plays, state[1])

    key = jax.random.key(0)
    return np.asarray(jax.jit(lambda: jax.lax.fori_loop(0, 100, step, environments.start(key, {})))()[0].episode.state)


@pytest.mark.parametrize("lockstep", [False, True])
def test_a_reset_is_computed_only_when_a_used_spare_is_needed(lockstep):
    resets = []
    episodes = run(Environments(counting(resets, costly=lockstep), 4, lockstep), [False, True, True, True])
    assert len(resets) == 3
    np.testing.assert_array_equal(episodes, np.float32([resets[0][0], *resets[2][1:]]))


@pytest.mark.parametrize(("lockstep", "costly", "count"), [(False, False, 3), (True, True, 3), (True, False, 101)])
def test_a_single_environment_draws_a_reset_at_every_step_only_in_lockstep_and_if_it_is_cheap(lockstep, costly, count):
    resets = []
    run(Environments(counting(resets, costly), 1, lockstep), [True])
    assert len(resets) == count
