"""The commands that use agents: robustness, plot, report, export and animate."""

from typing import TYPE_CHECKING, Annotated

import rcai
from rcai import parsing
from rcai.cli import options as shared
from rcai.cli.options import RESULTS, option
from rcai.cli.output import paragraph, say, show_table, showing_progress, showing_warnings, warn, warn_once
from rcai.hints import command
from rcai.notices import joined

if TYPE_CHECKING:
    from rcai.reporting.report import Report

Tail = Annotated[str, option("The share of worst episodes, for CVaR, VaR and EVaR.", "X")]
Threshold = Annotated[str | None, option("For the metric chance: what an episode must pass.", "X")]
Signal = Annotated[str, option("Judge this in place of the cost, if robustness stored it.", "info.KEY")]
RiskEta = Annotated[str | None, option("Also give every policy's entropic risk, at this η.", "ETA")]


def robustness(
    lengths: Annotated[list[str] | None, option("The pendulum's lengths. Default 1 1.25 1.5.", "L...")] = None,
    vary: Annotated[
        list[str] | None,
        option(
            "A parameter of the task, action_noise, obs_noise or action_delay. Repeat for a grid.",
            "NAME=V1,V2",
        ),
    ] = None,
    episodes: Annotated[int | None, option("Per agent and setting: 1,000, or fewer on a Gym task.", "N")] = None,
    eval_seed: shared.EvalSeed = 0,
    deterministic: shared.Deterministic = False,
    env_arg: Annotated[
        list[str] | None, option("Build the task with other arguments, as for held-out data.", "NAME=VALUE...")
    ] = None,
    signal: Annotated[list[str] | None, option("Also store these sums of a step's info.", "info.KEY...")] = None,
    rewards: shared.Rewards = False,
    unit: shared.Unit = "",
    variant: shared.Variants = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Evaluate every agent under changed conditions, without retraining.

    For a task of your own, this runs the copy of its code in the results folder.

    \b
    rcai robustness --lengths 1.0 1.25 1.5
    rcai robustness --vary m=0.8,1,1.2 --vary action_delay=0,1,2
    rcai robustness --env-arg prices=2024.csv --signal info.wear
    """
    from rcai.reporting.text.tables import evaluation_tables
    from rcai.store.folder import Folder

    given, grid = parsing.numbers(lengths, "--lengths"), parsing.assignments(vary, "--vary", "NAME=V1,V2")
    with showing_progress() as progress:
        result = rcai.robustness(
            dir, lengths=given, vary=grid, episodes=episodes, eval_seed=eval_seed, deterministic=deterministic,
            variant=variant, env_args=parsing.env_args(env_arg), signal=signal, rewards=rewards, unit=unit,
            progress=progress,
        )  # fmt: skip
    for table in evaluation_tables(result.summary, result.words, Folder(dir).variants()):
        show_table(*table)
    if len(doubtful := result.summary[result.summary.mean_few_episodes]):
        if doubtful.scenarios.between(1, doubtful.episodes - 1).any():
            warn("† Too few scenarios lie behind this mean, so its interval is unreliable. Evaluate on more data.")
        else:
            warn("† A few rare episodes dominate this mean, so its interval is unreliable. Raise --episodes.")
    warn_once(result.notes)
    say(f"Next: {command(dir, 'plot')}, or {command(dir, 'report')}")


def plot(
    format: Annotated[str, option("png, pdf or svg.", "FORMAT")] = "png",
    metric: Annotated[str, option("What to draw: mean, cvar, var, evar, entropic or chance.", "NAME")] = "mean",
    overlay: Annotated[bool, shared.flag("--overlay", "Put the variants on shared axes.")] = False,
    tail: Tail = "0.05",
    risk_eta: RiskEta = None,
    threshold: Threshold = None,
    signal: Signal = "cost",
    rewards: shared.Rewards = False,
    unit: shared.Unit = "",
    variant: shared.Variants = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Draw every figure that the folder's tables allow, into DIR/figures/, with captions beside them.

    \b
    rcai plot
    rcai plot --metric cvar --overlay
    rcai plot --format pdf --variant pendulum-rsac-stable
    """
    with showing_warnings():
        paths = rcai.plot(
            dir,
            format=format.lower(),
            variant=variant,
            metric=metric.lower(),
            overlay=overlay,
            tail=parsing.number(tail, "--tail"),
            risk_eta=parsing.optional_number(risk_eta, "--risk-eta"),
            threshold=parsing.optional_number(threshold, "--threshold"),
            signal=signal,
            rewards=rewards,
            unit=unit,
        )
    for path in paths:
        say(f"Wrote {path}")
    say(f"Next: {command(dir, 'report' if (dir / 'robustness.parquet').exists() else 'robustness')}")


def report(
    baseline: Annotated[
        str | None,
        option("Compare with this variant, controller or exact policy. By default, each with itself.", "VARIANT"),
    ] = None,
    baseline_eta: Annotated[str, option("The baseline's η.", "ETA")] = "0",
    metric: Annotated[
        list[str] | None,
        option("What to give verdicts on: mean, cvar, var, evar, entropic, chance. Default mean cvar.", "NAME..."),
    ] = None,
    tail: Tail = "0.05",
    risk_eta: RiskEta = None,
    threshold: Threshold = None,
    signal: Signal = "cost",
    rewards: shared.Rewards = False,
    unit: shared.Unit = "",
    no_figures: Annotated[bool, shared.flag("--no-figures", "Leave the figures out of report.html.")] = False,
    variant: shared.Variants = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Say whether η made a difference beyond the luck of seeds.

    \b
    rcai report
    rcai report --baseline more-entropy --baseline-eta 0 --metric cvar
    rcai report --metric mean chance --threshold 25 --signal info.cost
    """
    result = rcai.report(
        dir,
        variant=variant,
        baseline=baseline,
        baseline_eta=parsing.number(baseline_eta, "--baseline-eta"),
        metric=" ".join(metric or ["mean", "cvar"]).lower().replace(",", " ").split(),
        tail=parsing.number(tail, "--tail"),
        risk_eta=parsing.optional_number(risk_eta, "--risk-eta"),
        threshold=parsing.optional_number(threshold, "--threshold"),
        signal=signal,
        rewards=rewards,
        unit=unit,
        figures=not no_figures,
    )
    show_report(result)


def show_report(result: "Report") -> None:
    for table in result.tables:
        show_table(*table)
    for note in joined(result.notes):
        say(f"{note}\n")
    for sentence in result.conclusion:
        paragraph(f"{sentence}\n")
    say(f"Wrote {', '.join(path.name for path in result.paths)} in {result.paths[0].parent}")


def export(
    eta: Annotated[str | None, option("Needed where there are several.", "ETA")] = None,
    seed: Annotated[int | None, option("Needed where there are several.", "N")] = None,
    variant: Annotated[str | None, option("Needed where there are several.", "NAME")] = None,
    best: Annotated[bool, shared.flag("--best", "The certified policy, or else the best seed.")] = False,
    output: shared.Output = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Write one policy for use without rcai: as C (.c), as ONNX (.onnx), or as arrays for NumPy (.npz).

    \b
    rcai export --best --output policy.c
    rcai export --eta 0.01 --seed 3 --output policy.npz
    """
    from rcai.evaluation.best import best_agent
    from rcai.store.folder import Folder

    given = parsing.optional_number(eta, "--eta")
    with showing_warnings():
        path = rcai.export(dir, eta=given, seed=seed, variant=variant, output=output, best=best)
    if best:
        chosen = best_agent(Folder.open(dir), variant, given)
        say(f"The policy is variant {chosen.variant.name}, η = {chosen.eta:g}, seed {chosen.seed}: {chosen.reason}.")
    say(f"Wrote {path}")


def animate(
    eta: Annotated[list[str] | None, option("A panel for each. By default, all.", "ETA...")] = None,
    seed: Annotated[int | None, option("The training seed to show. By default, the lowest.", "N")] = None,
    variant: shared.Variants = None,
    env_param: shared.EnvParams = None,
    eval_seed: shared.EvalSeed = 0,
    deterministic: shared.Deterministic = False,
    output: shared.Output = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Draw a GIF of agents side by side, on pendulum, lqg or cliff.

    --eval-seed sets the start: the pendulum begins almost upright with 0, and hangs down with 3.

    \b
    rcai animate --eta 0 0.01 --env-param length=1.5 --eval-seed 3
    """
    path = rcai.animate(
        dir, eta=parsing.numbers(eta, "--eta"), seed=seed, variant=variant, env_params=parsing.env_params(env_param),
        eval_seed=eval_seed, deterministic=deterministic, output=output,
    )  # fmt: skip
    say(f"Wrote {path}")
