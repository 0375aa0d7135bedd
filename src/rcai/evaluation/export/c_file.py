"""A policy as one C99 file, from the template policy.c.jinja."""

import re
import textwrap
from collections.abc import Sequence

import jinja2
import numpy as np

from rcai.evaluation.export.legend import NUMBERS
from rcai.evaluation.export.network import Network


def c_file(network: Network, legend: Sequence[str], origin: Sequence[str]) -> bytes:
    """The C source of `network`, with its legend, its origin and its test vectors."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rcai.evaluation.export", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"floats": _floats, "literal": _literal, "comment": _comment}
    text = environment.get_template("policy.c.jinja").render(
        network=network, actor=network.actor, legend=legend, origin=origin, vectors=network.vectors, numbers=NUMBERS
    )
    return text.encode()


def _floats(array: np.ndarray) -> str:
    """The array as a C initialiser. Nine digits give each float32 back exactly."""
    numbers = [f"{value:.8e}f," for value in np.ravel(array).tolist()]
    lines = [" ".join(numbers[i : i + 6]) for i in range(0, len(numbers), 6)]
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def _comment(text: str) -> str:
    """A line of a C comment that stays one: it opens or closes no comment, and holds no trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def _literal(text: str) -> str:
    """A C string that stays text, whatever it holds. Two question marks could begin a trigraph."""
    codes = text.encode(errors="backslashreplace")
    letters = ("\\" * (chr(c) in '"\\?') + chr(c) if 32 <= c < 127 else f"\\{c:03o}" for c in codes)
    return f'"{"".join(letters)}"'
