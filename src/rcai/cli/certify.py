"""The command `certify`."""

from typing import Annotated

import typer

import rcai
from rcai import parsing
from rcai.cli import options as shared
from rcai.cli.options import RESULTS, option
from rcai.cli.output import paragraph, say, show_table, showing_progress, warn

NOT_CERTIFIED = 3


def certify(
    limit: Annotated[
        list[str] | None, option("What must hold, in quotes. By default, the variant's own limits.", "LIMIT...")
    ] = None,
    variant: Annotated[
        list[str] | None, option("Choose among these, or name a controller. By default, all trained ones.", "NAME...")
    ] = None,
    confidence: Annotated[str, option("That all the bounds hold together.", "X")] = "0.95",
    episodes: Annotated[int | None, option("By default at least 3,000, and more for a small chance.", "N")] = None,
    eval_seed: Annotated[int, option("Sets the episodes' starts and noise.", "N")] = 0,
    test_arg: Annotated[
        list[str] | None, option("Certify on the task built with these, as for held-out data.", "NAME=VALUE...")
    ] = None,
    rewards: shared.Rewards = False,
    unit: shared.Unit = "",
    dir: shared.Dir = RESULTS,
) -> None:
    """Choose one policy, and bound its risk on fresh episodes. Exit 3 if that does not certify it.

    \b
    rcai certify --limit "chance(cost > 500) <= 0.01"
    rcai certify --limit "mean(info.cost) <= 25" "cvar(cost, 0.05) <= 2900" --test-arg prices=2024.csv
    """
    from rcai.reporting.text.certificates import attempts_table
    from rcai.store.certificates import holders
    from rcai.store.folder import Folder

    with showing_progress() as progress:
        found = rcai.certify(
            dir,
            limit,
            variant=variant,
            confidence=parsing.number(confidence, "--confidence"),
            episodes=episodes,
            eval_seed=eval_seed,
            test_args=parsing.env_args(test_arg, "--test-arg"),
            rewards=rewards,
            unit=unit,
            progress=progress,
        )
    if earlier := found.attempts[:-1]:
        show_table(*attempts_table(earlier, holders(Folder(dir)), "Earlier attempts"))
        warn("The confidence is that of one attempt. Trying until one passes is no certificate.", "Note")
    for note in found.notes:
        warn(note)
    say(f"The policy is variant {found.variant}, η = {found.eta:g}, seed {found.seed}. Wrote {found.path}\n")
    paragraph(found.conclusion)
    if not found.holds:
        raise typer.Exit(NOT_CERTIFIED)
