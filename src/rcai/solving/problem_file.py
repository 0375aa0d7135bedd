"""`solve FILE`: a user's own tabular or LQG problem, from TOML or NPZ, solved into tables."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from rcai.errors import InputError
from rcai.exact import breakdown_eta, solve_lqg, solve_tabular
from rcai.inputs import check_keys, distinct_etas, explained, read_toml
from rcai.store import files
from rcai.store.folder import Folder, check_name

_ARRAYS = {"tabular": ("transitions", "costs"), "lqg": ("A", "B", "Q", "R", "Sigma")}


class _Options(BaseModel):
    horizon: int | None = None
    gamma: float = 1.0
    epsilon: float = 1.0
    regularizer: str = "log-prob"


@dataclass(frozen=True)
class SolvedFile:
    tables: dict[str, pd.DataFrame]
    """"values" and "policy" for a tabular problem; "gains", "covariances" and "values" for LQG."""
    directory: Path
    breakdown: float | None


def solve_file(
    file: files.StrPath,
    dir: files.StrPath = "results",
    *,
    eta: float | Iterable[float] | None = None,
    gamma: float | None = None,
    epsilon: float | None = None,
    name: str | None = None,
) -> SolvedFile:
    """Solve the problem in `file` at each η into `dir`/solutions/`name`/. Arguments override the file's."""
    path, folder = Path(file).expanduser(), Folder(dir)
    check_name(name := path.stem if name is None else name)
    given = _read(path)
    kind = "tabular" if given.keys() & _ARRAYS["tabular"] else "lqg"
    settings = ("terminal_cost", "eta", *_Options.model_fields)
    check_keys(given, [*_ARRAYS[kind], *settings], str(path))
    if missing := [key for key in _ARRAYS[kind] if key not in given]:
        raise InputError(
            f"{path} lacks {', '.join(missing)}. A tabular problem has transitions and costs; "
            "an LQG problem has A, B, Q, R and Sigma."
        )
    given |= {key: value for key, value in (("eta", eta), ("gamma", gamma), ("epsilon", epsilon)) if value is not None}
    with explained(f"{path}: "):
        options = _Options(**given)
    arrays = {key: given.get(key) for key in (*_ARRAYS[kind], "terminal_cost")}

    parts: dict[str, list[pd.DataFrame]] = {}
    for value in distinct_etas(given.get("eta", 0.0)):
        for table, (array, axes, column) in _solve(kind, arrays | options.model_dump(), value).items():
            index = pd.MultiIndex.from_product(map(range, array.shape), names=("t", *axes)[-array.ndim :])
            rows = pd.DataFrame({column: array.ravel()}, index).reset_index()
            rows.insert(0, "eta", value)
            parts.setdefault(table, []).append(rows)
    tables = {table: pd.concat(frames, ignore_index=True) for table, frames in parts.items()}
    breakdown = breakdown_eta(**arrays, horizon=options.horizon, gamma=options.gamma) if kind == "lqg" else None  # type: ignore[arg-type]

    folder.create()
    directory = folder.path / "solutions" / files.slug(name)
    for table, rows in tables.items():
        files.write_table(directory / f"{table}.parquet", pa.Table.from_pandas(rows))
    return SolvedFile(tables, directory, breakdown)


def _solve(kind: str, problem: dict[str, Any], eta: float) -> dict[str, tuple[np.ndarray, tuple[str, ...], str]]:
    """Each table's array, the names of its axes after time, and the name of its values."""
    if kind == "tabular":
        mdp = solve_tabular(**problem, eta=eta)
        return {
            "values": (mdp.values, ("state",), "value"),
            "policy": (mdp.policy, ("state", "action"), "probability"),
        }
    lqg, axes = solve_lqg(**problem, eta=eta), ("row", "column")
    return {
        "gains": (lqg.gains, axes, "gain"),
        "covariances": (lqg.covariances, axes, "covariance"),
        "values": (lqg.value_matrices, axes, "value"),
    }


def _read(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".toml":
        return read_toml(path)
    if path.suffix.lower() != ".npz":
        raise InputError(f"{path} must be a .toml or .npz file. For a built-in task, use --env {path}.")
    try:
        with np.load(path) as arrays:
            return {key: array.item() if array.ndim == 0 else array for key, array in arrays.items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not an NPZ file of plain arrays. Write it with numpy.savez.") from error
