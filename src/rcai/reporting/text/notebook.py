"""How results show in Jupyter: as sentences, tables and figures. Users' words stay text."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import pandas as pd

from rcai.notices import joined
from rcai.reporting.text.tables import TextTable

_MOST_ROWS = 60
_MOST_FIGURES = 12
_IMAGES = {".png": "image/png", ".svg": "image/svg+xml"}


def html(
    sentences: Iterable[str] = (),
    figures: Iterable[str] = (),
    tables: Sequence[TextTable] = (),
    notes: Iterable[str] = (),
) -> str:
    """A result as Jupyter shows it. Each of `figures` comes from `figure`."""
    parts = [f"<p>{escape(sentence)}</p>" for sentence in sentences]
    parts += figures
    for title, header, rows in tables:
        frame = pd.DataFrame(rows, columns=header)
        parts += [f"<h4>{escape(title)}</h4>", frame.to_html(index=False, max_rows=_MOST_ROWS, border=0)]
    parts += [f"<p><small>{escape(note)}</small></p>" for note in joined(notes)]
    # Without these classes, Jupyter would set whatever lies between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def table(title: str, frame: pd.DataFrame) -> TextTable:
    """The first rows of a frame, as text."""
    shown = frame.head(_MOST_ROWS)
    rows = [[f"{each:.6g}" if isinstance(each, float) else str(each) for each in row] for row in shown.to_numpy(object)]
    rest = f" (the first {len(shown)} of {len(frame):,} rows)" if len(shown) < len(frame) else ""
    return TextTable(title + rest, list(frame), rows)


def figure(kind: str, encoded: str, caption: str) -> str:
    """The HTML of an image of this media type, `encoded` in base 64, with its caption."""
    image = f'<img style="max-width: 100%" alt="" src="data:{kind};base64,{encoded}">'
    return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"


class Figures(list[Path]):
    """The paths of figures, each with its caption in a text file beside it."""

    def _repr_html_(self) -> str:
        shown = [path for path in self if path.suffix in _IMAGES and path.exists()][:_MOST_FIGURES]
        figures = [
            figure(_IMAGES[path.suffix], base64.b64encode(path.read_bytes()).decode(), _caption(path)) for path in shown
        ]
        return html(figures=figures, notes=[f"Also wrote {path}" for path in self if path not in shown])


def _caption(path: Path) -> str:
    return f"{path.name}. {path.with_suffix('.txt').read_text(encoding='utf-8')}"
