"""`solve --tail`."""

import pandas as pd
import pytest
from support import invoke

import rcai

# A toll of 0 or 4, and then a sure 3 or a gamble on 0 or 5.
ROWS = [
    ("gate", "pay", "road", 0.5, 0),
    ("gate", "pay", "road", 0.5, 4),
    ("road", "sure", "home", 1.0, 3),
    ("road", "gamble", "home", 0.5, 0),
    ("road", "gamble", "home", 0.5, 5),
]
TOLL = {"horizon": 2, "terminal": "home"}


@pytest.fixture
def file(tmp_path):
    pd.DataFrame(ROWS, columns=["state", "action", "next state", "probability", "cost"]).to_csv(tmp_path / "toll.csv")
    return tmp_path / "toll.csv"


def episodes(policy, state, remaining, t=0):
    """The chance and cost of every episode that follows the table, as the manual says to read it."""
    if state == "home":
        return [(1.0, 0)]
    action = policy[(policy.t == t) & (policy.state == state) & (policy.budget_from <= remaining)].action.iloc[-1]
    moves = [row[2:] for row in ROWS if row[:2] == (state, action)]
    return [(p * q, c + rest) for to, p, c in moves for q, rest in episodes(policy, to, remaining - c, t + 1)]


def test_the_tables_reach_a_cvar_that_no_policy_of_the_state_alone_does(file, tmp_path):
    # The worst halves: always sure, 7; always the gamble, (9 + 5)/2; the gamble only after the toll, (9 + 4)/2.
    tables = rcai.solve_file(file, tmp_path / "r", tail=0.5, **TOLL).tables
    start = tables["values"].set_index("state").loc["gate"]
    assert start.cvar == pytest.approx(6.5)
    assert sorted(episodes(tables["policy"], "gate", start.budget)) == [(0.25, 4), (0.25, 9), (0.5, 3)]


def test_the_command_takes_a_tail_for_a_file_and_for_a_task(file, tmp_path):
    result = invoke("solve", file, "--tail", "0.5", "--horizon", "2", "--terminal", "home", "--dir", tmp_path / "r")
    assert result.exit_code == 0 and "6.5" in result.stdout
    task = invoke(
        "solve", "--env", "put", "--env-param", "max_steps_in_episode=3", "--tail", "0.5", "--dir", tmp_path / "r"
    )
    least = rcai.solve(tmp_path / "r", env="put", env_params={"max_steps_in_episode": 3}, tail=0.5).optima[0.0]
    assert f"The least CVaR of the worst 50% of episodes is {least:.6g}." in task.stdout
    assert "--horizon is for a problem file" in invoke("solve", "--horizon", "2", "--dir", tmp_path / "r").stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eta": 0.1}, "no eta"),
        ({"epsilon": 0.1}, "no epsilon"),
        ({"gamma": 0.9}, "--gamma 1"),
        ({"horizon": None}, "needs a horizon"),
        ({"tail": 5}, "at most 1"),
        ({"horizon": 150_000}, r"150,000 steps are too many.*Give a shorter --horizon\.$"),
    ],
)
def test_what_cvar_has_no_use_for_is_refused(file, tmp_path, change, message):
    with pytest.raises(rcai.InputError, match=message):
        rcai.solve_file(file, tmp_path / "r", **TOLL | {"tail": 0.5} | change)
