import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT, invoke

import rcai
from rcai.exact import solve_lqg, solve_tabular
from rcai.solving import problems


def test_an_lqg_file_as_toml_or_npz(tmp_path):
    problem = {
        "A": [[1, 0.1], [0, 1]],
        "B": [[0], [0.1]],
        "Q": [[1, 0], [0, 1]],
        "R": 0.5,
        "Sigma": [[0.01, 0], [0, 0.02]],
    }
    (tmp_path / "a.toml").write_text("".join(f"{key} = {value}\n" for key, value in problem.items()) + "horizon = 4")
    np.savez(tmp_path / "b.npz", **problem, horizon=4)
    for name in ("a.toml", "b.npz"):
        result = invoke("solve", "--eta", "0", "0.3", tmp_path / name, "--dir", tmp_path / "r")
        assert result.exit_code == 0 and "Breakdown: the risk is infinite above η = " in result.stdout
        gains = pd.read_parquet(tmp_path / "r" / "solutions" / name[0] / "gains.parquet").query("eta == 0.3")
        np.testing.assert_array_equal(gains.gain, solve_lqg(**problem, eta=0.3, horizon=4).gains.ravel())


def test_a_tabular_file_and_its_faults(tmp_path):
    text = "transitions = [[[1, 0], [0.5, 0.5]], [[0, 1], [1, 0]]]\ncosts = [[1, 0], [5, 6]]\ngamma = 0.9\neta = 0.2"
    (file := tmp_path / "mdp.toml").write_text(text)
    policy = rcai.solve_file(file, tmp_path / "r").tables["policy"]
    exact = solve_tabular([[[1, 0], [0.5, 0.5]], [[0, 1], [1, 0]]], [[1, 0], [5, 6]], 0.2, gamma=0.9)
    np.testing.assert_array_equal(policy.pivot(index="state", columns="action", values="probability"), exact.policy)
    for old, new, message in (("0.5]", "0.4]", "transitions[0, 1] sums to 0.9"), ("costs", "cost", "mean 'costs'")):
        file.write_text(text.replace(old, new))
        result = invoke("solve", file, "--dir", tmp_path / "bad")
        assert (result.exit_code, (tmp_path / "bad").exists()) == (2, False) and message in result.stderr


def solved(tmp_path, text, name="p.toml", **options):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text(text)
    return rcai.solve_file(file, tmp_path / "r", **options)


SCALAR = "A = 1\nB = 1\nQ = 1\nR = 1\nSigma = 1\n"
MOVES = "transitions = [[[0.9, 0.1], [1, 0]], [[0, 1], [0, 1]]]\n"
GAMBLE = "[[[0, 10], [2, 2]], [[0, 0], [0, 0]]]\neta = 1\nepsilon = 0\n"


def test_files_with_a_cross_term_a_forbidden_action_and_no_discount(tmp_path):
    assert solved(tmp_path, SCALAR).tables["gains"].gain.item() == pytest.approx(0.618034)
    assert solved(tmp_path, SCALAR + "N = 0.5", horizon=1).tables["gains"].gain.item() == 0.5
    text = "transitions = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]\ncosts = [[2, 5], [3, inf]]\ngamma = 0.5"
    tables = solved(tmp_path, text, epsilon=0).tables
    assert tables["values"].value.tolist() == pytest.approx([4, 6])
    assert tables["policy"].probability.tolist() == [1, 0, 1, 0]


def test_costs_of_the_next_state_need_their_own_key_only_where_the_shape_is_ambiguous(tmp_path):
    once = solved(tmp_path, f"{MOVES}costs = {GAMBLE}", horizon=1)
    assert (once.tables["values"].value[0], once.notes) == (2, [])
    timed = solved(tmp_path, f"{MOVES}costs = {GAMBLE}", horizon=2)
    assert timed.tables["values"].value[0] == 0 and timed.notes[0].kind == "ambiguous-costs"
    named = solved(tmp_path, f"{MOVES}transition_costs = {GAMBLE}", horizon=2)
    assert (named.tables["values"].value[0], named.notes) == (4, [])


@pytest.mark.parametrize(
    "line", ["eta = true", "eta = [0, true]", "horizon = true", "gamma = false", "epsilon = true", "N = [[true]]"]
)
def test_a_boolean_is_no_number(tmp_path, line):
    with pytest.raises(rcai.InputError, match=f"{line.split()[0]}.* is true or false"):
        solved(tmp_path, SCALAR + line)


def test_a_solution_replaces_the_one_of_its_name_whole(tmp_path):
    solved(tmp_path, SCALAR, "one/lqg.toml")
    directory = solved(tmp_path, f"{MOVES}costs = {GAMBLE}", "two/lqg.toml", horizon=1).directory
    assert sorted(path.name for path in directory.iterdir()) == ["policy.parquet", "values.parquet"]
    assert list(pd.read_parquet(directory / "values.parquet")) == ["eta", "t", "state", "value"]


def test_tables_that_would_be_too_large_are_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(problems.LQGProblem, "solve", None)
    monkeypatch.setattr(problems.TabularProblem, "solve", None)
    np.savez(tmp_path / "lqg.npz", A=np.eye(60), B=np.ones((60, 1)), Q=np.eye(60), R=1, Sigma=np.eye(60))
    np.savez(tmp_path / "mdp.npz", transitions=np.full((50, 2, 50), 0.02), costs=np.ones((50, 2)))
    for name, horizon, etas in (("lqg", 53_000, 1), ("lqg", 1000, 6), ("mdp", 1_000_000, 1), ("mdp", 10_000, 14)):
        with pytest.raises(rcai.InputError, match="rows, and the limit is 20,000,000"):
            rcai.solve_file(tmp_path / f"{name}.npz", tmp_path / "r", horizon=horizon, eta=range(etas))
    assert not (tmp_path / "r").exists()


def test_solving_a_file_imports_no_jax(tmp_path):
    (file := tmp_path / "p.toml").write_text(SCALAR)
    script = "import sys; from rcai.cli.main import app; app(standalone_mode=False); sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "solve", file, "--dir", tmp_path / "r"], check=True)
    assert (tmp_path / "r" / "solutions" / "p" / "gains.parquet").exists()


def test_the_manual_names_every_function_and_its_examples_run(tmp_path):
    page = (ROOT / "docs" / "exact.md").read_text(encoding="utf-8")
    assert [name for name in rcai.exact.__all__ if f"`{name}`" not in page] == []
    csv, lqg, tabular, python = re.findall(r"```(?:csv|toml|python)\n(.*?)```", page, re.DOTALL)
    parcel = solved(tmp_path, csv, "parcel.csv", terminal="home", epsilon=0, eta=[0, 0.001])
    assert parcel.tables["values"].query("state == 'port'").value.tolist() == [500, 600]
    assert solved(tmp_path, lqg).breakdown > 0.3
    assert solved(tmp_path, tabular).tables["values"].value.tolist() == pytest.approx([3.7 / 0.19, 30])
    exec(python, scope := {})
    assert scope["lqg"].gains.item() == pytest.approx(0.578, abs=5e-4) and scope["mdp"].policy.shape == (10, 2, 2)
