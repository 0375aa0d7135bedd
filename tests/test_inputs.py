"""A refusal shows the value as it was given, however near to the bound."""

import pytest

import rcai
from rcai.exact import solve_lqg, solve_tabular
from rcai.inputs import distinct_etas


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distinct_etas(1_000_001), "at most 1,000,000, not 1000001"),
        (lambda: distinct_etas(float("nan")), "not nan"),
        (lambda: solve_tabular([[[1]]], [[1]], gamma=1.0000001), "and 1, not 1.0000001"),
        (lambda: solve_tabular([[[1]]], [[1]], eta=-1.66667, epsilon=0.6), "= -1.6666666666666667, not -1.66667"),
        (lambda: solve_lqg(1, 1, 1, 1, 1, eta=0.5000001), "infinite at eta = 0.5000001"),
    ],
)
def test_a_refused_value_is_not_rounded_into_its_bound(call, message):
    with pytest.raises(rcai.InputError, match=message):
        call()
