"""`rcai add FILE.csv`: results from elsewhere, as people and spreadsheets save them."""

import datetime
from pathlib import Path

import baseline_tasks as market
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import contents, invoke, table

import rcai
from rcai.notices import kinds
from rcai.training.results import read_results

FILE = Path(market.__file__)
ENV = f"{FILE}:Market"
FORESIGHT = np.maximum(market.prices(2017)[:, : market.STEPS], 0).sum(1).astype(float)


def written(path, rewards=FORESIGHT, days=range(market.DAYS)):
    pd.DataFrame({"scenario": days, "reward": rewards}).to_csv(path)
    return path


def test_results_are_stored_at_once_compared_left_alone_and_kept_in_order(tmp_path, undrawn):
    file, folder = written(tmp_path / "foresight.csv"), tmp_path / "r"
    result = invoke("add", file, "--env", ENV, "--env-arg", "year=2017", "--name", "bound", "--dir", folder)
    assert result.exit_code == 0, result.output
    rows = table(folder, "robustness")
    np.testing.assert_allclose(rows.sort_values("info_scenario").cost, -FORESIGHT)
    assert rcai.report(folder).summary["mean"].item() == pytest.approx(-FORESIGHT.mean())
    assert "results-kept" in kinds(rcai.robustness(folder).notes)

    rcai.add(f"{FILE}:sell", folder, env=ENV, name="sell")
    rcai.robustness(folder, env_args={"year": 2017}, episodes=20, eval_seed=1, deterministic=True)
    pd.testing.assert_frame_equal(table(folder, "robustness").query("variant == 'bound'")[list(rows)], rows)
    compared = rcai.report(folder, baseline="sell").comparisons.query("variant == 'bound' and metric == 'mean'")
    selling = [market.plain_cost(market.sell, day, 2017) for day in range(market.DAYS)]
    assert compared.difference.item() == pytest.approx(np.mean(-FORESIGHT - selling), rel=1e-5)

    for refused in (
        lambda: rcai.certify(folder, "chance(cost > 0) <= 0.5", variant="bound"),
        lambda: rcai.episodes(folder, variant="bound"),
        lambda: rcai.episodes(folder, variant="sell", baseline="bound"),
        lambda: rcai.export(folder, variant="bound"),
        lambda: rcai.export(folder, variant="bound", best=True),
        lambda: rcai.load_policy(folder, variant="bound"),
        lambda: rcai.train(folder, from_variant="bound"),
    ):
        with pytest.raises(rcai.InputError, match="bound holds results from foresight"):
            refused()

    rcai.rename(folder, "bound", "oracle")
    rcai.merge(other := tmp_path / "other", folder)
    assert table(other, "robustness").query("variant == 'oracle'").cost.tolist() == rows.cost.tolist()
    assert rcai.plot(other) and set(rcai.status(other).variant) == set(rcai.list_variants(other).variant)
    rcai.remove(other, "oracle")
    assert set(table(other, "robustness").variant) == {"sell"}


def test_a_corrected_file_replaces_its_rows_and_a_faulty_one_changes_nothing(tmp_path):
    file, folder = written(tmp_path / "foresight.csv"), tmp_path / "r"
    task = {"env": ENV, "env_args": {"year": 2017}}
    assert rcai.add(file, folder, **task) == rcai.add(file, folder, **task) == "Market-foresight-year2017"
    with pytest.warns(UserWarning, match="take the place"):
        rcai.add(written(file, 2 * FORESIGHT), folder, **task)
    np.testing.assert_allclose(table(folder, "robustness").sort_values("info_scenario").cost, -2 * FORESIGHT)

    before = contents(folder)
    with pytest.raises(
        rcai.InputError, match=r"Unknown to the task: '20' on line 21\. Missing: (0, 5|5, 0)\. Repeated: 4\."
    ):
        rcai.add(written(file, days=[1, 2, 3, 4, 4, *range(6, 21)]), folder, **task)
    with pytest.raises(rcai.InputError, match="no list of the scenarios of pendulum"):
        rcai.add(file, folder)
    assert contents(folder) == before

    with pytest.warns(UserWarning, match="keeps the numbers of another foresight.csv"):
        rcai.add(written(file), folder, name="first", **task)


def test_a_study_adds_dated_results_with_the_tasks_own_weights(tmp_path, undrawn, monkeypatch):
    monkeypatch.setattr("rcai.evaluation.scenarios._UNEVEN_DRAWS", 1)
    written(tmp_path / "days.csv", [100.0] + [0.0] * 19, [f"{day}.01.2016" for day in range(1, 21)])
    (study := tmp_path / "study.toml").write_text(
        f'env = "{ENV}"\nenv_args = {{ dated = true, uneven = true }}\nvariant = []\n[[add]]\ncontroller = "days.csv"'
    )
    mean = rcai.run(study, tmp_path / "r").report.summary["mean"].item()
    assert mean == pytest.approx(-100 * 3 / 22, rel=0.15)
    assert table(tmp_path / "r", "robustness").query("cost < 0").info_scenario.item() == "2016-01-01"


CLEAN = "scenario,cost\n7,1250.5\n12,-3.25\n1200,0\n"
SAVED = {
    "excel": "\ufeff" + CLEAN.replace("\n", ",,\r\n") + ",,,\r\n",
    "german": "sep=;\nScenario;Cost (€)\n7;1.250,50 €\n12;-3,25 €\n1.200;0,00 €\n",
    "units": "Scenario (day);Cost (EUR)\n7;1250,5\n12;-3,25\n1200;0\n",
    "tabs": " SCENARIO \tCost [$]\n12\t−3.25\n\n1200\t0\n7\t1 250.5\n",
    "accounts": 'Scenario\nscenario,Reward\n7,"($1,250.50)"\n12,$3.25\n"1,200",$0.00\nTotal,"(1,247)"\nSource\n',
    "pandas": ",scenario,solver,cost\n0,7.0,highs,1250.5\n1,12.0,highs,-3.25\n2,1200.0,highs,0.0\n3,,,1247.25\n",
    "accounting": "scenario\tcost_usd\n7\t $1,250.50 \n12\t $(3.25)\n1200\t $-   \n",
    "zeros": "scenario,cost\n0007,1.2505E+03\n'0012,-3.25\n1200,-0\n",
    "both": "scenario,reward,cost\n7,-1250.5,1250.5\n12,3.25,-3.25\n1200,0,0\n",
}


def read(folder, text, scenarios=(7, 12, 1200)):
    (folder / "r.csv").write_text(text, encoding="utf-8")
    return read_results(folder / "r.csv", scenarios).tolist()


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, form):
    assert read(tmp_path, SAVED[form]) == [1250.5, -3.25, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("cost", "profit"), "no column headed cost or reward"),
        (CLEAN.replace("cost", "Cost (k$)"), "converts no units"),
        (CLEAN.replace("-3.25", ""), "line 3: the cost '' is not a number"),
        (CLEAN.replace("-3.25", "inf"), "line 3: the cost is infinite"),
        (CLEAN.replace("1250.5", "1,250.5"), "line 2: there are more cells than headings"),
        (CLEAN.replace("1250.5", "1,250.5").replace("cost", "cost,note"), "line 2: '1,250.5' may be one number"),
        (CLEAN.replace("\n12,", "\n,4\n12,"), "Unknown to the task: '' on line 3"),
        (CLEAN.replace("12,", "12.5,"), "'12.5' on line 3. Missing: 12"),
        ("scenario;cost\n7;1.250\n12;3\n1200;0\n", "line 2: '1.250' could be 1.25 or 1250"),
        (SAVED["both"].replace("12,3.25", "12,9"), "line 3: the cost is not minus the reward"),
    ],
    ids=range(10),
)
def test_what_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(rcai.InputError, match=message):
        read(tmp_path, text)


TASKS_FORMATS = ["%Y-%m-%d", "%Y-%m-%d 00:00:00", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y"]
FORMATS = [*TASKS_FORMATS, "%-m/%-d/%y 0:00", "%d.%m.%Y", "%d-%b-%y", "%Y/%m/%d", "%Y-%m-%dT00:00:00+10:00", "serial"]


@given(st.integers(0, 3000), st.sampled_from(TASKS_FORMATS), st.sampled_from(FORMATS))
def test_dates_in_any_format_find_their_own_scenarios(tmp_path_factory, first, ours, theirs):
    days = [datetime.date(2015, 1, 1) + datetime.timedelta(first + i) for i in range(45)]
    labels = [(day - datetime.date(1899, 12, 30)).days if theirs == "serial" else day.strftime(theirs) for day in days]
    text = "scenario,cost\n" + "".join(f"{label},{i}\n" for i, label in reversed(list(enumerate(labels))))
    assert read(tmp_path_factory.getbasetemp(), text, [day.strftime(ours) for day in days]) == list(range(45))


def test_dates_that_fit_in_either_order_are_refused(tmp_path):
    with pytest.raises(rcai.InputError, match="'1/2/2017' could be 2017-01-02 or 2017-02-01"):
        read(tmp_path, "scenario,cost\n1/2/2017,1\n2/1/2017,2\n", ["2017-01-02", "2017-02-01"])
