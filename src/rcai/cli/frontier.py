"""The command `frontier`."""

from typing import Annotated, Any

import typer

import rcai
from rcai import parsing
from rcai.cli import options as shared
from rcai.cli import setting_options, slurm
from rcai.cli.options import RESULTS, flag, option
from rcai.cli.output import say, show_table, showing_progress, warn
from rcai.hints import FRONTIER_SETTINGS
from rcai.progress import counted
from rcai.tasks import DEFAULT
from rcai.training.defaults import options

_SETTINGS = {**setting_options.of_the_task(), **{name: options()[name] for name in FRONTIER_SETTINGS}}


def _learners_in(word: str) -> list[str]:
    return [word] if ":" in word else word.lower().replace(",", " ").split()


@shared.taking(setting_options.annotations(_SETTINGS) | slurm.OPTIONS)
def frontier(
    context: typer.Context,
    env: shared.Env = None,
    tail: Annotated[str, option("The share of worst episodes that CVaR averages.", "X")] = "0.05",
    seeds: Annotated[int, option("Seeds that choose a setting. As many fresh ones confirm it.", "N")] = 8,
    algo: Annotated[list[str] | None, option("Beside rsac, try dsac, cvar or file.py:Class.", "LEARNER...")] = None,
    episodic: Annotated[
        bool | None, flag("--episodic/--no-episodic", "As in train. By default, on up to 100 steps an episode.")
    ] = None,
    episodes: Annotated[int | None, option("Per agent. By default, enough for the tail.", "N")] = None,
    preset: Annotated[str | None, option("As in train.", "auto|fast|paper")] = None,
    dry_run: Annotated[bool, flag("--dry-run", "Print the plan as a study file; change nothing.")] = False,
    dir: shared.Dir = RESULTS,
    **more: Any,
) -> None:
    """Find the η that cuts a task's tail most, and confirm it on fresh seeds.

    Repeating the command continues where it stopped.

    \b
    rcai frontier --env inventory
    rcai frontier --env my_task.py:MyTask --tail 0.1 --algo rsac dsac cvar
    """
    from rcai.analysis.names import eta_cell
    from rcai.render.tables import with_text
    from rcai.store.folder import Folder

    cluster, share = slurm.arguments(more), parsing.number(tail, "--tail")
    with showing_progress() as progress:
        found = rcai.frontier(
            dir,
            env=env or DEFAULT,
            tail=share,
            seeds=seeds,
            algo=[name for word in algo or ["rsac"] for name in _learners_in(word)],
            episodic=episodic,
            episodes=episodes,
            preset=preset,
            dry_run=dry_run,
            slurm=None if cluster is None else rcai.Slurm(**cluster),
            progress=progress,
            **setting_options.values(_SETTINGS, more) | setting_options.of_own_learner(context.args),
        )
    if found.table is None or found.report is None:
        say(found.study.rstrip())
        return
    variants = Folder(dir).variants()
    rows = [
        [
            row.variant,
            eta_cell(variants[row.variant], row.eta),
            str(row.diverged),
            row.mean_text,
            row.cvar_text,
            "best" * row.chosen,
        ]
        for row in with_text(found.table).itertuples()
    ]
    title = f"Cost over the {counted(seeds, 'seed')} that chose, ± 95%"
    show_table(title, ["variant", "η", "diverged", "mean", f"CVaR {100 * share:g}%", ""], rows)
    for note in found.notes:
        warn(note)
    say(f"Wrote {counted(len(found.figures), 'figure')} in {dir / 'figures'}, and the report in {dir / 'report'}\n")
    say(str(found.conclusion))
