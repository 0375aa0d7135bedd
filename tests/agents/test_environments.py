from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from rcai.agents.environments import Environments


def test_a_reset_is_computed_only_when_a_spent_spare_is_needed():
    """The count is taken by a pure function, which XLA is free to move as it would a costly reset."""
    resets = []

    def counted(bits):
        resets.append(bits)
        return np.asarray(bits, np.float32)

    def reset(key, physics):
        like = jax.ShapeDtypeStruct((), jnp.float32)
        return jax.pure_callback(counted, like, jax.random.bits(key), vmap_method="expand_dims")

    environments = Environments(SimpleNamespace(reset=reset), 4)

    @jax.jit
    def run(key):
        def step(t, state):
            ended = (t % 40 == 39) & (jnp.arange(4) > 0)
            return environments.restart(jax.random.fold_in(key, t), {}, state, ended)

        return jax.lax.fori_loop(0, 100, step, environments.start(key, {}))

    episodes = np.asarray(run(jax.random.key(0))["episode"])
    assert len(resets) == 3
    np.testing.assert_array_equal(episodes, np.float32([resets[0][0], *resets[2][1:]]))
