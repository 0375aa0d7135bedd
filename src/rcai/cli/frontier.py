"""The command `frontier`."""

from typing import Annotated, Any

import typer

import rcai
from rcai import parsing
from rcai.cli import options as shared
from rcai.cli import setting_options, slurm
from rcai.cli.kept import say_what_is_kept
from rcai.cli.options import RESULTS, flag, option
from rcai.cli.output import say, show_table, showing_progress, warn_once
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
    tail: Annotated[str, option("The share of worst episodes, for CVaR, VaR and EVaR.", "X")] = "0.05",
    metric: Annotated[str, option("What to choose by: cvar, evar, var or chance.", "NAME")] = "cvar",
    threshold: Annotated[str | None, option("For the metric chance: the cost that an episode must pass.", "X")] = None,
    test_arg: Annotated[
        list[str] | None, option("Confirm on the task built with these, as for held-out data.", "NAME=VALUE...")
    ] = None,
    seeds: Annotated[int, option("The most seeds that choose a setting. As many fresh ones confirm it.", "N")] = 8,
    algo: Annotated[
        list[str] | None, option("The learners to try beside rsac. By default, those that apply.", "LEARNER...")
    ] = None,
    episodic: Annotated[
        bool | None, flag("--episodic/--no-episodic", "As in train. By default, on up to 100 steps an episode.")
    ] = None,
    episodes: Annotated[int | None, option("Per agent. By default, enough for the tail.", "N")] = None,
    preset: Annotated[str | None, option("As in train.", "auto|fast|paper")] = None,
    rewards: shared.Rewards = False,
    unit: shared.Unit = "",
    dry_run: Annotated[bool, flag("--dry-run", "Print the plan as a study file; change nothing.")] = False,
    dir: shared.Dir = RESULTS,
    **more: Any,
) -> None:
    """Find the learner and η that cut a task's tail most, and confirm them on fresh seeds.

    Repeating the command continues where it stopped.

    \b
    rcai frontier --env inventory
    rcai frontier --env my_task.py:MyTask --tail 0.1 --algo rsac cvar
    rcai frontier --env my_task.py:MyTask --metric chance --threshold 500 --test-arg prices=2024.csv
    """
    from rcai.reporting.text.tables import frontier_table
    from rcai.stats.metrics import Measures
    from rcai.stats.words import Words
    from rcai.store.folder import Folder

    cluster, share = slurm.arguments(more), parsing.number(tail, "--tail")
    metric, passing = metric.lower(), parsing.optional_number(threshold, "--threshold")
    with showing_progress() as progress:
        found = rcai.frontier(
            dir,
            env=env or DEFAULT,
            tail=share,
            seeds=seeds,
            algo=[name for word in algo for name in _learners_in(word)] if algo else None,
            metric=metric,
            threshold=passing,
            test_args=parsing.env_args(test_arg, "--test-arg"),
            rewards=rewards,
            unit=unit,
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
    measures = Measures((metric,), share, threshold=passing, words=Words(rewards, unit))
    show_table(*frontier_table(found.table, Folder(dir).variants(), measures))
    say_what_is_kept(dir, found.table["variant"].unique())
    warn_once(found.notes)
    say(f"Wrote {counted(len(found.figures), 'figure')} in {dir / 'figures'}, and the report in {dir / 'report'}\n")
    say(str(found.conclusion))
