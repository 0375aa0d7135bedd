"""The commands that make agents: train and run; and status."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rcai
from rcai import learning, parsing
from rcai.cli import options as shared
from rcai.cli import setting_options, slurm
from rcai.cli.analysis import show_report
from rcai.cli.certify import NOT_CERTIFIED
from rcai.cli.folder import eta_cells
from rcai.cli.kept import say_what_is_kept
from rcai.cli.options import RESULTS, flag, option
from rcai.cli.output import say, show_table, showing_progress, warn, warn_once
from rcai.hints import command
from rcai.limits import KEPT, NARROW
from rcai.progress import counted
from rcai.training.defaults import options

if TYPE_CHECKING:
    import pandas as pd

    from rcai.training.account import Trained

_LAYOUT = "Layout and logging (not part of the variant)"
_SETTINGS = options()
_ALGO = f"{', '.join(learning.LEARNERS)} (by default the first), or file.py:Class with options of its own."


@shared.taking(setting_options.annotations(_SETTINGS) | slurm.OPTIONS | slurm.WAIT)
def train(
    context: typer.Context,
    eta: Annotated[list[str] | None, option("Risk sensitivities: above 0 is averse. Default 0.", "ETA...")] = None,
    seeds: Annotated[int, option("How many seeds at each η.", "N")] = 10,
    first_seed: Annotated[int, option("The first of them.", "N")] = 0,
    env: shared.Env = None,
    algo: Annotated[str | None, option(_ALGO, "LEARNER")] = None,
    preset: Annotated[str | None, option("Default auto, unless the task has its own.", "auto|quick|fast|paper")] = None,
    sweep: Annotated[
        list[str] | None, option("A variant for each value of a setting. Repeat for a grid.", "NAME=V1,V2")
    ] = None,
    name: shared.Name = None,
    like: Annotated[str | None, option("Start from the settings of this variant.", "VARIANT")] = None,
    from_variant: Annotated[
        str | None, option("Start from the settings and the networks of this variant.", "VARIANT", None, "--from")
    ] = None,
    dir: shared.Dir = RESULTS,
    width: Annotated[int | None, option("Agents per vmap. Default 1 on a CPU, all on a GPU.", "N", _LAYOUT)] = None,
    agents_per_batch: Annotated[int | None, option("Agents in memory at once.", "N", _LAYOUT)] = None,
    log_every: Annotated[int | None, option("Steps between rows of training.parquet.", "N", _LAYOUT)] = None,
    tensorboard: Annotated[bool, flag("--tensorboard", "Also write the log live, for TensorBoard.", _LAYOUT)] = False,
    **more: Any,
) -> None:
    """Train an agent for every η × seed.

    Repeating a command trains only what is missing, and continues what was interrupted.

    \b
    rcai train --eta 0.01 --seeds 20
    rcai train --eta -0.02 0 0.02 --loss released --preset paper
    rcai train --env my_task.py:MyTask --episodic --eta 0 0.005
    rcai train --env inventory --limit "chance(cost > 3000) <= 0.02"
    rcai train --sweep lr=0.001,0.003 --sweep epsilon=0.03,0.1
    """
    cluster = slurm.arguments(more)
    given = setting_options.values(_SETTINGS, more) | setting_options.of_own_learner(context.args)
    given |= {"eta": parsing.numbers(eta, "--eta"), "sweep": setting_options.sweep(sweep, _SETTINGS)}
    with showing_progress() as progress:
        trained = rcai.train(
            dir, seeds=seeds, first_seed=first_seed, env=env, algo=algo, preset=preset, name=name, like=like,
            from_variant=from_variant, width=width, agents_per_batch=agents_per_batch, log_every=log_every,
            tensorboard=tensorboard, progress=progress, slurm=None if cluster is None else rcai.Slurm(**cluster),
            **given,
        )  # fmt: skip
    points = trained.points or [trained]
    for point in points:
        if point.jobs:
            say(f"{counted(len(point.jobs), 'Slurm job')} will train {point.variant}: {', '.join(point.jobs)}")
        else:
            _show_trained(dir, point)
    warn_once(trained.warnings)
    say_what_is_kept(dir, [point.variant for point in points])
    say(f"Next: {trained.next_command(dir)}")
    _fail_if_diverged(points)
    _fail_if_no_limit_is_kept(points)


def _show_trained(dir: Path, trained: "Trained") -> None:
    from rcai.stats.amounts import estimate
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
    from rcai.stats.amounts import amount
    from rcai.stats.limited import limits_of
    from rcai.store.folder import Folder

    limits = limits_of(Folder.open(dir).variants()[variant])
    figures = ["trial_cost", *(f"limit_{number}" for number in range(1, len(limits) + 1))]
    rows = [[verdict, str(len(own)), *map(amount, own[figures].median())] for verdict, own in agents.groupby("limits")]
    show_table("On fresh episodes: the median seed", ["limits", "seeds", "mean cost", *map(str, limits)], rows)


def _show_winners(agents: "pd.DataFrame") -> None:
    from rcai.stats.amounts import amount

    rows = [
        [f"{eta:g}", winner, str(len(seeds)), amount(seeds.margin.median(), seeds.margin.median())]
        for (eta, winner), seeds in agents.groupby(["eta", "winner"])
    ]
    show_table("Which stage won", ["η", "stage", "seeds", "median lead in ρ_η"], rows)


def _fail_if_diverged(results: Sequence["Trained"]) -> None:
    for trained in results:
        if trained.diverged:
            some = "; ".join(f"η = {eta:g}, seed {seed}" for eta, seed in trained.diverged[:3])
            warn(
                f"{counted(len(trained.diverged), 'agent')} of {trained.variant} diverged ({some}"
                f"{'; ...' * (len(trained.diverged) > 3)}): numbers went non-finite. Any others finished. "
                f"{trained.cause}",
                "Error",
            )
    if any(trained.diverged for trained in results):
        raise typer.Exit(1)


def _fail_if_no_limit_is_kept(results: Sequence["Trained"]) -> None:
    """Exit with 3 if agents were trained under a limit, and none of them keeps it."""
    limited = [trained for trained in results if "limits" in trained.agents and not trained.jobs]
    if limited and not any(trained.agents["limits"].isin([KEPT, NARROW]).any() for trained in limited):
        warn("No agent keeps its limit. Train for more --steps, or check that any policy can keep it.", "Error")
        raise typer.Exit(NOT_CERTIFIED)


@shared.taking(slurm.OPTIONS)
def run(
    file: Annotated[Path, typer.Argument(help="The study, as a .toml file.")],
    dry_run: Annotated[bool, flag("--dry-run", "Check the file and list the work; change nothing.")] = False,
    dir: shared.Dir = RESULTS,
    **more: Any,
) -> None:
    """Train, evaluate, plot and report a whole study from one file.

    \b
    rcai run experiments/studies/paper-fast.toml --dry-run
    rcai run experiments/studies/paper.toml --partition gpu --gpus 1
    """
    cluster = slurm.arguments(more)
    with showing_progress() as progress:
        study = rcai.run(file, dir, dry_run=dry_run, slurm=cluster, progress=progress)
    if study.report is None:
        rows = [
            [row.variant, ", ".join(f"{eta:g}" for eta in row.eta), *(f"{n:,}" for n in row[2:])]
            for row in study.work.itertuples(index=False)
        ]
        show_table(f"The work in {file}", ["variant", "η", "seeds", "steps", "agents to do", "settings"], rows)
        say(f"Nothing was changed. Next: {command(dir, 'run', file)}")
        return
    show_report(study.report)
    say(f"Wrote {counted(len(study.figures), 'figure')} in {study.figures[0].parent}")
    say_what_is_kept(dir, [trained.variant for trained in study.trained])
    _fail_if_diverged(study.trained)
    _fail_if_no_limit_is_kept(study.trained)
    if not all(certificate.holds for certificate in study.certificates):
        raise typer.Exit(NOT_CERTIFIED)


def status(dir: shared.Dir = RESULTS) -> None:
    """Show what is done, running, diverged and missing."""
    table, etas = rcai.status(dir), eta_cells(dir)
    rows = [[row.variant, etas(row.variant, [row.eta]), *map(str, row[2:])] for row in table.itertuples(index=False)]
    show_table(f"Agents in {dir}", ["variant", "η", *table.columns[2:]], rows)
    if idle := int(table.interrupted.sum() + table.missing.sum()):
        say(f"Nothing is working on {counted(idle, 'agent')} now. Unless its command still runs, repeat that command.")
