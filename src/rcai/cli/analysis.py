"""The commands that use agents: robustness, plot, report, export and animate."""

from typing import TYPE_CHECKING, Annotated

import rcai
from rcai import parsing
from rcai.cli import options as shared
from rcai.cli.options import RESULTS, option
from rcai.cli.output import paragraph, say, show_table, showing_progress, warn
from rcai.hints import command

if TYPE_CHECKING:
    from rcai.reporting.report import Report

Tail = Annotated[str, option("The share of worst episodes that CVaR averages.", "X")]
RiskEta = Annotated[str, option("The η at which entropic risk is taken, for every agent.", "ETA")]


def robustness(
    lengths: Annotated[list[str] | None, option("The pendulum's lengths. Default 1 1.25 1.5.", "L...")] = None,
    vary: Annotated[
        list[str] | None,
        option(
            "A parameter of the task, action_noise, obs_noise or action_delay. Repeat for a grid.",
            "NAME=V1,V2",
        ),
    ] = None,
    episodes: Annotated[int, option("Per agent and setting.", "N")] = 1000,
    eval_seed: shared.EvalSeed = 0,
    deterministic: shared.Deterministic = False,
    variant: shared.Variants = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Evaluate every agent under changed conditions, without retraining.

    For a task of your own, this runs the copy of its code in the results folder.

    \b
    rcai robustness --lengths 1.0 1.25 1.5
    rcai robustness --vary m=0.8,1,1.2 --vary action_delay=0,1,2
    """
    from rcai.analysis.names import eta_cell, variant_name
    from rcai.render.documents import heading
    from rcai.render.tables import with_text
    from rcai.store.folder import Folder

    given, grid = parsing.numbers(lengths, "--lengths"), parsing.assignments(vary, "--vary", "NAME=V1,V2")
    with showing_progress() as progress:
        result = rcai.robustness(
            dir, lengths=given, vary=grid, episodes=episodes, eval_seed=eval_seed, deterministic=deterministic,
            variant=variant, progress=progress,
        )  # fmt: skip
    variants = Folder(dir).variants()
    for name, group in with_text(result.summary).groupby("variant", sort=False):
        own = variants[name]
        rows = [
            [row["setting"], eta_cell(own, row["eta"]), str(row["seeds"]), str(row["diverged"]), row["mean_text"]]
            for row in group.to_dict("records")
        ]
        met = group.episodes.iloc[0] if group.episodes.nunique() == 1 else None  # a setting never loses episodes
        header = ["setting", "η", "seeds", "diverged", "mean cost ± 95% over seeds"]
        show_table(heading("Cost of", variant_name(own), eval_seed, deterministic, met), header, rows)
    if result.summary.mean_few_episodes.any():
        warn("† A few rare episodes dominate this mean, so its interval is unreliable. Raise --episodes.")
    for note in result.notes:
        warn(note)
    say(f"Next: {command(dir, 'plot')}, or {command(dir, 'report')}")


def plot(
    format: Annotated[str, option("png, pdf or svg.", "FORMAT")] = "png",
    metric: Annotated[str, option("What to draw against η and parameters: mean, cvar or entropic.", "NAME")] = "mean",
    overlay: Annotated[bool, shared.flag("--overlay", "Put the variants on shared axes.")] = False,
    tail: Tail = "0.05",
    risk_eta: RiskEta = "0.01",
    variant: shared.Variants = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Draw every figure that the folder's tables allow, into DIR/figures/, with captions beside them.

    \b
    rcai plot
    rcai plot --metric cvar --overlay
    rcai plot --format pdf --variant pendulum-rsac-stable
    """
    paths = rcai.plot(
        dir,
        format=format.lower(),
        variant=variant,
        metric=metric.lower(),
        overlay=overlay,
        tail=parsing.number(tail, "--tail"),
        risk_eta=parsing.number(risk_eta, "--risk-eta"),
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
        option("What to give verdicts on: mean, cvar, entropic. Default mean cvar.", "NAME..."),
    ] = None,
    tail: Tail = "0.05",
    risk_eta: RiskEta = "0.01",
    no_figures: Annotated[bool, shared.flag("--no-figures", "Leave the figures out of report.html.")] = False,
    variant: shared.Variants = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Say whether η made a difference beyond the luck of seeds.

    \b
    rcai report
    rcai report --baseline more-entropy --baseline-eta 0 --metric cvar
    """
    result = rcai.report(
        dir,
        variant=variant,
        baseline=baseline,
        baseline_eta=parsing.number(baseline_eta, "--baseline-eta"),
        metric=" ".join(metric or ["mean", "cvar"]).lower().replace(",", " ").split(),
        tail=parsing.number(tail, "--tail"),
        risk_eta=parsing.number(risk_eta, "--risk-eta"),
        figures=not no_figures,
    )
    show_report(result)


def show_report(result: "Report") -> None:
    for table in result.tables:
        show_table(*table)
    for note in result.notes:
        say(f"{note}\n")
    for sentence in result.conclusion:
        paragraph(f"{sentence}\n")
    say(f"Wrote {', '.join(path.name for path in result.paths)} in {result.paths[0].parent}")


def export(
    eta: Annotated[str | None, option("Needed where there are several.", "ETA")] = None,
    seed: Annotated[int | None, option("Needed where there are several.", "N")] = None,
    variant: Annotated[str | None, option("Needed where there are several.", "NAME")] = None,
    output: shared.Output = None,
    dir: shared.Dir = RESULTS,
) -> None:
    """Write one policy as plain weights (.npz) that NumPy alone can run.

    \b
    rcai export --eta 0.01 --seed 3 --output policy.npz
    """
    path = rcai.export(dir, eta=parsing.optional_number(eta, "--eta"), seed=seed, variant=variant, output=output)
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
