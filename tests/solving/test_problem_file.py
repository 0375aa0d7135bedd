import numpy as np
import pandas as pd
from support import invoke

import rcai
from rcai.exact import solve_lqg, solve_tabular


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
