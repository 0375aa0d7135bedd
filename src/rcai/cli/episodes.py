"""The command `episodes`."""

from typing import Annotated

import rcai
from rcai import parsing
from rcai.cli import options as shared
from rcai.cli.options import RESULTS, flag, option
from rcai.cli.output import paragraph, say, showing_progress, warn

_WHICH = "Which evaluation, where there are several"


def episodes(
    variant: Annotated[str | None, option("By default, the certified one or frontier's.", "NAME")] = None,
    eta: Annotated[str | None, option("By default, likewise, or else the most risk-averse.", "ETA")] = None,
    baseline: Annotated[str | None, option("Beside this variant. By default, a risk-neutral one.", "VARIANT")] = None,
    baseline_eta: Annotated[str, option("The baseline's η.", "ETA")] = "0",
    seed: Annotated[list[int] | None, option("Only these training seeds.", "N...")] = None,
    worst: Annotated[int, option("So many of the baseline's worst episodes.", "N")] = 3,
    episodes: Annotated[int | None, option("The first so many of each seed, for the bands.", "N")] = None,
    episode: Annotated[list[int] | None, option("Also these, drawn in place of the worst.", "N...")] = None,
    lengths: Annotated[list[str] | None, option("The pendulum's length.", "L", _WHICH)] = None,
    vary: Annotated[list[str] | None, option("A varied parameter's value.", "NAME=VALUE", _WHICH)] = None,
    eval_seed: Annotated[int | None, option("Its evaluation seed.", "N", _WHICH)] = None,
    deterministic: Annotated[bool, flag("--deterministic", "One of deterministic actions.", _WHICH)] = False,
    env_arg: Annotated[list[str] | None, option("Its held-out data.", "NAME=VALUE...", _WHICH)] = None,
    rewards: shared.Rewards = False,
    unit: shared.Unit = "",
    dir: shared.Dir = RESULTS,
) -> None:
    """Show what a policy does, step by step and beside its baseline, on episodes that robustness scored.

    For a task of your own, this runs the copy of its code in the results folder.

    \b
    rcai episodes
    rcai episodes --eta 0.01 --lengths 1.5 --worst 4
    rcai episodes --seed 3 --episode 817
    """
    with showing_progress() as progress:
        found = rcai.episodes(
            dir,
            variant=variant,
            eta=parsing.optional_number(eta, "--eta"),
            baseline=baseline,
            baseline_eta=parsing.number(baseline_eta, "--baseline-eta"),
            seed=seed,
            worst=worst,
            episodes=episodes,
            episode=episode,
            lengths=parsing.numbers(lengths, "--lengths"),
            vary=parsing.assignments(vary, "--vary", "NAME=VALUE"),
            eval_seed=eval_seed,
            deterministic=deterministic,
            env_args=parsing.env_args(env_arg),
            rewards=rewards,
            unit=unit,
            progress=progress,
        )
    for note in found.notes:
        warn(note)
    paragraph(found.about)
    for path in (dir / "steps.parquet", *found.figures):
        say(f"Wrote {path}")
