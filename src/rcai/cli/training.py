"""The commands that make agents: train and run; and status."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rcai
from rcai import parsing
from rcai.cli import options as shared
from rcai.cli import slurm
from rcai.cli.analysis import show_report
from rcai.cli.options import RESULTS, flag, option
from rcai.cli.output import say, show_table, showing_progress, warn
from rcai.hints import command
from rcai.progress import counted

if TYPE_CHECKING:
    from rcai.training.train import Trained

_LEARNER = "Learner (by default, as the preset, algorithm and task say)"
_CONTROLS = "Controls: other ways to be robust"
_LAYOUT = "Layout (not part of the variant)"


@shared.taking(slurm.OPTIONS | slurm.WAIT)
def train(
    eta: Annotated[list[str] | None, option("Risk sensitivities: above 0 is averse. Default 0.", "ETA...")] = None,
    seeds: Annotated[int, option("How many seeds at each η.", "N")] = 10,
    first_seed: Annotated[int, option("The first of them.", "N")] = 0,
    algo: Annotated[str | None, option("Default rsac.", "rsac|rspg")] = None,
    loss: Annotated[str | None, option("stable (the default), paper or released.", "LOSS")] = None,
    preset: Annotated[str | None, option("Default fast.", "fast|paper")] = None,
    env: Annotated[
        str | None,
        option("pendulum (the default), lqg, cliff, a gymnax id, file.py:Class or module:Class.", "TASK"),
    ] = None,
    env_param: shared.EnvParams = None,
    name: shared.Name = None,
    like: Annotated[str | None, option("Start from the settings of this variant.", "VARIANT")] = None,
    dir: shared.Dir = RESULTS,
    steps: Annotated[int | None, option("Environment steps per agent.", "N", _LEARNER)] = None,
    hidden: Annotated[list[str] | None, option("Sizes of the hidden layers.", "N...", _LEARNER)] = None,
    batch_size: Annotated[int | None, option("Transitions (rsac) or episodes (rspg) an update.", "N", _LEARNER)] = None,
    lr: Annotated[str | None, option("Adam's first learning rate.", "X", _LEARNER)] = None,
    lr_decay: Annotated[str | None, option("The last learning rate over the first.", "X", _LEARNER)] = None,
    gamma: Annotated[str | None, option("The discount.", "X", _LEARNER)] = None,
    epsilon: Annotated[str | None, option("ε, the weight of the log-probability.", "X", _LEARNER)] = None,
    tau: Annotated[str | None, option("The targets' Polyak step.", "X", _LEARNER)] = None,
    warmup: Annotated[int | None, option("Random steps before the first update.", "N", _LEARNER)] = None,
    buffer_size: Annotated[int | None, option("The most transitions kept.", "N", _LEARNER)] = None,
    activation: Annotated[str | None, option("Of the hidden layers.", "relu|tanh", _LEARNER)] = None,
    value_network: Annotated[bool, flag("--value-network", "Add the paper's third network.", _LEARNER)] = False,
    precision: Annotated[str | None, option("float32, tensorfloat32 or bfloat16.", "TYPE", _LEARNER)] = None,
    action_noise: Annotated[str | None, option("Noise on the actions in training.", "STD", _CONTROLS)] = None,
    randomize: Annotated[
        list[str] | None, option("Draw a parameter afresh each episode.", "NAME=LO,HI...", _CONTROLS)
    ] = None,
    redraw_every: Annotated[int | None, option("Also draw it every so many steps.", "K", _CONTROLS)] = None,
    width: Annotated[int | None, option("Agents per vmap. Default 1 on a CPU, all on a GPU.", "N", _LAYOUT)] = None,
    agents_per_batch: Annotated[int | None, option("Agents in memory at once.", "N", _LAYOUT)] = None,
    log_every: Annotated[int | None, option("Steps between rows of training.parquet.", "N", _LAYOUT)] = None,
    **more: Any,
) -> None:
    """Train an agent for every η × seed.

    Repeating a command trains only what is missing, and continues what was interrupted.

    \b
    rcai train --eta 0.01 --seeds 20
    rcai train --eta -0.02 0 0.02 --loss released --preset paper
    rcai train --env cliff --eta 0 0.2
    rcai train --env my_task.py:MyTask --algo rspg
    """
    reals = {
        "lr": lr,
        "lr_decay": lr_decay,
        "gamma": gamma,
        "epsilon": epsilon,
        "tau": tau,
        "action_noise": action_noise,
    }
    settings = {
        "eta": parsing.numbers(eta, "--eta"),
        "hidden": parsing.numbers(hidden, "--hidden"),
        "env_params": parsing.env_params(env_param),
        "randomize": parsing.fixed_assignments(randomize, "--randomize", "NAME=LOW,HIGH") or None,
        "value_network": value_network or None,
        **{key: parsing.optional_number(text, f"--{key.replace('_', '-')}") for key, text in reals.items()},
    }
    cluster = slurm.arguments(more)
    with showing_progress() as progress:
        trained = rcai.train(
            dir, seeds=seeds, first_seed=first_seed, algo=algo, loss=loss, preset=preset, env=env, name=name,
            like=like, steps=steps, batch_size=batch_size, warmup=warmup, buffer_size=buffer_size,
            activation=activation, precision=precision, redraw_every=redraw_every, width=width,
            agents_per_batch=agents_per_batch, log_every=log_every, progress=progress,
            slurm=None if cluster is None else rcai.Slurm(**cluster), **settings,  # type: ignore[arg-type]
        )  # fmt: skip
    if trained.jobs:
        say(f"{counted(len(trained.jobs), 'Slurm job')} will train {trained.variant}: {', '.join(trained.jobs)}")
        say(f"Next: {command(dir, 'status')}")
        return
    _show_trained(trained)
    say(f"Next: {command(dir, 'robustness')}")
    _fail_if_diverged([trained])


def _show_trained(trained: "Trained") -> None:
    from rcai.analysis.statistics import mean_interval
    from rcai.analysis.summary import number
    from rcai.render.documents import estimate

    rows = []
    for eta, agents in trained.agents.groupby("eta"):
        mean, half = mean_interval(agents.cost.to_numpy())
        counts = [str((agents.status == status).sum()) for status in ("done", "diverged")]
        rows.append([number(eta), *counts, estimate(float(mean), float(mean + half))])
    earlier = len(trained.agents) - trained.trained
    title = f"{trained.variant}: trained {counted(trained.trained, 'agent')}"
    header = ["η", "done", "diverged", "last training cost ± 95%"]
    show_table(title + (f"; {earlier:,} had finished before" if earlier else ""), header, rows)
    for warning in trained.warnings:
        warn(warning)


def _fail_if_diverged(results: Sequence["Trained"]) -> None:
    for trained in results:
        if trained.diverged:
            some = "; ".join(f"η = {eta:g}, seed {seed}" for eta, seed in trained.diverged[:3])
            warn(
                f"{counted(len(trained.diverged), 'agent')} of {trained.variant} diverged ({some}"
                f"{'; ...' * (len(trained.diverged) > 3)}): numbers went non-finite. The others finished. "
                "Try --loss stable, a smaller |η| or a lower --lr, and check that the task stays finite.",
                "Error",
            )
    if any(trained.diverged for trained in results):
        raise typer.Exit(1)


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
    _fail_if_diverged(study.trained)


def status(dir: shared.Dir = RESULTS) -> None:
    """Show what is done, running, diverged and missing."""
    table = rcai.status(dir)
    rows = [[row.variant, f"{row.eta:g}", *map(str, row[2:])] for row in table.itertuples(index=False)]
    show_table(f"Agents in {dir}", ["variant", "η", *table.columns[2:]], rows)
    if idle := int(table.interrupted.sum() + table.missing.sum()):
        say(f"Nothing is working on {counted(idle, 'agent')} now. Unless its command still runs, repeat that command.")
