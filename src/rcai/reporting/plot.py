"""`plot`: draw every figure that the folder's tables allow."""

import itertools
import warnings
from collections.abc import Container, Hashable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import matplotlib
import pandas as pd

from rcai.errors import InputError, unknown
from rcai.limits import COST
from rcai.reporting import outputs
from rcai.reporting.checks import with_signal
from rcai.reporting.figures import selection, steps, style
from rcai.reporting.text.notebook import Figures
from rcai.stats.formatting import Words
from rcai.stats.metrics import TAIL, Measures
from rcai.stats.summary import Cell, cells_of
from rcai.stats.variants import grouped, is_controller, task_of
from rcai.store import files
from rcai.store.batches import read_table
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Variant
from rcai.store.steps import load_recording


def plot(
    dir: files.StrPath = "results",
    *,
    format: str = "png",
    variant: str | Sequence[str] | None = None,
    metric: str = "mean",
    overlay: bool = False,
    tail: float = TAIL,
    risk_eta: float | None = None,
    threshold: float | None = None,
    signal: str = COST,
    rewards: bool = False,
    unit: str = "",
) -> list[Path]:
    """Draw every figure that the folder's tables allow into `dir`/figures/, each with its caption in a text file.

    Args:
        dir: The results folder.
        format: The figures' format: png, pdf or svg. It is png by default.
        variant: Draw these variants only. By default, all.
        metric: What to draw: mean, cvar, var, evar, entropic or chance. By default, the mean.
        overlay: Put the variants on shared axes.
        tail: The share of worst episodes for the CVaR, the VaR and the EVaR. It is 0.05 by default.
        risk_eta: For the metric entropic: the η at which to measure every policy.
        threshold: For the metric chance: the cost that an episode must pass.
        signal: Draw this signal, such as info.wear, in place of the cost.
        rewards: Show rewards, which are costs with the other sign.
        unit: Write this unit beside the numbers.

    Returns:
        The paths of the figures. Earlier figures of these tasks are deleted if their results have changed.
    """
    if format not in style.FORMATS:
        raise unknown("format", format, style.FORMATS)
    measures = Measures((metric,), tail, risk_eta, threshold, signal, Words(rewards, unit))
    folder = Folder.open(dir)
    chosen, prefixes = folder.select(variant), _prefixes(list(folder.variants().values()))
    evaluations = list_evaluations(folder, chosen)
    having, lacking = with_signal(folder, evaluations, signal)
    for notice in lacking:
        warnings.warn(notice, stacklevel=2)
    fixed = cells_of([each for each in having if is_controller(each.variant)], measures)
    by_task = grouped(evaluations, lambda each: task_of(each.variant))

    contents: dict[str, bytes] = {}
    written: outputs.Record = {}
    digests: dict[str, str] = {}
    with matplotlib.rc_context(style.RC):
        for task, variants in grouped(chosen, task_of).items():
            if len(by_task) > 1 and all(each.is_results for each in variants):
                continue  # they are drawn beside the backtest on their data
            prefix, evaluations = prefixes[task], by_task.get(task, [])
            cells = cells_of([each for each in evaluations if each.has(signal)], measures)
            agents = read_table(folder, "agents", variants)
            digests[prefix] = _digest(cells if signal == COST else cells_of(evaluations), agents)
            of_task = selection.task_figures(folder, variants, cells, fixed, agents, measures, overlay)
            figures: selection.Named = ((f"{prefix}-{name}", figure) for name, figure in of_task)
            if signal == COST and (recording := load_recording(folder, variants)):
                figures = itertools.chain(figures, steps.figures(recording, measures.words))
            for name, figure in figures:
                stem = _unused(name, {Path(each).stem for each in written})
                contents[f"{stem}.{format}"] = style.encode(figure, format)
                contents[f"{stem}.txt"] = f"{figure.get_label()}\n".encode()
                written[f"{stem}.{format}"] = {"task": prefix, "data": digests[prefix]}
    if not written:
        raise InputError(f"Nothing in {folder.path} can be drawn yet. Finish `rcai train`, or run `rcai robustness`.")

    directory = folder.path / "figures"
    with folder.locked("figures"):
        before = {name: entry for name, entry in outputs.read_record(directory).items() if "data" in entry}
        stale = {name for name, entry in before.items() if _is_stale(entry, digests, everything=not variant)}
        record = {name: entry for name, entry in before.items() if name not in stale} | written
        captions = {f"{Path(name).stem}.txt" for name in stale} - {f"{Path(name).stem}.txt" for name in record}
        outputs.replace(directory, contents, stale | captions, record)
    return Figures(directory / name for name in written)


def _prefixes(variants: Sequence[Variant]) -> dict[Hashable, str]:
    """How each task's files begin: "cliff", or "shop-store" for shop.py:Store. Built-in and trained come first."""
    prefixes: dict[Hashable, str] = {}
    for task, (variant, *_) in grouped(
        sorted(variants, key=lambda each: (":" in each.env, not each.is_trained)), task_of
    ).items():
        words = [selection.readable(PurePosixPath(word).name.removesuffix(".py")) for word in variant.env.split(":")]
        prefixes[task] = _unused("-".join(dict.fromkeys(words[-2:])), prefixes.values())
    return prefixes


def _unused(name: str, taken: Container[str]) -> str:
    """The first of NAME, NAME-2, NAME-3 and so on that is not taken."""
    numbered = (f"{name}-{count}" for count in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def _digest(cells: Sequence[Cell], agents: pd.DataFrame) -> str:
    """A digest that changes with the agents, their progress or their evaluations."""
    evaluated = [[cell.identity(), cell.metrics["mean"].tolist()] for cell in cells]
    return files.digest([evaluated, agents.to_csv()])


def _is_stale(entry: Mapping[str, Any], digests: Mapping[str, str], everything: bool) -> bool:
    """Whether a figure shows other results than its task now has. If `everything` was drawn, other tasks are gone."""
    task = entry.get("task", "")
    return bool(entry["data"] != digests[task]) if task in digests else everything
