"""`plot`: draw every figure that the folder's tables allow."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from rcai.analysis.summary import Cell, cells_of
from rcai.errors import InputError, unknown
from rcai.render import paper, style, sweeps, tasks
from rcai.store import files
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Variant
from rcai.store.tables import read_table

FORMATS = ("png", "pdf", "svg")
VARIANTS_PER_FIGURE = 6


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)


def plot(
    dir: files.StrPath = "results", *, format: str = "png", variant: str | Sequence[str] | None = None
) -> list[Path]:
    """Write the figures into `dir`/figures/ and return their paths."""
    check_format(format)
    folder = Folder.open(dir)
    variants, paths = folder.select(variant), []
    with matplotlib.rc_context(style.RC):
        for env in dict.fromkeys(v.env for v in variants):
            exact = [v for v in variants if v.env == env and v.is_exact]
            learned = [v for v in variants if v.env == env and not v.is_exact]
            if not learned:
                learned, exact = exact, []
            for page, first in enumerate(range(0, len(learned), VARIANTS_PER_FIGURE), 1):
                for name, figure in _figures(folder, learned[first : first + VARIANTS_PER_FIGURE], exact):
                    stem = f"{files.slug(env.lower())}-{name}{f'-{page}' if page > 1 else ''}"
                    paths.append(path := folder.path / "figures" / f"{stem}.{format}")
                    with files.replacing(path) as temporary:
                        figure.savefig(temporary, format=format)
    if not paths:
        raise InputError(f"Nothing in {folder.path} can be drawn yet. Finish `rcai train`, or run `rcai robustness`.")
    return paths


def _figures(folder: Folder, variants: list[Variant], exact: list[Variant]) -> Iterator[tuple[str, Figure]]:
    agents = read_table(folder, "agents", variants + exact)
    training, gains = (read_table(folder, name, variants) for name in ("training", "gains"))
    paths = read_table(folder, "paths", variants + exact)
    cells = cells_of(list_evaluations(folder, variants + exact))
    etas = [table.eta.unique().tolist() for table in (agents, training, gains, paths) if len(table)]
    colours = style.palette(itertools.chain((cell.eta for cell in cells), *etas))

    for way in sorted({cell.evaluation.way for cell in cells if cell.evaluation.variant in variants}):
        suffix = "-deterministic" * way.deterministic + (f"-seed{way.eval_seed}" if way.eval_seed else "")
        own, optimum = (
            [c for c in cells if c.evaluation.way == way and c.evaluation.variant in group]
            for group in (variants, exact)
        )
        for name, figure in _evaluation_figures(own, optimum, colours):
            yield name + suffix, figure
    if len(training):
        trained = {eta: colour for eta, colour in colours.items() if (training.eta == eta).any()}
        yield "training", paper.training_curves(training, agents, trained)
    if len(gains):
        yield "gains", tasks.gains(gains, colours)
    if len(paths):
        yield "paths", tasks.paths(paths, agents, colours)


def _evaluation_figures(cells: list[Cell], exact: list[Cell], colours: style.Colours) -> Iterator[tuple[str, Figure]]:
    colours = {eta: colours[eta] for eta in sorted({cell.eta for cell in cells + exact})}
    yield "cost-vs-eta", paper.cost_against_eta(cells, exact, colours)
    yield "cost-distribution", paper.cost_distribution(cells, exact, colours)
    for name in cells[0].setting:
        if found := sweeps.slices(cells, [name]):
            yield (
                f"sweep-{files.slug(name)}",
                sweeps.sweep(found, sweeps.slices(exact, [name]), name, colours),
            )
    for pair in itertools.combinations(cells[0].setting, 2):
        if found := sweeps.slices(cells + exact, pair):
            yield f"heatmap-{'-'.join(map(files.slug, pair))}", sweeps.heat_maps(found, *pair)
