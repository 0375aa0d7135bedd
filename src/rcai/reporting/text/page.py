"""report.html: one page that needs no other file, no script and no network."""

import base64
import itertools
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2

from rcai import __version__
from rcai.notices import Notice
from rcai.reporting.text.documents import WORD_COLUMNS, TextTable
from rcai.stats.formatting import Words
from rcai.stats.names import labelled
from rcai.stats.summary import Cell
from rcai.stats.variants import task_of
from rcai.store.steps import Recording

MAX_FIGURES = 8


class Picture(NamedTuple):
    """A figure as the page holds it."""

    task: str
    caption: str
    svg: str
    """The image, in base 64. As an image it can run nothing, whatever the names in it."""
    inches: float


class Page(NamedTuple):
    """All that the page shows, in its order."""

    tasks: list[str]
    conclusion: list[str]
    pictures: list[Picture]
    behaviour: list[Picture]
    """The figures of what a policy does, step by step."""
    tables: list[TextTable]
    method: list[Notice]
    warnings: list[Notice]
    settings: list[TextTable]
    commands: list[str]


def figures(cells: Sequence[Cell]) -> list[Picture]:
    """The page's figures of the evaluations, task by task."""
    from rcai.reporting.figures import (
        gallery,  # matplotlib is slow to load, and a report without figures does not need it
    )

    groups: dict[Hashable, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(task_of(cell.variant), []).append(cell)
    shown = (
        gallery.shown(own, labelled(list({c.variant.name: c.variant for c in own}.values()))) for own in groups.values()
    )
    drawn = ((own[0].variant.env, figure) for own in shown for figure in gallery.page_figures(own))
    return _pictures(itertools.islice(drawn, MAX_FIGURES))


def behaviour(recording: Recording, words: Words) -> list[Picture]:
    """The page's figures of what a policy does, step by step."""
    from rcai.reporting.figures import steps

    task = recording.tracks[0].evaluation.variant.env
    return _pictures((task, figure) for _, figure in steps.figures(recording, words))


def _pictures(drawn: Iterator[tuple[str, Any]]) -> list[Picture]:
    """Encode the figures. Each is drawn only as it is taken from `drawn`, and so in rcai's style."""
    import matplotlib

    from rcai.reporting.figures import style

    pictures = []
    with matplotlib.rc_context(style.RC):
        for task, figure in drawn:
            svg = base64.b64encode(style.encode(figure, "svg")).decode()
            pictures.append(Picture(task, str(figure.get_label()), svg, figure.get_figwidth()))
    return pictures


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rcai.reporting.text", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja")


def html(page: Page) -> str:
    has_more = len(page.pictures) == MAX_FIGURES
    return _template().render(page._asdict(), more_pictures=has_more, word_columns=WORD_COLUMNS, version=__version__)
