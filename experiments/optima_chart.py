"""Mean against CVaR for every learner, a panel for each task."""

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

COLOURS = {"risk-neutral": "#4d4d4d", "entropic": "#d55e00", "static CVaR": "#0072b2", "distributional": "#cc79a7"}
EXACT = {"marker": "D", "markersize": 10, "markerfacecolor": "none", "linestyle": "none"}


def objective(row):
    if row.variant in ("rsac", "exact"):
        return "entropic" if row.eta else "risk-neutral"
    return "distributional" if row.variant == "dsac" else "static CVaR"


def draw(rows, path):
    figure = Figure(figsize=(10, 6.2), layout="constrained")
    for ax, (task, own) in zip(figure.subplots(2, 3).flat, rows.groupby("task", sort=False), strict=False):
        for row in own.itertuples():
            colour = COLOURS[objective(row)]
            if row.variant.startswith("exact"):
                ax.plot(row.mean, row.cvar, color=colour, **EXACT)
            else:
                ax.errorbar(row.mean, row.cvar, row.cvar_95, row.mean_95, "o", color=colour, markersize=5)
        ax.set(title=f"{task}, η = {max(own.eta, key=abs):g}", xlabel="mean cost", ylabel="CVaR of the worst 5%")
        ax.margins(0.1)
        ax.locator_params(nbins=5)
        ax.spines[["top", "right"]].set_visible(False)
    handles = [Line2D([], [], color=c, marker="o", linestyle="none", label=name) for name, c in COLOURS.items()]
    handles.append(Line2D([], [], color="black", label="the exact policy of that colour's objective", **EXACT))
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=120)
