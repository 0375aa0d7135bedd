"""The commands, in the order of `rcai --help`. Each calls the public function of its name, and shows the result."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rcai
from rcai import hints
from rcai.cli import showing
from rcai.cli.kept import say_what_is_kept
from rcai.cli.options import in_panel, options_of
from rcai.cli.output import paragraph, say, show_table, warn, warn_once, with_progress
from rcai.cli.program import NOT_CERTIFIED, app, command, main
from rcai.declared import Declaration, Options
from rcai.errors import InputError
from rcai.limits import KEPT, NARROW
from rcai.progress import counted
from rcai.simulation.task_settings import TaskSettings
from rcai.store.folder import Folder
from rcai.studies import SET_BY_FRONTIER
from rcai.training.request import keywords

if TYPE_CHECKING:
    from rcai.training.train import Trained

__all__ = ["app", "main"]

_ON_SLURM = "Slurm (any of these submits a job array)"
_SLURM = {"slurm": Declaration("option", "Train on the cluster.", panel=_ON_SLURM, annotation="bool")}
_SLURM |= options_of("Slurm", _ON_SLURM)
_SLURM_BUT_WAIT = {name: each for name, each in _SLURM.items() if name != "wait"}
"""For the commands that always wait for their jobs."""
_TASK = in_panel("The task", TaskSettings.options())
_TRAIN = in_panel("The learner (by default as the preset, the learner and the task say)", keywords() | _TASK)
_ENV = {"env": _TRAIN["env"]}
_FRONTIER = options_of("frontier") | _ENV
_FRONTIER |= {name: each for name, each in _TRAIN.items() if name not in (*_FRONTIER, *SET_BY_FRONTIER)}
_SOLVE_TASK = options_of("solve")
_SOLVE_FILE = options_of("solve_file", "Only for a problem file")


def _slurm_arguments(options: Options) -> Options | None:
    """Take Slurm's options out of `options`. Return them as the arguments of `rcai.Slurm`, or None to train here."""
    chosen = {name: options.pop(name) for name in _SLURM if name in options}
    return chosen if chosen.pop("slurm", False) or chosen else None


def _slurm(options: Options) -> "rcai.Slurm | None":
    arguments = _slurm_arguments(options)
    return None if arguments is None else rcai.Slurm(**arguments)


@command(_TRAIN | _SLURM)
def train(dir: Path, **options: Any) -> None:
    """Train an agent for every η × seed.

    Repeating a command trains only what is missing, and continues what was interrupted.

    \b
    rcai train --eta 0.01 --seeds 20
    rcai train --eta -0.02 0 0.02 --loss released --preset paper
    rcai train --env my_task.py:MyTask --episodic --eta 0 0.005
    rcai train --env inventory --limit "chance(cost > 3000) <= 0.02"
    rcai train --sweep lr=0.001,0.003 --sweep epsilon=0.03,0.1
    """
    slurm = _slurm(options)
    trained = with_progress(rcai.train, dir, slurm=slurm, **options)
    points = trained.points or [trained]
    for point in points:
        if point.jobs:
            say(f"{counted(len(point.jobs), 'Slurm job')} will train {point.variant}: {', '.join(point.jobs)}")
        else:
            showing.show_trained(dir, point)
    warn_once(trained.warnings)
    say_what_is_kept(dir, trained.variants)
    say(f"Next: {trained.next_command(dir)}")
    _fail_if_training_did(dir, points)


def _fail_if_training_did(dir: Path, results: Sequence["Trained"]) -> None:
    """Exit with 1 if agents diverged. Exit with 3 if they were trained under a limit, and none of them keeps it."""
    failed = [trained for trained in results if trained.diverged]
    for trained in failed:
        some = [showing.agent_name(dir, trained.variant, *agent) for agent in trained.diverged[:3]]
        warn(
            f"{counted(len(trained.diverged), 'agent')} of {trained.variant} diverged ({'; '.join(some)}"
            f"{'; ...' * (len(trained.diverged) > 3)}): numbers went non-finite. Any others finished. {trained.cause}",
            "Error",
        )
    if failed:
        raise typer.Exit(1)
    limited = [trained for trained in results if "limits" in trained.agents and not trained.jobs]
    if limited and not any(trained.agents["limits"].isin([KEPT, NARROW]).any() for trained in limited):
        warn("No agent keeps its limit. Train for more --steps, or check that any policy can keep it.", "Error")
        raise typer.Exit(NOT_CERTIFIED)


def _next(dir: Path, name: str, options: Options) -> str:
    """The command `name`, which is to show costs as these `options` did."""
    return hints.command(dir, name, rewards=options.get("rewards"), unit=options.get("unit"))


@command(options_of("robustness"))
def robustness(dir: Path, **options: Any) -> None:
    """Evaluate every agent under changed conditions, without retraining.

    For a task of your own, this runs the copy of its code in the results folder.

    \b
    rcai robustness --lengths 1.0 1.25 1.5
    rcai robustness --vary m=0.8,1,1.2 --vary action_delay=0,1,2
    rcai robustness --env-arg prices=2024.csv --signal info.wear
    """
    from rcai.reporting.text.tables import evaluation_tables

    result = with_progress(rcai.robustness, dir, **options)
    for table in evaluation_tables(result.summary, result.words, Folder(dir).variants()):
        show_table(*table)
    warn_once(result.notes)
    say(f"Next: {_next(dir, 'plot', options)}, or {_next(dir, 'report', options)}")


@command(options_of("plot"))
def plot(dir: Path, **options: Any) -> None:
    """Draw every figure that the folder's tables allow, into DIR/figures/, with captions beside them.

    \b
    rcai plot
    rcai plot --metric cvar --overlay
    rcai plot --format pdf --variant pendulum-rsac-stable
    """
    paths = rcai.plot(dir, **options)
    for path in paths:
        say(f"Wrote {path}")
    say(f"Next: {_next(dir, 'report' if (dir / 'robustness.parquet').exists() else 'robustness', options)}")


@command(options_of("report"))
def report(dir: Path, **options: Any) -> None:
    """Compare the policies, and say which differences are more than luck.

    \b
    rcai report
    rcai report --baseline more-entropy --baseline-eta 0 --metric cvar
    rcai report --metric mean chance --threshold 25 --signal info.cost
    """
    showing.show_report(rcai.report(dir, **options))


@command(_FRONTIER | _SLURM_BUT_WAIT)
def frontier(dir: Path, **options: Any) -> None:
    """Find the learner and η that cut a task's tail most, and confirm them on fresh seeds.

    Repeating the command continues where it stopped.

    \b
    rcai frontier --env inventory
    rcai frontier --env my_task.py:MyTask --tail 0.1 --algo rsac cvar
    rcai frontier --env my_task.py:MyTask --metric chance --threshold 500 --test-arg prices=2024.csv
    """
    from rcai.reporting.text.tables import frontier_table

    slurm = _slurm(options)
    found = with_progress(rcai.frontier, dir, slurm=slurm, **options)
    if found.table is None or found.report is None:
        say(found.study.rstrip())
        return
    show_table(*frontier_table(found.table, Folder(dir).variants(), found.measures))
    say_what_is_kept(dir, found.table["variant"].unique())
    warn_once(found.notes)
    say(f"Wrote {counted(len(found.figures), 'figure')} in {dir / 'figures'}, and the report in {dir / 'report'}\n")
    say("\n\n".join([str(found.conclusion), *found.advice]))


@command(options_of("certify"))
def certify(dir: Path, **options: Any) -> None:
    """Choose one policy, and bound its risk on fresh episodes. Exit 3 if that does not certify it.

    \b
    rcai certify --limit "chance(cost > 500) <= 0.01"
    rcai certify --limit "mean(info.cost) <= 25" "cvar(cost, 0.05) <= 2900" --test-arg prices=2024.csv
    """
    from rcai.reporting.text.certificates import attempts_table
    from rcai.stats.formatting import Words
    from rcai.store.certificates import holders

    found = with_progress(rcai.certify, dir, **options)
    if earlier := found.attempts[:-1]:
        folder, words = Folder(dir), Words(options.get("rewards", False), options.get("unit", ""))
        show_table(*attempts_table(earlier, holders(folder), "Earlier attempts", words, folder.variants()))
        warn("The confidence is that of one attempt. Trying until one passes is no certificate.", "Note")
    warn_once(found.notes)
    say(f"The policy is {showing.policy_name(dir, found.variant, found.eta, found.seed)}. Wrote {found.path}\n")
    paragraph(found.conclusion)
    if not found.holds:
        raise typer.Exit(NOT_CERTIFIED)


@command(options_of("episodes"))
def episodes(dir: Path, **options: Any) -> None:
    """Show what a policy does, step by step and beside its baseline, on episodes that robustness scored.

    For a task of your own, this runs the copy of its code in the results folder.

    \b
    rcai episodes
    rcai episodes --eta 0.01 --lengths 1.5 --worst 4
    rcai episodes --seed 3 --episode 817
    """
    found = with_progress(rcai.episodes, dir, **options)
    warn_once(found.notes)
    paragraph(found.about)
    for path in (dir / "steps.parquet", *found.figures):
        say(f"Wrote {path}")


@command(_SOLVE_FILE | _SOLVE_TASK)
def solve(
    dir: Path,
    file: Annotated[Path | None, typer.Argument(help="Your tabular or LQG problem: .toml, .npz or .csv.")] = None,
    **options: Any,
) -> None:
    """Find the exact optimal policy of a built-in task, or of a small problem in a file.

    \b
    rcai solve --eta -1 0 0.6
    rcai solve problem.toml --eta 0 0.3
    rcai solve transitions.csv --horizon 20 --epsilon 0
    rcai solve --env inventory --limit "chance(cost > 3000) <= 0.02"
    """
    options.pop("trust", None)  # neither kind of problem runs a user's code
    if file is not None:
        if options.keys() - _SOLVE_FILE.keys():
            raise InputError("Give either a problem file or a built-in task's --env and --env-param, but not both.")
        showing.show_solved_file(rcai.solve_file(file, dir, **options))
        return
    for name in sorted(options.keys() - _SOLVE_TASK.keys()):
        raise InputError(f"{hints.flag_of(name)} is for a problem file. Put one after `solve`, or leave it out.")
    solved = with_progress(rcai.solve, dir, **options)
    showing.show_solved_task(solved, options.get("tail"))
    say(f"Next: {hints.command(dir, 'robustness')}")


@command(options_of("add") | _ENV | _TASK)
def add(
    dir: Path,
    controller: Annotated[
        str,
        typer.Argument(
            help="A function (obs, key) → action, a class of such, or results.", metavar="FILE.py:NAME|FILE.csv"
        ),
    ],
    **options: Any,
) -> None:
    """Keep a baseline as a variant: a controller of your own, or results from elsewhere.

    On a JAX task a function is written in JAX. On a Gym task it may also be plain Python and NumPy.
    A class is a controller with memory, and may be plain Python on any task.
    A CSV file has the columns scenario and either cost or reward.

    \b
    rcai add pid.py:act --env drone.py:Drone --name pid
    rcai add foresight.csv --env battery.py:Battery --env-arg year=2017
    """
    added = rcai.add(controller, dir, **options)
    say_what_is_kept(dir, [added])
    say(f"Added {added}. Next: {hints.command(dir, 'robustness' if ':' in Path(controller).name else 'report')}")


@command(options_of("run") | _SLURM_BUT_WAIT)
def run(dir: Path, file: Annotated[Path, typer.Argument(help="The study, as a .toml file.")], **options: Any) -> None:
    """Train, evaluate, plot and report a whole study from one file.

    \b
    rcai run experiments/studies/paper-fast.toml --dry-run
    rcai run experiments/studies/paper.toml --partition gpu --gpus 1
    """
    slurm = _slurm_arguments(options)
    study = with_progress(rcai.run, file, dir, slurm=slurm, **options)
    if study.report is None:
        rows = [
            [row.variant, ", ".join(f"{eta:g}" for eta in row.eta) or "none", *(f"{n:,}" for n in row[2:])]
            for row in study.work.itertuples(index=False)
        ]
        show_table(f"The work in {file}", ["variant", "η", "seeds", "steps", "agents to do", "settings"], rows)
        say(f"Nothing was changed. Next: {hints.command(dir, 'run', file)}")
        return
    showing.show_report(study.report)
    for line in (*study.notes, *(each.conclusion for each in study.certificates if not each.holds)):
        say(line)
    say(f"Wrote {counted(len(study.figures), 'figure')} in {dir / 'figures'}")
    say_what_is_kept(dir, [trained.variant for trained in study.trained])
    _fail_if_training_did(dir, study.trained)
    if not all(certificate.holds for certificate in study.certificates):
        raise typer.Exit(NOT_CERTIFIED)


@command()
def status(dir: Path) -> None:
    """Count the agents that are done, running, diverged and missing."""
    table = rcai.status(dir)
    etas = showing.eta_cells(dir)
    rows = [[row.variant, etas(row.variant, [row.eta]), *map(str, row[2:])] for row in table.itertuples(index=False)]
    show_table(f"Agents in {dir}", ["variant", "η", *table.columns[2:]], rows)
    if idle := int(table.interrupted.sum() + table.missing.sum()):
        say(f"Nothing is working on {counted(idle, 'agent')} now. Unless its command still runs, repeat that command.")


@command(options_of("export"))
def export(dir: Path, **options: Any) -> None:
    """Write one policy for use without rcai: as C (.c), as ONNX (.onnx), or as arrays for NumPy (.npz).

    \b
    rcai export --best --output policy.c
    rcai export --eta 0.01 --seed 3 --output policy.npz
    """
    from rcai.evaluation.best import best_agent

    path = rcai.export(dir, **options)
    if options.get("best"):
        chosen = best_agent(Folder.open(dir), options.get("variant"), options.get("eta"))
        say(f"The policy is {showing.policy_name(dir, chosen.variant.name, chosen.eta, chosen.seed)}: {chosen.reason}.")
    say(f"Wrote {path}")


@command(options_of("animate"))
def animate(dir: Path, **options: Any) -> None:
    """Draw a GIF of agents side by side, on pendulum, lqg or cliff.

    --eval-seed sets the start: the pendulum begins almost upright with 0, and hangs down with 3.

    \b
    rcai animate --eta 0 0.01 --env-param length=1.5 --eval-seed 3
    """
    say(f"Wrote {rcai.animate(dir, **options)}")


@command(name="list")
def list_variants(dir: Path) -> None:
    """Show the variants, and how their settings differ."""
    showing.show_variants(dir, rcai.list_variants(dir))


@command({"yes": Declaration("option", "Do not ask.", annotation="bool")})
def remove(dir: Path, name: Annotated[str, typer.Argument(help="The variant.")], **options: Any) -> None:
    """Delete a variant, with its agents, its code and its rows of every table."""
    doomed = rcai.remove(dir, name, dry_run=True)
    say(f"This deletes, for good, all that {dir} holds of '{name}':")
    for home in filter(Path.is_dir, doomed):
        say(f"  {home}, with its agents")
    tables = [path.parent for path in doomed if path.is_file()]
    for table in dict.fromkeys(tables):
        say(f"  {counted(tables.count(table), 'part')} of {table}")
    try:
        agreed = options.get("yes") or typer.confirm("Delete it?")
    except typer.Abort:
        raise InputError("There was no answer, so nothing was deleted. Add --yes to delete without asking.") from None
    if not agreed:
        say("Nothing was deleted.")
        raise typer.Exit(1)
    rcai.remove(dir, name)
    say(f"Removed '{name}'.{_outdated(dir)}")


@command()
def rename(
    dir: Path,
    old: Annotated[str, typer.Argument(help="The variant.")],
    new: Annotated[str, typer.Argument(help="Its new name.")],
) -> None:
    """Give a variant another name."""
    rcai.rename(dir, old, new)
    say(f"Renamed '{old}' to '{new}'.{_outdated(dir)}")


@command()
def merge(dir: Path, other: Annotated[Path, typer.Argument(help="The folder to copy from.")]) -> None:
    """Copy another results folder's variants into this one.

    Each agent counts once, and the other folder is only read.

    \b
    rcai merge from-the-cluster --dir results
    """
    merged = rcai.merge(dir, other)
    rows = [[name, f"{count:,}"] for name, count in merged.agents.items()]
    show_table(f"Copied from {other} to {dir}", ["variant", "agents added"], rows)
    warn_once(merged.notes)
    say(f"Next: {hints.command(dir, 'list')}")


def _outdated(dir: Path) -> str:
    """Say how to renew the folder's figures and report, if it has any."""
    if not any((dir.expanduser() / name).exists() for name in ("figures", "report")):
        return ""
    return f" Renew the figures and the report with {hints.command(dir, 'plot')} and {hints.command(dir, 'report')}"
