"""`plot`: draw every figure that the folder's tables allow."""

import itertools
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import matplotlib
import numpy as np
import pandas as pd

from rcai.errors import InputError, unknown
from rcai.limits import COST
from rcai.reporting import outputs
from rcai.reporting.checks import with_signal
from rcai.reporting.figures import gallery, steps, style, training
from rcai.reporting.figures.builtin import behaviour_figures
from rcai.reporting.figures.training import Ladders, price_of_limits
from rcai.reporting.text.notebook import Figures
from rcai.stats.formatting import PLAIN, Words
from rcai.stats.metrics import TAIL, Measures
from rcai.stats.names import labelled
from rcai.stats.summary import Cell, cells_of
from rcai.stats.variants import grouped, limits_of, solves, task_of
from rcai.store import files
from rcai.store.batches import BatchStore
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Variant
from rcai.store.steps import load_recording
from rcai.store.tables import read_table


def check_format(format: str) -> None:
    if format not in style.FORMATS:
        raise unknown("format", format, style.FORMATS)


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
    """Write the figures into `dir`/figures/, each with its caption in a text file, and return their paths.

    `metric` is the figure of `signal` that is drawn against η, parameters and settings. With `overlay`,
    variants share axes. Earlier figures of these tasks go, unless they were drawn from the same rows.
    With `rewards`, costs are shown with the other sign.
    """
    check_format(format)
    measures = Measures((metric,), tail, risk_eta, threshold, signal, Words(rewards, unit))
    folder = Folder.open(dir)
    chosen, prefixes = folder.select(variant), _prefixes(list(folder.variants().values()))
    contents: dict[str, bytes] = {}
    written: dict[str, dict[str, str]] = {}
    data: dict[str, str] = {}
    stems = _Names()
    with matplotlib.rc_context(style.RC), folder.remembering():
        if signal != COST:
            for note in with_signal(folder, list_evaluations(folder, chosen), signal)[1]:
                warnings.warn(note, stacklevel=2)
        for task, variants in grouped(chosen, task_of).items():
            prefix = prefixes[task]
            evaluations = list_evaluations(folder, variants)
            cells = cells_of([each for each in evaluations if each.has(signal)], measures)
            agents = read_table(folder, "agents", variants)
            data[prefix] = _fingerprint(cells if signal == COST else cells_of(evaluations), agents)
            own = _figures(folder, labelled(variants), cells, agents, measures, overlay)
            drawn: Iterable[tuple[str, Any]] = ((f"{prefix}-{name}", figure) for name, figure in own)
            if signal == COST and (recording := load_recording(folder, variants)):
                drawn = itertools.chain(drawn, steps.figures(recording, measures.words))
            for name, figure in drawn:
                stem = stems.unused(name)
                contents[f"{stem}.{format}"] = style.encode(figure, format)
                contents[f"{stem}.txt"] = f"{figure.get_label()}\n".encode()
                written[f"{stem}.{format}"] = {"task": prefix, "data": data[prefix]}
    if not written:
        raise InputError(f"Nothing in {folder.path} can be drawn yet. Finish `rcai train`, or run `rcai robustness`.")

    with folder.locked("figures"):
        before = _drawn_before(folder)
        tasks = set(prefixes.values())
        stale = {name for name, entry in before.items() if _is_stale(entry, data, tasks, everything=not variant)}
        record = {name: entry for name, entry in before.items() if name not in stale} | written
        captions = {f"{Path(name).stem}.txt" for name in stale}
        captions -= {f"{Path(name).stem}.txt" for name in record}
        outputs.replace(folder.path / "figures", contents, stale | captions, record)
    return Figures(folder.path / "figures" / name for name in written)


def _figures(
    folder: Folder, variants: list[Variant], cells: list[Cell], agents: pd.DataFrame, measures: Measures, overlay: bool
) -> gallery.Named:
    """The figures of one task."""
    colours = style.palette([*agents.get("eta", ()), *(cell.eta for cell in cells)])
    yield from gallery.evaluation_figures(gallery.shown(cells, variants), colours, measures.asked[0], overlay)
    words = measures.words if measures.signal == COST else PLAIN

    trained = [variant for variant in variants if variant.is_trained]
    for page in gallery.pages(trained, gallery.VARIANTS_PER_OVERLAY if overlay else gallery.VARIANTS_PER_FIGURE):
        log = read_table(folder, "training", page)
        if log.empty:
            continue
        if "cost" in log and overlay:
            yield "training-overlay", training.training_overlay(log, agents, page, words)
        elif "cost" in log:
            yield "training", training.training_curves(log, agents, page, colours, words)
        for variant in page:
            if training.logged_metrics(rows := log[log.variant == variant.name]):
                short = variant.name.removeprefix(f"{variant.env.rpartition(':')[2]}-")  # the file names the task
                ending = f"-{gallery.readable(short)}" if len(trained) > 1 else ""
                yield f"diagnostics{ending}", training.diagnostics(rows, agents, variant, colours)

    if ladders := [own for variant in trained if (own := _ladders(folder, variant))]:
        yield "limits", price_of_limits(ladders, words)

    exact = [variant for variant in variants if variant.is_exact]
    fitting = [variant for variant in exact if any(solves(variant, learner) for learner in trained)]
    for page in gallery.pages([variant for variant in variants if variant not in fitting]):
        beside = [variant for variant in fitting if any(solves(variant, learner) for learner in page)]
        yield from behaviour_figures(folder, page, beside, colours)


def _ladders(folder: Folder, variant: Variant) -> Ladders | None:
    """What each finished agent would cost at a range of Lagrange multipliers. It is None without limits."""
    store = BatchStore(folder, variant)
    batches = [batch for batch in store.all() if "done" in batch.statuses()] if limits_of(variant) else []
    if not batches:
        return None
    is_done = np.concatenate([batch.statuses() for batch in batches]) == "done"
    policies = [store.load(batch, "policy") for batch in batches]
    return Ladders(variant, *(np.concatenate([own[name] for own in policies])[is_done] for name in ("ladder", "trial")))


def _prefixes(variants: Sequence[Variant]) -> dict[Hashable, str]:
    """How each task's files begin: "cliff", or "shop-store" for shop.py:Store. A built-in task chooses first."""
    prefixes: dict[Hashable, str] = {}
    names = _Names()
    for variant in sorted(variants, key=lambda variant: ":" in variant.env):
        if task_of(variant) not in prefixes:
            words = [gallery.readable(PurePosixPath(word).name.removesuffix(".py")) for word in variant.env.split(":")]
            prefixes[task_of(variant)] = names.unused("-".join(dict.fromkeys(words[-2:])))
    return prefixes


class _Names:
    """Numbers a name that comes again: "x", "x-2", "x-3"."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()

    def unused(self, name: str) -> str:
        candidate = name
        while candidate in self._taken:
            self._uses[name] += 1
            candidate = f"{name}-{self._uses[name] + 1}"
        self._taken.add(candidate)
        return candidate


def _fingerprint(cells: Sequence[Cell], agents: pd.DataFrame) -> str:
    """A digest that changes with the agents, their progress or their evaluations."""
    evaluated = [[cell.identity(), cell.metrics["mean"].tolist()] for cell in cells]
    return files.digest([evaluated, agents.to_csv()])


def _is_stale(entry: dict[str, Any], data: dict[str, str], tasks: Collection[str], everything: bool) -> bool:
    """Whether a figure shows other data than its task is now drawn from, or a task that has been removed."""
    task = entry.get("task")
    if task in data:
        return bool(entry.get("data") != data[task])
    return everything and task not in tasks


def _drawn_before(folder: Folder) -> dict[str, dict[str, Any]]:
    """The figures that rcai has recorded as its own, with the rows that each shows. It deletes no other file."""
    directory = folder.path / "figures"
    record = outputs.read_record(directory) or {}
    return {name: entry for name, entry in record.items() if "data" in entry and (directory / name).exists()}
