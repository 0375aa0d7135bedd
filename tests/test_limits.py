import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcai.errors import InputError
from rcai.limits import Limit, parse_limit, parse_limits

NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
SHARES = st.floats(0, 1, exclude_min=True, exclude_max=True)


def test_the_three_kinds_are_read_as_people_type_them():
    assert parse_limits(["mean(info.cost)<=25", " CVaR( cost , .05 ) ≤ −2.9e3", "mean(info.cost) <= 25.0"]) == (
        Limit("mean", "info.cost", 25),
        Limit("cvar", "cost", -2900, tail=0.05),
    )
    assert parse_limits("chance(info.heat.core > 500) <= 0.01") == (Limit("chance", "info.heat.core", 0.01, 500),)


@given(NUMBERS, SHARES)
def test_a_limit_reads_back_from_its_text(number, share):
    for limit in (Limit("chance", "cost", share, number), Limit("cvar", "info.x", number, tail=share)):
        assert parse_limit(str(limit)) == limit


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mean(cost) >= 3", "Cannot read"),
        ("mean(cost) <= 1 + 1", "Cannot read"),
        ("mean(reward) <= 1", "Cannot read"),
        ("chance(cost > 1) <= 0,01", "Cannot read"),
        ("chance(cost > 1) <= 5", "write 0.01 for 1%"),
        ("chance(cost > 1) <= 0", "above 0"),
        ("cvar(cost, 5) <= 1", "the tail must be"),
        ("mean(cost) <= 1e999", "finite"),
        ("mean(info.scenario) <= 1", "has no sum"),
    ],
)
def test_anything_else_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_limit(text)
