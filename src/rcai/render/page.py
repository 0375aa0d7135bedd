"""report.html: one page that needs no other file, no script and no network."""

import base64
import itertools
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

import jinja2

from rcai import __version__
from rcai.analysis.likeness import task_of
from rcai.analysis.names import labelled
from rcai.analysis.summary import Cell
from rcai.render.documents import WORD_COLUMNS, Note, TextTable
from rcai.render.tables import settings_table
from rcai.store.folder import Variant

MAX_FIGURES = 8


class Picture(NamedTuple):
    task: str
    caption: str
    svg: str
    """In base 64. As an image it can run nothing, whatever the names in it."""
    inches: float


def figures(cells: Sequence[Cell]) -> list[Picture]:
    import matplotlib  # slow to load, and a report without figures does not need it

    from rcai.render import gallery, style

    groups: dict[Hashable, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(task_of(cell.variant), []).append(cell)
    shown = (
        gallery.shown(own, labelled(list({c.variant.name: c.variant for c in own}.values()))) for own in groups.values()
    )
    drawn = ((own[0].variant.env, figure) for own in shown for figure in gallery.page_figures(own))
    pictures = []
    with matplotlib.rc_context(style.RC):
        for task, figure in itertools.islice(drawn, MAX_FIGURES):
            svg = base64.b64encode(style.encode(figure, "svg")).decode()
            pictures.append(Picture(task, str(figure.get_label()), svg, figure.get_figwidth()))
    return pictures


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rcai.render", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja")


def html(
    conclusion: Sequence[str],
    pictures: Sequence[Picture],
    tables: Sequence[TextTable],
    method: Sequence[Note],
    warnings: Sequence[Note],
    variants: Sequence[Variant],
    commands: Sequence[str],
) -> str:
    return _template().render(
        tasks=list(dict.fromkeys(variant.env for variant in variants)),
        conclusion=conclusion,
        pictures=pictures,
        more_pictures=len(pictures) == MAX_FIGURES,
        tables=tables,
        method=method,
        warnings=warnings,
        settings=[settings_table(variant) for variant in variants],
        commands=commands,
        word_columns=WORD_COLUMNS,
        version=__version__,
    )
