"""`report`: which policy is better, and is that more than luck? docs/statistics.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pandas as pd

from rcai.errors import InputError, unknown
from rcai.hints import command
from rcai.inputs import listed
from rcai.limits import COST
from rcai.notices import Notice, joined
from rcai.reporting import checks, commands, conclusions, outputs, searches
from rcai.reporting.next_step import Step, next_step
from rcai.reporting.text import certificates, documents, notebook
from rcai.reporting.text.overview import overviews
from rcai.reporting.text.tables import TextTable, result_tables, settings_table
from rcai.reporting.text.worst import worst_tables
from rcai.stats.analysis import analyse
from rcai.stats.formatting import Words
from rcai.stats.metrics import TAIL, Measures
from rcai.stats.names import labelled
from rcai.store import files
from rcai.store.certificates import attempts, holders
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder
from rcai.store.steps import load_recording

_FILES = ("report.md", "report.tex", "summary.parquet", "comparisons.parquet", "report.html")


@dataclass(frozen=True)
class Report:
    """What `report` found and wrote. `summary` and `comparisons` are the Parquet files of those names."""

    conclusion: list[str]
    """The paragraphs with which the report begins."""
    next: Step
    policies: pd.DataFrame
    """The table of the first screen, in costs."""
    summary: pd.DataFrame
    comparisons: pd.DataFrame
    tables: list[TextTable]
    """Each variant's estimates and verdicts, with their intervals."""
    notes: list[Notice]
    """How to read the tables, and then the warnings."""
    paths: list[Path]
    page: documents.Page = field(repr=False)

    def _repr_html_(self) -> str:
        page = self.page
        tables, legends = [each.table() for each in page.overviews], [each.legend for each in page.overviews]
        first = notebook.html([*page.conclusion, " ".join(page.next)], [], tables, legends + page.doubts)
        figures = [notebook.figure("image/svg+xml", each.svg, each.caption) for each in chain(*page.pictures.values())]
        return first + notebook.html(
            page.findings + page.certificates, figures, page.worst + page.tables, page.notes + page.method
        )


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
    """Compare the policies, say which differences are more than luck, and write the report into `dir`/report/.

    Args:
        dir: The results folder.
        variant: Report on these variants only. By default, on all.
        baseline: Compare with this variant, controller or exact policy.
            By default, with the first controller and each variant's own η = 0.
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
    if not math.isfinite(baseline_eta):
        raise InputError("baseline_eta must be finite.")
    measures = Measures(tuple(dict.fromkeys(listed(metric))), tail, risk_eta, threshold, signal, Words(rewards, unit))
    return write_report(Folder.open(dir), variant, measures, baseline, baseline_eta, figures)


def write_report(
    folder: Folder,
    names: str | Sequence[str] | None,
    measures: Measures,
    baseline: str | None,
    baseline_eta: float = 0.0,
    figures: bool = True,
    answer: Sequence[str] = (),
) -> Report:
    """Do the work of `report` on the variants of these `names`. A search gives its `answer`, which then comes first."""
    chosen, attempted = folder.select(names), attempts(folder)
    if baseline is not None and baseline not in folder.variants():
        raise unknown("baseline variant", baseline, folder.variants())
    reference = None if baseline is None else folder.variants()[baseline]
    variants = chosen + ([reference] if reference and reference not in chosen else [])
    evaluations, without_signal = checks.with_signal(folder, list_evaluations(folder, variants), measures.signal)
    if not any(evaluation.variant in chosen for evaluation in evaluations):
        if not attempted:
            raise InputError(f"Nothing has been evaluated yet. Run `{command(folder.path, 'robustness')}` first.")
        evaluations = []

    analysis = analyse(folder, variants, evaluations, measures, reference, baseline_eta)
    recording = load_recording(folder, chosen) if figures else None
    holder_of = holders(folder) if attempted else {}
    tried = [(name, each) for each in attempted if (name := holder_of.get(each.fingerprint)) in analysis.variants]
    labels = {variant.name: variant for variant in labelled(variants)}
    first_screen = overviews(analysis, labels, tried)
    warnings = [*checks.warnings_of(analysis), *checks.sampled_actions(folder.path, first_screen), *without_signal]

    conclusion, findings = conclusions.verdicts(analysis, first_screen, labels)
    if answer:
        conclusion, findings = list(answer), [" ".join(conclusion), *findings]
    step = next_step(analysis, first_screen, tried, warnings, is_answered=bool(answer))
    step = Step("") if answer and "Next: " in answer[0] else step  # a search that cannot tell names its own
    tables = result_tables(analysis.summary, analysis.comparisons, analysis.variants, measures)
    certified, words = certificates.standing(tried), measures.cost_words
    if attempted:
        conclusion.append(certificates.in_short(certified, labels, attempted, words))
        tables.insert(0, certificates.attempts_table(attempted, holder_of, "Attempts at a certificate", words, labels))

    repeating = [line for variant in variants for line in commands.making(folder, variant)]
    repeating += commands.evaluating(evaluations)
    repeating += [commands.certifying(attempt, name) for name, attempt in tried]
    repeating += [commands.recording_again(recording)] if recording else []
    repeating.append(commands.reporting(chosen if names else [], baseline, baseline_eta, measures))
    pictures = {}
    if figures:
        from rcai.reporting.figures import selection  # matplotlib is slow to load, and only figures need it

        pictures = selection.page_pictures(analysis.cells, first_screen, recording, measures.words)
    shorten = documents.PathShortener(
        folder.path,
        [variant.settings for variant in variants],
        [evaluation.protocol.arguments for evaluation in evaluations],
        [attempt.test_args for attempt in attempted],
    )

    with folder.locked("report"):
        standing, stale = searches.review(folder)
        for name in stale:
            fact = f"The table {name} was deleted, since the rows behind it have changed."
            warnings.append(Notice("stale-table", fact, "Repeat the search that made it."))
        page = documents.Page(
            tasks=list(dict.fromkeys(variant.env for variant in variants)),
            conclusion=conclusion,
            next=step,
            overviews=first_screen,
            findings=findings + ([] if answer else list(searches.conclusions(standing, analysis.variants))),
            certificates=[attempt.conclusion for _, attempt in certified],
            worst=[table for each in first_screen for table in worst_tables(each)],
            tables=tables,
            settings=[settings_table(variant) for variant in variants],
            doubts=joined(each for each in warnings if checks.undermines(each)),
            notes=joined(each for each in warnings if not checks.undermines(each)),
            method=list(conclusions.method(analysis)),
            commands=list(dict.fromkeys(repeating)),
            pictures=pictures,
        )
        contents = documents.render(page, shorten)
        contents["summary.parquet"] = analysis.summary.to_parquet(compression="zstd")
        contents["comparisons.parquet"] = analysis.comparisons.to_parquet(compression="zstd")
        outputs.replace(folder.path / "report", contents, stale, standing)
    policies = pd.concat([each.frame() for each in page.overviews] or [pd.DataFrame()], ignore_index=True)
    paths = [folder.path / "report" / name for name in _FILES]
    return Report(
        conclusion, step, policies, analysis.summary, analysis.comparisons, tables, page.method + warnings, paths, page
    )
