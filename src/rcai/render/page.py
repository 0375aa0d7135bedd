"""report.html: one page that needs no other file, no script and no network."""

import base64
import itertools
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2

from rcai import __version__
from rcai.analysis.likeness import task_of
from rcai.analysis.names import labelled
from rcai.analysis.summary import Cell
from rcai.analysis.words import Words
from rcai.render.documents import WORD_COLUMNS, Note, TextTable
from rcai.render.tables import settings_table
from rcai.store.folder import Variant
from rcai.store.steps import Recording

MAX_FIGURES = 8


class Picture(NamedTuple):
    task: str
    caption: str
    svg: str
    """In base 64. As an image it can run nothing, whatever the names in it."""
    inches: float


def figures(cells: Sequence[Cell]) -> list[Picture]:
    from rcai.render import gallery  # matplotlib is slow to load, and a report without figures does not need it

    groups: dict[Hashable, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(task_of(cell.variant), []).append(cell)
    shown = (
        gallery.shown(own, labelled(list({c.variant.name: c.variant for c in own}.values()))) for own in groups.values()
    )
    drawn = ((own[0].variant.env, figure) for own in shown for figure in gallery.page_figures(own))
    return _pictures(itertools.islice(drawn, MAX_FIGURES))


def behaviour(recording: Recording, words: Words) -> list[Picture]:
    from rcai.render import steps

    task = recording.tracks[0].evaluation.variant.env
    return _pictures((task, figure) for _, figure in steps.figures(recording, words))


def _pictures(drawn: Iterator[tuple[str, Any]]) -> list[Picture]:
    """The figures are made as they are taken, and so under rcai's style."""
    import matplotlib

    from rcai.render import style

    pictures = []
    with matplotlib.rc_context(style.RC):
        for task, figure in drawn:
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
    behaviour: Sequence[Picture] = (),
) -> str:
    return _template().render(
        tasks=list(dict.fromkeys(variant.env for variant in variants)),
        conclusion=conclusion,
        pictures=pictures,
        behaviour=behaviour,
        more_pictures=len(pictures) == MAX_FIGURES,
        tables=tables,
        method=method,
        warnings=warnings,
        settings=[settings_table(variant) for variant in variants],
        commands=commands,
        word_columns=WORD_COLUMNS,
        version=__version__,
    )
