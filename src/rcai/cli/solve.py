"""The command `solve`."""

from pathlib import Path
from typing import Annotated

import typer

import rcai
from rcai import parsing
from rcai.cli import options as shared
from rcai.cli.options import RESULTS, option
from rcai.cli.output import say, show_table, showing_progress
from rcai.errors import InputError
from rcai.hints import command

_MAX_ROWS = 20


def solve(
    file: Annotated[Path | None, typer.Argument(help="Your own tabular or LQG problem, as .toml or .npz.")] = None,
    env: Annotated[str | None, option("pendulum (the default), lqg or cliff.", "TASK")] = None,
    eta: Annotated[list[str] | None, option("Risk sensitivities. By default the file's, or 0.", "ETA...")] = None,
    env_param: shared.EnvParams = None,
    gamma: Annotated[str | None, option("The discount. By default the file's or the task's.", "X")] = None,
    epsilon: Annotated[str | None, option("ε. By default the file's or the task's.", "X")] = None,
    name: shared.Name = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Find exact policies, to set beside the learned ones.

    \b
    rcai solve --env lqg --eta -1 0 0.6
    rcai solve problem.toml --eta 0 0.3
    """
    etas, params = parsing.numbers(eta, "--eta"), parsing.env_params(env_param)
    discount, weight = (
        parsing.optional_number(gamma, "--gamma"),
        parsing.optional_number(epsilon, "--epsilon"),
    )
    if file is not None:
        if env or params:
            raise InputError("Give either a problem file, or --env and its parameters; not both.")
        result = rcai.solve_file(file, dir, eta=etas, gamma=discount, epsilon=weight, name=name)
        table = "gains" if "gains" in result.tables else "values"
        rows = result.tables[table]
        rows, when = (rows[rows.t == 0].drop(columns="t"), " at t = 0") if "t" in rows else (rows, "")
        more = f" (the first {_MAX_ROWS} rows)" * (len(rows) > _MAX_ROWS)
        show_table(
            table.capitalize() + when + more,
            list(rows),
            [[f"{x:.6g}" for x in row] for row in rows.values[:_MAX_ROWS]],
        )
        _show_breakdown(result.breakdown)
        say(f"Wrote {', '.join(f'{name}.parquet' for name in result.tables)} in {result.directory}")
        return
    with showing_progress() as progress:
        solved = rcai.solve(
            dir, env=env or "pendulum", eta=0.0 if etas is None else etas, env_params=params, gamma=discount,
            epsilon=weight, name=name, progress=progress,
        )  # fmt: skip
    if solved.gains:
        show_table("Exact gains", ["η", "K"], [[f"{eta:g}", f"{gain:.4f}"] for eta, gain in solved.gains.items()])
    _show_breakdown(solved.breakdown)
    say(f"{solved.variant} holds the exact policy at η = {', '.join(f'{eta:g}' for eta in solved.etas)}.")
    say(f"Next: {command(dir, 'robustness')}")


def _show_breakdown(limit: float | None) -> None:
    from rcai.exact.lqg import floored

    if limit == float("inf"):
        say("There is no breakdown: the risk is finite at every η.")
    elif limit is not None:
        say(f"Breakdown: the risk is infinite above η = {floored(limit)}.")
