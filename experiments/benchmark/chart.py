"""The benchmark's chart."""

from matplotlib.figure import Figure

from experiments.benchmark.runners import GOAL


def draw(speed, goal, path):
    """The manual shows today's rcai beside its peers. An earlier release stays in the summaries."""
    speed, goal = (each[~each.runner.str.startswith("rcai ")] for each in (speed, goal))
    figure = Figure(figsize=(8.4, 4), layout="constrained")
    above, below = figure.subplots(2, 2, height_ratios=(speed.runner.nunique(), goal.runner.nunique()))
    for ax, (case, rows) in zip(above, speed.groupby("case", sort=False), strict=True):
        _bars(ax, rows.runner, rows.ms, rows.ms_low, rows.ms_high, case, "milliseconds per agent-update")
    goal = goal.assign(runner=goal.runner.where(goal.cost <= GOAL, goal.runner + "\n(not reached)"))
    for ax, (seeds, rows) in zip(below, goal.groupby("seeds"), strict=True):
        each = rows.groupby("runner", sort=False).seconds
        title = f"{seeds} seed{'s' * (seeds > 1)} to a cost of {GOAL}"
        _bars(ax, each.median().index, each.median(), each.min(), each.max(), title, "seconds, with start-up")
    figure.savefig(path, dpi=130)


def _bars(ax, runners, values, low, high, title, label):
    colours = ["#0072b2" if runner == "rcai" else "#bbbbbb" for runner in runners]
    bars = ax.barh(runners, values, xerr=(values - low, high - values), color=colours)
    ax.bar_label(bars, fmt="{:.3g}", padding=3, fontsize=9)
    ax.set(title=title, xlabel=label, xlim=(0, 1.2 * high.max()))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
