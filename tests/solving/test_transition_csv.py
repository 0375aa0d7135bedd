"""Tabular problems with a row per transition, as spreadsheets save them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import invoke

import rcai
from rcai.exact import solve_tabular

SHIPPING = """state,action,next state,probability,cost
port,sail,café,0.75,0
port,sail,café,0.25,2000.5
port,truck,café,1,600
"""
ENDS = {"terminal": "café", "epsilon": 0}


def solved(tmp_path, text, **options):
    (file := tmp_path / "p.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return rcai.solve_file(file, tmp_path / "r", **options)


def test_two_rows_of_one_transition_are_two_outcomes_and_labels_come_back(tmp_path):
    (file := tmp_path / "p.csv").write_text(SHIPPING, encoding="utf-8")
    options = ["--eta", "0", "0.001", "--terminal", "café", "--horizon", "3", "--epsilon", "0"]
    result = invoke("solve", file, *options, "--dir", tmp_path / "r")
    assert result.exit_code == 0 and "port" in result.stdout and "500.125" in result.stdout
    policy = pd.read_parquet(tmp_path / "r" / "solutions" / "p" / "policy.parquet").query("t == 0 and probability > 0")
    assert policy[["eta", "state", "action"]].values.tolist() == [[0, "port", "sail"], [0.001, "port", "truck"]]
    values = solved(tmp_path, SHIPPING, eta=1e-4, **ENDS).tables["values"]
    assert values.state.tolist() == ["port", "café"]
    assert values.value.tolist() == pytest.approx([np.log(0.75 + 0.25 * np.exp(0.20005)) / 1e-4, 0])


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([{"horizon": 2}, {"gamma": 0.5}]), st.sampled_from([0, 0.3]))
def test_rows_in_any_order_give_the_solution_of_the_arrays(tmp_path_factory, seed, steps, epsilon):
    rng = np.random.default_rng(seed)
    p, c = rng.dirichlet(np.ones(3), (3, 2)), rng.normal(size=(3, 2, 3))
    c[rng.integers(3), 1] = np.inf
    rows = [f"{x},{u},{y},{p[x, u, y]},{-c[x, u, y]}" for x, u, y in rng.permutation(np.argwhere(c < np.inf))]
    text = "\n".join(["idstatefrom,idaction,idstateto,probability,reward", *rows])
    result = solved(tmp_path_factory.mktemp("csv"), text, eta=0.8, epsilon=epsilon, **steps)
    expected = solve_tabular(p, c, 0.8, epsilon=epsilon, **steps)
    np.testing.assert_allclose(result.tables["values"].value, expected.values.ravel(), atol=1e-10)
    np.testing.assert_allclose(result.tables["policy"].probability, expected.policy.ravel(), atol=1e-10)
    assert [note.kind for note in result.notes] == ["negated-rewards"]


def test_an_episode_that_has_ended_earns_no_entropy_and_pays_nothing(tmp_path):
    text = "s,a,s',p,c,done\n0,0,1,1,3,{}\n1,0,1,1,7,\n1,1,1,1,7,\n"
    assert solved(tmp_path, text.format("TRUE"), horizon=5).tables["values"].value[0] == 3
    assert solved(tmp_path, text.format(""), horizon=5, terminal=[1]).tables["values"].value[0] == 3
    going_on = solved(tmp_path, text.format("FALSE"), horizon=5)
    assert going_on.tables["values"].value[0] == pytest.approx(3 + 4 * (7 - np.log(2)))
    assert going_on.notes[0].kind == "default-epsilon"


@pytest.mark.parametrize("spelling", ["Port", "port.", "#port"])
def test_a_state_spelt_in_two_ways_gets_a_note(tmp_path, spelling):
    (note,) = solved(tmp_path, SHIPPING.replace("port,truck", f"{spelling},truck"), **ENDS).notes
    assert note.kind == "similar-states" and f"'{spelling}'" in note


SAVED = {
    "excel": "\ufeff" + SHIPPING.replace("\n", ",,\r\n") + ",,,,,,\r\n",
    "german": "sep=;\n" + SHIPPING.replace(",", ";").replace(".", ",").replace("2000", "2.000"),
    "tabs": SHIPPING.replace(",", "\t"),
    "title": "Shipping, 2024\n\n" + SHIPPING.replace("state,action,next state", "State, Action ,Next_State"),
    "formats": SHIPPING.replace("0.75", "75%").replace("0.25", "1/4").replace("2000.5", '"$2,000.50"'),
    "rewards": SHIPPING.replace("cost", "Reward (€)").replace("2000.5", "(2 000.5)").replace("600", "−600"),
    "joined": SHIPPING.replace("port,truck", "# by road\n" + SHIPPING.splitlines()[0] + "\nport,truck"),
    "accents": SHIPPING.replace("é", "e\u0301", 1),
    "notes": SHIPPING.replace("cost", "cost,note").replace(
        "600", '600,"by road, with tolls, fuel, food, and\nsleep, too"'
    ),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(SHIPPING.splitlines())),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, form):
    values = solved(tmp_path, SAVED[form], eta=[0, 1], **ENDS).tables["values"]
    assert values.values.tolist() == [[0, "port", 500.125], [0, "café", 0], [1, "port", 600], [1, "café", 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHIPPING.replace("0.25", "0.2"), "line 2: the probabilities of state 'port' and action 'sail' sum to 0.95"),
        (SHIPPING.replace("truck,café", "truck,cafe"), "line 4: the next state 'cafe' has no rows"),
        (SHIPPING.replace("0.75", "75"), "line 2: the probability '75' is not between 0 and 1"),
        (SHIPPING.replace("600", "n/a"), "line 4: the cost 'n/a' is not a number"),
        (SHIPPING.replace("600", "-inf"), "line 4: the cost is an infinite gain"),
        (SHIPPING.replace("600", "1,600"), "line 4: there are more cells than headings"),
        (SHIPPING.replace("600", '"600,5"'), "line 4: '600,5' has a decimal comma, but '0.75' has a point"),
        ("s;a;next;p;cost\nport;go;café;1;1.250\n", "line 2: '1.250' could be 1.25 or 1250"),
        (SHIPPING + "Total,,,2,2600.5\n", "line 5: the action is empty"),
        (SHIPPING.replace("probability", "odds"), "no column headed probability"),
        (SHIPPING.replace("cost", "cost,reward"), "and not both"),
        (SHIPPING.replace("cost", "cost,p"), "two columns for the probability"),
        (SHIPPING.replace("600", "inf").replace("2000.5", "inf"), "every action of state 'port' can cost inf"),
        (SHIPPING.replace("café", "cafés"), "Did you mean 'cafés'"),
        (SHIPPING.encode("cp1252"), "CSV UTF-8"),
        (
            SHIPPING.replace("cost", "cost,note").replace("2000.5", '2000.5,"').replace("600", '600,"'),
            "line 3: a quote",
        ),
        (SHIPPING.replace("cost", "cost,note").replace("2000.5", '2000.5,"by sea'), "line 3: a quote"),
        (
            SHIPPING.replace("cost", "cost,note").replace("café,0.25", '",0.25').replace("café,1", '",1'),
            "line 3: a quote",
        ),
        (SHIPPING.replace("port,truck", '"""",truck'), "line 4: the state is a ditto mark"),
    ],
    ids=range(19),
)
def test_a_fault_names_its_line_and_writes_nothing(tmp_path, text, message):
    with pytest.raises(rcai.InputError, match=message):
        solved(tmp_path, text, **ENDS)
    assert not (tmp_path / "r").exists()
