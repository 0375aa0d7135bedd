"""What robustness.parquet holds beside the cost, as rcai and pandas read it back."""

import numpy as np
import pandas as pd
import pytest
from invented import invent

import rcai
from rcai.limits import SCENARIO
from rcai.store.episodes import RESET_SEED, EvaluationProtocol, list_evaluations, save_evaluation
from rcai.store.folder import Folder

AGENTS = ((0.0, 0), (0.0, 1))
COSTS = np.array([[1.0, 2.0, 3.0], [np.nan] * 3])
NUMBERS = np.array([[20170101, 7, 2**53], [np.nan] * 3])
DATES = np.array([["2017-01-01", "nan", "2017-01-01"], [None, np.nan, None]], object)


def save(path, name, recorded, way=(0, False)):
    folder = Folder(path)
    if not folder.exists or folder.get(name) is None:
        invent(path, name, {0: np.ones((2, 3))})
    save_evaluation(folder, folder.get(name), EvaluationProtocol(*way), {}, AGENTS, COSTS, recorded=recorded)


def evaluation(path, name):
    (found,) = list_evaluations(Folder(path), Folder(path).select(name))
    return found


def test_numbered_scenarios_and_reset_seeds_stay_numbers(tmp_path):
    seeds = np.array([[0, 2**32 - 1, 2**53 - 1], [4, 5, 6]])
    save(tmp_path, "numbered", {SCENARIO: NUMBERS, RESET_SEED: seeds})
    found, rows = evaluation(tmp_path, "numbered"), pd.read_parquet(tmp_path / "robustness.parquet")
    np.testing.assert_array_equal(found.load(SCENARIO)[2], NUMBERS)
    np.testing.assert_array_equal(found.scenario_codes(), NUMBERS)
    np.testing.assert_array_equal(found.load(RESET_SEED)[2], seeds)
    assert found.has(RESET_SEED) and found.recorded == (SCENARIO,)
    assert (rows.info_scenario.dtype, rows.reset_seed.dtype) == (np.float64, np.int64)


@pytest.mark.parametrize("names", [("dated", "numbered"), ("numbered", "dated")])
@pytest.mark.parametrize("is_merged", [False, True])
def test_dates_and_numbers_share_a_table_and_each_comes_back_as_it_was(tmp_path, names, is_merged):
    for name in names:
        path = tmp_path / (name if is_merged else "all")
        save(path, name, {SCENARIO: DATES if name == "dated" else NUMBERS})
        if is_merged:
            rcai.merge(tmp_path / "all", path)
    column = pd.read_parquet(tmp_path / "all" / "robustness.parquet").set_index("variant").info_scenario
    assert column["numbered"].dropna().tolist() == ["20170101", "7", str(2**53)]
    assert column["dated"].dropna().tolist() == DATES[0].tolist()
    np.testing.assert_array_equal(evaluation(tmp_path / "all", "numbered").load(SCENARIO)[2], NUMBERS)

    dated = evaluation(tmp_path / "all", "dated")
    assert dated.load(SCENARIO)[2].tolist() == [DATES[0].tolist(), [None] * 3]
    codes = dated.scenario_codes()
    assert codes[0, 0] == codes[0, 2] != codes[0, 1] and np.isnan(codes[1]).all()


def test_scenarios_that_a_float_would_confuse_are_kept_apart(tmp_path):
    nanoseconds = 1_483_228_800_000_000_000 + np.arange(6).reshape(2, 3)
    save(tmp_path, "stamped", {SCENARIO: nanoseconds})
    assert evaluation(tmp_path, "stamped").load(SCENARIO)[2].tolist() == nanoseconds.astype(str).tolist()


def test_grouping_by_the_way_of_evaluating_loses_no_row(tmp_path):
    save(tmp_path, "tested", {})
    save(tmp_path, "tested", {}, way=(0, False, '{"year": 2017}', "5d41402abc"))
    rows = pd.read_parquet(tmp_path / "robustness.parquet")
    assert rows.groupby(["eval_seed", "deterministic", "env_args", "env_hash"]).size().tolist() == [6, 6]
