"""A policy as one C99 file, from the template policy.c.jinja."""

import textwrap
from collections.abc import Sequence

import jinja2
import numpy as np

from rcai.evaluation.export.network import NUMBERS, Network, Vectors


def c_file(network: Network, origin: Sequence[str], vectors: Vectors) -> bytes:
    """The C source of `network`, with these lines of its origin and these test vectors."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rcai.evaluation.export", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"floats": _floats, "literal": _literal}
    text = environment.get_template("policy.c.jinja").render(
        network=network, actor=network.actor, origin=origin, vectors=vectors, numbers=NUMBERS
    )
    return text.encode("ascii")


def _floats(array: np.ndarray) -> str:
    """The array as a C initialiser. Nine digits give each float32 back exactly."""
    numbers = [f"{value:.8e}f," for value in np.ravel(array).tolist()]
    lines = [" ".join(numbers[i : i + 6]) for i in range(0, len(numbers), 6)]
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def _literal(text: str) -> str:
    """A C string that stays text, whatever it holds. Two question marks could begin a trigraph."""
    codes = text.encode(errors="backslashreplace")
    letters = ("\\" * (chr(c) in '"\\?') + chr(c) if 32 <= c < 127 else f"\\{c:03o}" for c in codes)
    return f'"{"".join(letters)}"'
