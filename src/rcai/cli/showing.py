"""How the commands show what their functions return. Statistics are imported late, so that `--help` is quick."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcai.cli.output import paragraph, say, show_table, warn
from rcai.progress import counted
from rcai.stats.formatting import amount, estimate
from rcai.stats.names import eta_cell
from rcai.stats.variants import has_eta, limits_of
from rcai.store.folder import Folder

if TYPE_CHECKING:
    import pandas as pd

    from rcai.reporting.report import Report
    from rcai.solving.problem_file import SolvedFile
    from rcai.solving.solve import Solved
    from rcai.training.train import Trained

_MAX_ROWS = 20


def eta_cells(dir: Path) -> Callable[[str, Iterable[float]], str]:
    """Return the function that gives a table's cell for the η of a named variant. Some policies have none."""
    variants = Folder.open(dir).variants()
    return lambda name, etas: ", ".join(eta_cell(variants[name], eta) for eta in etas)


def agent_name(dir: Path, name: str, eta: float, seed: int | None) -> str:
    """An agent of the named variant, as in "η = 0.01, seed 3". Some policies have no η, and some have no seed."""
    (variant,) = Folder(dir).select([name])
    return ", ".join([f"η = {eta:g}"] * has_eta(variant) + [f"seed {seed}"] * variant.is_trained)


def policy_name(dir: Path, name: str, eta: float, seed: int | None) -> str:
    """The same with its variant, as in "variant plain, η = 0.01, seed 3"."""
    return f"variant {name}, {agent_name(dir, name, eta, seed)}".removesuffix(", ")


def show_trained(dir: Path, trained: "Trained") -> None:
    """Print how the agents of one variant ended."""
    from rcai.stats.statistics import mean_interval

    rows, etas = [], eta_cells(dir)
    for eta, seeds in trained.agents.groupby("eta"):
        mean, half = mean_interval(seeds.cost.to_numpy(float))
        counts = [str((seeds.status == status).sum()) for status in ("done", "diverged")]
        cost = estimate(float(mean), float(mean + half))
        rows.append([etas(trained.variant, [eta]), *counts, cost, f"{seeds.episodes.sum():,.0f}"])
    earlier = len(trained.agents) - trained.trained
    title = f"{trained.variant}: trained {counted(trained.trained, 'agent')}"
    header = ["η", "done", "diverged", "last training cost ± 95%", "over episodes"]
    show_table(title + (f"; {earlier:,} had finished before" if earlier else ""), header, rows)
    if "winner" in trained.agents:
        _show_winners(trained.agents[trained.agents.status == "done"])
    if "limits" in trained.agents:
        _show_limits(dir, trained.variant, trained.agents[trained.agents.status == "done"])


def _show_limits(dir: Path, variant: str, agents: "pd.DataFrame") -> None:

    limits = limits_of(Folder.open(dir).variants()[variant])
    figures = ["trial_cost", *(f"limit_{number}" for number in range(1, len(limits) + 1))]
    rows = [
        [verdict, str(len(seeds)), *map(amount, seeds[figures].median())] for verdict, seeds in agents.groupby("limits")
    ]
    show_table("On fresh episodes: the median seed", ["limits", "seeds", "mean cost", *map(str, limits)], rows)


def _show_winners(agents: "pd.DataFrame") -> None:
    """Print what won each race of `best`, and by how much it leads the simpler policies."""
    rivals = {"constant": "the best constant action", "rsac": "RSAC", "start": "its start"}
    rivals = {name: words for name, words in rivals.items() if f"risk_{name}" in agents}
    rows = []
    for (eta, winner), seeds in agents.groupby(["eta", "winner"]):
        risk = seeds[f"risk_{winner}"]
        leads = [(seeds[f"risk_{name}"] - risk).median() for name in rivals]
        rows.append([f"{eta:g}", winner, str(len(seeds)), amount(risk.median()), *map(amount, leads)])
    header = ["η", "stage", "seeds", "ρ_η", *(f"lead over {words}" for words in rivals.values())]
    show_table("Which stage won, with the median seed's figures on trial episodes", header, rows)


def show_report(result: "Report") -> None:
    """Print a report's first screen and then the rest, but no table whose rows the first screen already has."""
    page = result.page
    for sentence in page.conclusion:
        paragraph(f"{sentence}\n")
    if result.next.reason:
        say(f"Next: {result.next.reason}\n  {result.next.command}".rstrip())
    for overview in page.overviews:
        for table in overview.parts():
            show_table(*table)
        paragraph(f"{overview.legend}\n")
    for doubt in page.doubts:
        say(f"Warning: {doubt}\n")
    for sentence in page.findings + page.certificates:
        paragraph(f"{sentence}\n")
    has_more = not page.overviews or not all(overview.is_whole for overview in page.overviews)
    for table in page.worst + (page.tables if has_more else []):
        show_table(*table)
    for note in page.notes + (page.method if has_more else []):
        say(f"{note}\n")
    say(f"Wrote {', '.join(path.name for path in result.paths)} in {result.paths[0].parent}")


def show_variants(dir: Path, table: "pd.DataFrame") -> None:
    """Print the table of `list_variants`."""
    listed = table.to_dict("records")
    etas = eta_cells(dir)
    counts = ["seeds", "agents", "unfinished", "evaluations"]
    rows = [
        [row["variant"], row["algo"], row["env"], etas(row["variant"], row["eta"])]
        + [f"{row[name]:,}" for name in counts]
        for row in listed
    ]
    show_table(f"Variants in {dir}", ["variant", "algo", "task", "η", *counts], rows)
    differing = [
        [row["variant"], ", ".join(_setting(key, value) for key, value in row["differs"].items())]
        for row in listed
        if row["differs"]
    ]
    if differing:
        show_table("Where the variants of a task differ", ["variant", "setting"], differing)


def _setting(key: str, value: Any) -> str:
    if isinstance(value, str):
        return f"{key}={value[:8] if key.endswith('_hash') else value}"
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def show_solved_file(result: "SolvedFile") -> None:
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


def show_solved_task(solved: "Solved", tail: float | None) -> None:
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
