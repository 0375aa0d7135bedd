"""The benchmark's chart."""

from matplotlib.figure import Figure

from experiments.benchmark.runners import GOAL


def draw(speed, goal, path):
    cases = list(speed.groupby("case", sort=False))
    figure = Figure(figsize=(4.2 * (len(cases) + 1), 2.6), layout="constrained")
    axes = figure.subplots(1, len(cases) + 1)
    for ax, (case, rows) in zip(axes, cases, strict=False):
        spread = (rows.ms - rows.ms_low, rows.ms_high - rows.ms)
        _bars(ax, rows.runner, rows.ms, spread, case, "milliseconds per agent-update")
    runners = goal.runner.where(goal.cost <= GOAL, goal.runner + "\n(not reached)")
    _bars(axes[-1], runners, goal.seconds, None, f"20 seeds to a cost of {GOAL}", "seconds, with start-up")
    figure.savefig(path, dpi=130)


def _bars(ax, runners, values, spread, title, label):
    colours = ["#0072b2" if runner.startswith("rcai") else "#bbbbbb" for runner in runners]
    ax.bar_label(ax.barh(runners, values, xerr=spread, color=colours), fmt="{:.3g}", padding=3, fontsize=9)
    ax.set(title=title, xlabel=label, xlim=(0, 1.25 * values.max()))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
