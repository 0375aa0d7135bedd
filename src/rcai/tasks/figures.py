"""Figures of what policies do on a built-in task, drawn from the rows that `robustness` recorded."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from rcai.render import style, tasks
from rcai.store.folder import Folder, Variant
from rcai.store.tables import read_table


def behaviour_figures(
    folder: Folder, variants: Sequence[Variant], exact: Sequence[Variant], colours: style.Colours
) -> Iterator[tuple[str, Figure]]:
    """Each figure with its name. `variants` and the `exact` policies to set beside them share one task."""
    both = [*variants, *exact]
    gains, paths = read_table(folder, "gains", variants), read_table(folder, "paths", both)
    if len(gains):
        yield "gains", tasks.gains(gains, colours)
    if len(paths):
        yield "paths", tasks.paths(paths, read_table(folder, "agents", both), colours)
