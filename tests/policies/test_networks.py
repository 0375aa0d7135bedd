from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rcai.policies import arithmetic
from rcai.policies.networks import MLP, first_weights, outputs_of


def plainly(weights, x):
    for i in range(3):
        x = jnp.einsum("...i,io->...o", x, weights[f"w{i}"]) + weights[f"b{i}"][None, None]
        x = jnp.tanh(x) if i < 2 else x
    return x


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("tensorfloat32", 1e-2), ("bfloat16", 5e-2)])
def test_the_written_out_gradient_is_autodiffs(precision, tolerance):
    """The layers widen, keep their size and narrow, so each operand in turn is the one transposed."""
    network = MLP((6, 6), 2, "tanh", precision, arithmetic.multiply_in_training)
    weights, x = (
        first_weights(network, jax.random.key(0), 3),
        np.random.default_rng(0).normal(size=(4, 5, 3)).astype("f4"),
    )
    ours, theirs = (
        jax.jit(jax.grad(lambda *inputs, at=at: jnp.sin(at(*inputs)).sum(), (0, 1)))(weights, x)
        for at in (partial(outputs_of, network), plainly)
    )
    for one, other in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        assert one.dtype == np.float32
        np.testing.assert_allclose(one, other, atol=tolerance * np.abs(other).max())
