"""`report`: did η make a difference beyond the luck of seeds? docs/statistics.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from rcai.errors import InputError, unknown
from rcai.hints import command
from rcai.limits import COST
from rcai.notices import Notice, joined
from rcai.reporting import checks, commands, conclusions, outputs, searches
from rcai.reporting.text import certificates, documents, notebook
from rcai.reporting.text.tables import TextTable, result_tables, settings_table
from rcai.stats.analysis import Analysis, analyse
from rcai.stats.formatting import PLAIN, Words
from rcai.stats.metrics import TAIL, Measures
from rcai.store import files
from rcai.store.certificates import attempts, holders
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder
from rcai.store.steps import Recording, load_recording

_FILES = ("report.md", "report.tex", "summary.parquet", "comparisons.parquet", "report.html")


@dataclass(frozen=True)
class Report:
    """What `report` found and wrote. `summary` and `comparisons` are the Parquet files of those names."""

    summary: pd.DataFrame
    comparisons: pd.DataFrame
    tables: list[TextTable]
    notes: list[Notice]
    """How to read the tables, and then the warnings."""
    paths: list[Path]
    conclusion: list[str] = field(default_factory=list)
    """The sentences with which the report begins."""
    pictures: list[documents.Picture] = field(default_factory=list, repr=False)

    def _repr_html_(self) -> str:
        figures = [notebook.figure("image/svg+xml", each.svg, each.caption) for each in self.pictures]
        return notebook.html(self.conclusion, figures, self.tables, self.notes)


def check_report_options(
    metric: Sequence[str],
    tail: float,
    risk_eta: float | None,
    baseline_eta: float,
    threshold: float | None = None,
    signal: str = COST,
    words: Words = PLAIN,
) -> Measures:
    """The measures that these options ask for. Bad options raise an InputError."""
    if not math.isfinite(baseline_eta):
        raise InputError("baseline_eta must be finite.")
    return Measures(tuple(metric), tail, risk_eta, threshold, signal, words)


def report(
    dir: files.StrPath = "results",
    *,
    variant: str | Sequence[str] | None = None,
    baseline: str | None = None,
    baseline_eta: float = 0.0,
    metric: str | Sequence[str] = ("mean", "cvar"),
    tail: float = TAIL,
    risk_eta: float | None = None,
    threshold: float | None = None,
    signal: str = COST,
    rewards: bool = False,
    unit: str = "",
    figures: bool = True,
) -> Report:
    """Say whether η made a difference beyond the luck of seeds, and write the report into `dir`/report/.

    Args:
        dir: The results folder.
        variant: Report on these variants only. By default, on all.
        baseline: Compare with this variant, controller or exact policy. By default, each variant is its own baseline.
        baseline_eta: The baseline's η. It is 0 by default.
        metric: What to give verdicts on: mean, cvar, var, evar, entropic or chance. By default, mean and cvar.
        tail: The share of worst episodes for the CVaR, the VaR and the EVaR. It is 0.05 by default.
        risk_eta: Also measure every policy's entropic risk, at this η.
        threshold: For the metric chance: the cost that an episode must pass.
        signal: Judge this signal, such as info.wear, in place of the cost.
        rewards: Show rewards, which are costs with the other sign. Stored tables still hold costs.
        unit: Write this unit beside the numbers.
        figures: Whether report.html gets figures, which take most of the time. By default it does.
    """
    metrics = list(dict.fromkeys([metric] if isinstance(metric, str) else metric))
    measures = check_report_options(metrics, tail, risk_eta, baseline_eta, threshold, signal, Words(rewards, unit))
    return write_report(Folder.open(dir), variant, measures, baseline, baseline_eta, figures)


def write_report(
    folder: Folder,
    names: str | Sequence[str] | None,
    measures: Measures,
    baseline: str | None,
    baseline_eta: float = 0.0,
    figures: bool = True,
    answer: str | None = None,
) -> Report:
    """Do the work of `report` on the variants of these `names`. A search gives its `answer`, which then comes first."""
    chosen, tried = folder.select(names), attempts(folder)
    if baseline is not None and baseline not in folder.variants():
        raise unknown("baseline variant", baseline, folder.variants())
    reference = None if baseline is None else folder.variants()[baseline]
    variants = chosen + ([reference] if reference and reference not in chosen else [])
    evaluations, without_signal = checks.with_signal(folder, list_evaluations(folder, variants), measures.signal)
    if not any(evaluation.variant in chosen for evaluation in evaluations):
        if not tried:
            raise InputError(f"Nothing has been evaluated yet. Run `{command(folder.path, 'robustness')}` first.")
        evaluations = []

    analysis = analyse(folder, variants, evaluations, measures, reference, baseline_eta)
    warnings = checks.warnings_of(analysis) + without_signal
    recording = load_recording(folder, chosen) if figures else None
    holder_of = holders(folder) if tried else {}
    repeating = [line for variant in variants for line in commands.making(folder, variant)]
    repeating += commands.evaluating(evaluations)
    repeating += [
        commands.certifying(each, holder_of[each.fingerprint]) for each in tried if each.fingerprint in holder_of
    ]
    repeating += [commands.recording_again(recording)] if recording else []
    repeating.append(commands.reporting(chosen if names else [], baseline, baseline_eta, measures))

    tables = result_tables(analysis.summary, analysis.comparisons, analysis.variants, measures)
    certified = []
    if tried:
        certified = certificates.standing(tried, holder_of, analysis.variants)
        tables.insert(0, certificates.attempts_table(tried, holder_of, "Attempts at a certificate"))
    pictures, behaviour = _pictures(analysis, recording) if figures else ([], [])
    shorten = documents.PathShortener(
        folder.path,
        [variant.settings for variant in variants],
        [evaluation.protocol.arguments for evaluation in evaluations],
        [attempt.test_args for attempt in tried],
    )

    with folder.locked("report"):
        standing, stale = searches.review(folder)
        for name in stale:
            fact = f"The table {name} was deleted, since the rows behind it have changed."
            warnings.append(Notice("stale-table", fact, "Repeat the search that made it."))
        page = documents.Page(
            tasks=list(dict.fromkeys(variant.env for variant in variants)),
            conclusion=_conclusion(analysis, answer, certified, standing),
            caveats=conclusions.caveats(analysis.comparisons),
            pictures=pictures,
            behaviour=behaviour,
            tables=tables,
            method=list(conclusions.method(analysis)),
            warnings=joined(warnings),
            settings=[settings_table(variant) for variant in variants],
            commands=list(dict.fromkeys(repeating)),
        )
        contents = documents.render(page, shorten)
        contents["summary.parquet"] = analysis.summary.to_parquet(compression="zstd")
        contents["comparisons.parquet"] = analysis.comparisons.to_parquet(compression="zstd")
        outputs.replace(folder.path / "report", contents, stale, standing)
    paths = [folder.path / "report" / name for name in _FILES]
    notes = page.method + warnings
    return Report(analysis.summary, analysis.comparisons, tables, notes, paths, page.conclusion, pictures + behaviour)


def _conclusion(analysis: Analysis, answer: str | None, certified: list[str], standing: outputs.Record) -> list[str]:
    """The sentences of the page's first screen, the most important first."""
    verdicts = conclusions.verdicts(analysis)
    if answer:
        return [answer, *verdicts, *certified]
    return [
        *certified,
        *verdicts,
        *conclusions.cannot_tell(analysis),
        *searches.conclusions(standing, analysis.variants),
    ]


def _pictures(
    analysis: Analysis, recording: Recording | None
) -> tuple[list[documents.Picture], list[documents.Picture]]:
    from rcai.reporting.figures import selection  # matplotlib is slow to load, and only figures need it

    return selection.page_pictures(analysis.cells, recording, analysis.measures.words)
