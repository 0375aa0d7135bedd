"""The command `solve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rcai
from rcai import parsing
from rcai.cli import options as shared
from rcai.cli.options import RESULTS, option
from rcai.cli.output import say, show_table, showing_progress, warn
from rcai.errors import InputError
from rcai.hints import command
from rcai.tasks import BUILT_IN, DEFAULT

if TYPE_CHECKING:
    from rcai.solving.problem_file import SolvedFile
    from rcai.solving.solve import Solved

_MAX_ROWS = 20
_FILE = "Only for a problem file"


def solve(
    file: Annotated[Path | None, typer.Argument(help="Your tabular or LQG problem: .toml, .npz or .csv.")] = None,
    env: Annotated[str | None, option(f"A built-in task: {', '.join(BUILT_IN)}. By default {DEFAULT}.", "TASK")] = None,
    eta: Annotated[
        list[str] | None,
        option("The risk sensitivities η to solve at. Above 0 is risk-averse. By default the file's, or 0.", "ETA..."),
    ] = None,
    tail: Annotated[str | None, option("Minimise the mean cost of this worst share of episodes.", "SHARE")] = None,
    limit: Annotated[
        list[str] | None, option("Minimise the mean cost under these limits. Put each in quotes.", "LIMIT...")
    ] = None,
    evar: Annotated[
        str | None,
        option("Minimise the entropic value at risk (EVaR) of the discounted cost, at this level.", "ALPHA", _FILE),
    ] = None,
    start: Annotated[str | None, option("The first state, for --limit or --evar.", "STATE", _FILE)] = None,
    env_param: shared.EnvParams = None,
    gamma: Annotated[str | None, option("The discount. By default the file's or the task's.", "X")] = None,
    epsilon: Annotated[
        str | None,
        option("The weight ε of entropy; 0 gives the ordinary optimum. By default the file's or the task's.", "X"),
    ] = None,
    horizon: Annotated[
        int | None, option("The number of steps. By default the file's, or else no limit.", "N", _FILE)
    ] = None,
    regularizer: Annotated[
        str | None, option("The kind of entropy: log-prob (the default) or renyi.", "NAME", _FILE)
    ] = None,
    terminal: Annotated[
        list[str] | None, option("The states of a CSV file at which an episode ends.", "STATE...", _FILE)
    ] = None,
    name: shared.Name = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Find the exact optimal policy of a built-in task, or of a small problem in a file.

    \b
    rcai solve --eta -1 0 0.6
    rcai solve problem.toml --eta 0 0.3
    rcai solve transitions.csv --horizon 20 --epsilon 0
    rcai solve --env inventory --limit "chance(cost > 3000) <= 0.02"
    """
    common = _given(
        eta=parsing.numbers(eta, "--eta"),
        gamma=parsing.optional_number(gamma, "--gamma"),
        epsilon=parsing.optional_number(epsilon, "--epsilon"),
        tail=parsing.optional_number(tail, "--tail"),
        limit=limit or None,
        name=name,
    )
    for_task = _given(env=env, env_params=parsing.env_params(env_param))
    for_file = _given(horizon=horizon, regularizer=regularizer, terminal=terminal or None, start=start)
    for_file |= _given(evar=parsing.optional_number(evar, "--evar"))
    if file is not None:
        if for_task:
            raise InputError("Give either a problem file or a built-in task's --env and --env-param, but not both.")
        _show_file(rcai.solve_file(file, dir, **common, **for_file))
        return
    if for_file:
        raise InputError(f"--{next(iter(for_file))} is for a problem file. Put one after `solve`, or leave it out.")
    with showing_progress() as progress:
        solved = rcai.solve(dir, **common, **for_task, progress=progress)
    _show_task(solved, common.get("tail"))
    say(f"Next: {command(dir, 'robustness')}")


def _given(**arguments: Any) -> dict[str, Any]:
    """Return the `arguments` that are not None."""
    return {name: value for name, value in arguments.items() if value is not None}


def _show_file(result: "SolvedFile") -> None:
    """Print the first rows of a problem file's solution, and say where its tables are."""
    name = "gains" if "gains" in result.tables else "values"
    rows, title = result.tables[name], name.capitalize()
    if "t" in rows:
        rows, title = rows[rows.t == 0].drop(columns="t"), f"{title} at t = 0"
    if len(rows) > _MAX_ROWS:
        title += f" (the first {_MAX_ROWS} rows)"
    cells = [[_cell(x) for x in row] for row in rows.head(_MAX_ROWS).itertuples(index=False)]
    show_table(title, list(rows), cells)
    if (limits := result.tables.get("limits")) is not None:
        show_table("Limits", list(limits), [[_cell(x) for x in row] for row in limits.itertuples(index=False)])
    _show_breakdown(result.breakdown)
    for note in result.notes:
        warn(note, "Note")
    say(f"Wrote {', '.join(f'{table}.parquet' for table in result.tables)} in {result.directory}")


def _cell(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _show_task(solved: "Solved", tail: float | None) -> None:
    """Print the optima of a built-in task, and say which variant holds the policies."""
    if solved.reached:
        mean, measured = solved.reached
        say(f"The least mean cost under the limit is {solved.optima[0.0]:.6g}. It may need a mixture of two policies.")
        say(
            f"{solved.variant} holds one deterministic policy that keeps the limit. "
            f"Its limited quantity is {measured:.6g}, and its mean cost is {mean:.6g}."
        )
        return
    if tail is not None:
        say(f"The least CVaR of the worst {100 * tail:g}% of episodes is {solved.optima[0.0]:.6g}.")
        say(f"{solved.variant} holds the exact policy.")
        return
    if solved.gains:
        show_table("Exact gains", ["η", "K"], [[f"{eta:g}", f"{gain:.4f}"] for eta, gain in solved.gains.items()])
    if solved.optima:
        show_table("Exact optima", ["η", "risk"], [[f"{eta:g}", _cell(risk)] for eta, risk in solved.optima.items()])
    _show_breakdown(solved.breakdown)
    say(f"{solved.variant} holds the exact policy at η = {', '.join(f'{eta:g}' for eta in solved.etas)}.")


def _show_breakdown(limit: float | None) -> None:
    from rcai.exact.lqg import rounded_down

    if limit == float("inf"):
        say("There is no breakdown: the risk is finite at every η.")
    elif limit is not None:
        say(f"Breakdown: the risk is infinite above η = {rounded_down(limit)}.")
