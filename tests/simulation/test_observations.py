"""Networks read categories one-hot wherever they lie in an observation, and dictionaries by their sorted keys."""

import subprocess
import sys
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from gymnax.environments import spaces as gymnax_spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rcai.simulation.observations import Encoding, flatten_observation, locate_categories
from rcai.tasks.spaces import declared_categories

LEAVES = st.sampled_from(
    [
        spaces.Discrete(3),
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [1, 4]], start=[[5, 0], [1, -1]]),
        spaces.MultiBinary(2),
        spaces.Box(-9, 9, (2,)),
    ]
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


@settings(max_examples=15, deadline=None)
@given(SPACES, st.integers(0, 99))
def test_an_observation_is_encoded_as_gymnasium_flattens_it(space, seed):
    space.seed(seed)
    obs = space.sample()
    encoding = Encoding(locate_categories(declared_categories(space), obs))
    flat = np.asarray(flatten_observation(obs))
    expected = spaces.flatten(space, obs).astype(np.float32)
    np.testing.assert_array_equal(encoding.encoder(len(flat))(flat), expected)
    np.testing.assert_array_equal(encoding.encode(obs), expected)
    assert encoding.size(len(flat)) == len(expected)
    assert Encoding.of(encoding.record()) == encoding


class Seen(NamedTuple):
    speed: np.ndarray
    gear: int


def test_categories_are_found_where_the_task_really_puts_them():
    def found(space, obs):
        return locate_categories(declared_categories(space), obs)

    by_name = gymnax_spaces.Dict({"gear": gymnax_spaces.Discrete(5), "speed": gymnax_spaces.Box(0, 1, (2,))})
    assert found(by_name, Seen(np.zeros(2), 1)) == ((2, 0, 5),)
    assert found(by_name, OrderedDict(speed=np.zeros(2), gear=1, extra=0.0)) == ((1, 0, 5),)
    assert found(by_name, np.zeros(3)) == ()
    assert found(spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3, start=1)]), np.zeros(3)) == ((2, 1, 3),)
    assert found(spaces.Discrete(4), np.zeros(4)) == ()
    assert found(spaces.Dict(clock=spaces.Discrete(10**9), day=spaces.Discrete(7)), {"clock": 0, "day": 0}) == (
        (1, 0, 7),
    )


def test_encoding_with_numpy_imports_no_jax():
    program = """
import sys, numpy as np
from rcai.tasks.spaces import declared_categories
from rcai.simulation.observations import Category, Encoding
assert Encoding((Category(1, 7, 2),)).encoder(2)(np.float32([0.5, 8])).tolist() == [0.5, 0, 1]
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
