import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcai import InputError, parsing


@pytest.mark.parametrize("words", [["1,25", "1,5"], ["1,25 1,5"], ["1", "1,5"], ["−0,5,", "0,5"], ["0,01"]])
def test_what_may_be_a_decimal_comma_is_refused(words):
    with pytest.raises(InputError, match="point"):
        parsing.numbers(words, "--lengths")
    with pytest.raises(InputError, match="point"):
        parsing.assignments([f"m={words[0]}", *words[1:]], "--vary", "NAME=V1,V2")


@given(st.lists(st.integers(-99, 99) | st.floats(-9, 9), min_size=1), st.sampled_from([" ", ",", ", "]))
def test_numbers_with_one_kind_of_separator_are_read(values, separator):
    assert parsing.numbers(separator.join(map(str, values)).split(), "--eta") == values


def test_arguments_of_a_constructor():
    words = ["jobs=20", "rate=−1e-2", "hard=true", "size=[3,4]", "file=2020-01.csv", "code='7'", "top-k=None"]
    expected = {"jobs": 20, "rate": -0.01, "hard": True, "size": [3, 4], "file": "2020-01.csv", "code": "7"}
    assert parsing.env_args(words) == expected | {"top_k": None}
    for bad in (["jobs"], ["a=1", "a=2"], ["rate=0,5"]):
        with pytest.raises(InputError, match="--env-arg"):
            parsing.env_args(bad)
