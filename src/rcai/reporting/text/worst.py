"""Where each policy fails: its worst scenarios, by name."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rcai.limits import SCENARIO
from rcai.reporting.text.overview import Overview
from rcai.reporting.text.tables import TextTable
from rcai.stats.formatting import amount, telling_apart
from rcai.stats.summary import Cell

_PLACES = ("worst", "second worst", "third worst")
_LONGEST_NAME = 60


def scenario_name(scenario: object) -> str:
    """A value of info["scenario"] as one line of text."""
    text = f"{scenario:.0f}" if isinstance(scenario, float) else str(scenario)
    text = "".join(character if character.isprintable() else " " for character in text)
    half = _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}...{text[-half:]}"


def scenario_costs(cell: Cell) -> pd.Series:
    """A policy's mean cost in each scenario, by its name, over the seeds that did not diverge."""
    by_seed = (cell.evaluation.by_seed(cell.eta, signal) for signal in (cell.measures.signal, SCENARIO))
    costs, scenarios = (np.concatenate([each[seed] for seed in cell.seeds[cell.alive]]) for each in by_seed)
    return pd.Series(costs).groupby(scenarios).mean()


def worst_tables(overview: Overview) -> Iterator[TextTable]:
    """A table for each set of data that names its scenarios."""
    for data, view in overview.cells.items():
        rows = []
        for policy, name in overview.names.items():
            if (cell := view.get(policy)) and cell.scenarios and cell.alive.any():
                measures, worst = cell.measures, scenario_costs(cell).nlargest(len(_PLACES))
                shown, like = measures.words.shown(worst).items(), telling_apart(*worst)
                texts = [f"{scenario_name(each)} ({amount(value, like)})" for each, value in shown]
                rows.append([name, *texts, *["–"] * (len(_PLACES) - len(texts))])
        if rows:
            title = f"The worst scenarios of {data}, with their mean {measures.words.labelled(measures.noun)}"
            yield TextTable(title, ["policy", *_PLACES], rows)
