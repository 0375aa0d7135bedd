"""An export replaces only a file that rcai wrote. Every kind of export carries a mark by which it is known."""

import os
from pathlib import Path

import numpy as np

from rcai.errors import InputError

_C_OPENING = b"/* A policy that rcai exported."
_GIF_ENDING = b"\x21\xfe\x04rcai\x00;"
"""A comment block with the word rcai, and then the byte that ends every GIF."""


def check_replaceable(path: Path) -> None:
    """Refuse `path` if something lies there that rcai did not write."""
    if os.path.lexists(path) and not _is_from_rcai(path):
        raise InputError(
            f"{path} exists, and is not known to be a file that rcai wrote, so it is left as it is. "
            "Choose another --output, or delete it first."
        )


def marked_gif(gif: bytes) -> bytes:
    """The same picture, with the mark that `check_replaceable` looks for."""
    return gif.removesuffix(b";") + _GIF_ENDING


def _is_from_rcai(path: Path) -> bool:
    if not path.is_file():
        return False
    suffix = path.suffix.lower()
    try:
        if suffix == ".onnx":
            import onnx

            return bool(onnx.load(path, load_external_data=False).producer_name == "rcai")
        if suffix == ".npz":
            with np.load(path) as arrays:
                words = arrays["kind"], arrays["activation"]
            return all(word.shape == () and word.dtype.kind == "U" for word in words)
        content = path.read_bytes()
    except Exception:  # each reader has its own errors for a file that is not what its suffix says
        return False
    return content.startswith(_C_OPENING) if suffix == ".c" else content.endswith(_GIF_ENDING)
