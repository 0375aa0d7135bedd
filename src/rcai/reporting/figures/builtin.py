"""Figures of what policies do on a built-in task, drawn from the rows that `robustness` recorded."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from rcai.reporting.figures import style
from rcai.reporting.figures.tasks import Recorded
from rcai.stats.names import variant_name
from rcai.stats.variants import has_eta
from rcai.store.folder import Folder, Variant
from rcai.store.tables import read_table
from rcai.tasks import built_in

TABLES = ("gains", "paths", "policy")


def behaviour_figures(
    folder: Folder, variants: Sequence[Variant], exact: Sequence[Variant], colours: style.Colours
) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each table of behaviour that has rows for these variants.

    The `variants`, and the `exact` policies to compare them with, are all of one task. That task's module is imported
    only if there are rows to draw.
    """
    both = [*variants, *exact]
    for table in TABLES:
        rows = read_table(folder, table, both)
        known = built_in(both[0].env) if len(rows) else None
        if known is None or known.behaviour is None:
            continue
        shown = {v.name: v.parameters for v in (both if known.behaviour.beside_exact else variants)}
        rows = rows[rows.variant.isin(shown)]
        if len(rows):
            palette = style.palette(rows.eta.unique().tolist()) | colours
            titles = {variant.name: variant_name(variant) for variant in both}
            without_eta = {variant.name for variant in both if not has_eta(variant)}
            recorded = Recorded(rows, read_table(folder, "agents", both), shown, palette, titles, without_eta)
            yield table, known.behaviour.draw(recorded)
