"""`report`: did η make a difference beyond the luck of seeds? docs/statistics.md gives the method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from rcai.analysis.beaten import defeats
from rcai.analysis.comparisons import Pair, Unmatched, judge, match
from rcai.analysis.diagnostics import Diagnosis, Unlearned
from rcai.analysis.limited import limit_warnings, limits_of
from rcai.analysis.metrics import RISK_ETA, TAIL, Measures
from rcai.analysis.names import labelled
from rcai.analysis.provenance import edits, mixed_code
from rcai.analysis.summary import Cell, cells_of, far_seeds, fewest_evaluated, summarise
from rcai.analysis.words import PLAIN, Words
from rcai.errors import InputError, unknown
from rcai.hints import command
from rcai.limits import COST
from rcai.render import certificates, commands, conclusions, data_notes, documents, latex, notebook, notes, page
from rcai.render.documents import Note, TextTable
from rcai.render.once import said_once
from rcai.render.tables import result_tables
from rcai.reporting import extras, outputs
from rcai.reporting.repeating import repeating
from rcai.reporting.signals import with_signal
from rcai.store import files
from rcai.store.batches import BatchStore
from rcai.store.certificates import attempts, holders
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Variant
from rcai.store.steps import load_recording
from rcai.store.tables import read_table


@dataclass(frozen=True)
class Report:
    summary: pd.DataFrame
    comparisons: pd.DataFrame
    tables: list[TextTable]
    notes: list[str]
    paths: list[Path]
    conclusion: list[str] = field(default_factory=list)
    """The sentences with which the report begins."""
    pictures: list[page.Picture] = field(default_factory=list, repr=False)

    def _repr_html_(self) -> str:
        figures = [notebook.figure("image/svg+xml", each.svg, each.caption) for each in self.pictures]
        return notebook.html(self.conclusion, figures, self.tables, self.notes)


@dataclass(frozen=True)
class _Body:
    """What the evaluations show. A folder that has only certificates gets an empty one."""

    summary: pd.DataFrame = field(default_factory=pd.DataFrame)
    comparisons: pd.DataFrame = field(default_factory=pd.DataFrame)
    tables: list[TextTable] = field(default_factory=list)
    method: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
    caveats: list[Note] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def check_report_options(
    metric: Sequence[str],
    tail: float,
    risk_eta: float,
    baseline_eta: float,
    threshold: float | None = None,
    signal: str = COST,
    words: Words = PLAIN,
) -> Measures:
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
    risk_eta: float = RISK_ETA,
    threshold: float | None = None,
    signal: str = COST,
    rewards: bool = False,
    unit: str = "",
    figures: bool = True,
    conclusion: str | None = None,
    extra_tables: Mapping[str, pd.DataFrame] | None = None,
) -> Report:
    """Summarise every evaluation, compare it with its baseline, and write `dir`/report/.

    The baseline is `baseline_eta` of the variant `baseline`, or else of each variant itself. The metric
    chance is that of passing `threshold`. A `signal` is judged in place of the cost. `rewards` and `unit` change
    the text and figures, and never the stored tables.
    Without `figures` the page has none, which saves most of the time. A `conclusion` goes before rcai's own.
    Each of `extra_tables` becomes report/NAME.parquet, and later reports keep it, with that
    conclusion, until the rows of its variants change. An earlier one of that name, whose conclusion is
    about other variants or another tail, moves to report/NAME-DIGEST.parquet.
    """
    metrics = list(dict.fromkeys([metric] if isinstance(metric, str) else metric))
    measures = check_report_options(metrics, tail, risk_eta, baseline_eta, threshold, signal, Words(rewards, unit))
    further = extras.named(extra_tables)
    folder = Folder.open(dir)
    chosen, reference = folder.select(variant), _reference(folder, baseline)
    variants = chosen + ([reference] if reference and reference not in chosen else [])
    evaluations, lacking = with_signal(folder, list_evaluations(folder, variants), signal)
    cells = cells_of(evaluations, measures)
    tried = attempts(folder)
    if any(cell.variant in chosen for cell in cells):
        body = _analysed(folder, variants, cells, reference, baseline_eta)
    elif tried:
        body = _Body(warnings=[Note("Nothing has been evaluated yet.", f"Run {command(dir, 'robustness')}")])
    else:
        raise InputError(f"Nothing has been evaluated yet. Run `{command(dir, 'robustness')}` first.")

    tables, warnings, certified = body.tables, body.warnings + lacking, []
    with folder.remembering():
        again = repeating(variants, evaluations, folder)
        if tried:
            names = holders(folder)
            certified = certificates.standing(tried, names, {variant.name for variant in variants})
            tables = [certificates.attempts_table(tried, names, "Attempts at a certificate"), *tables]
            again += commands.certify_commands(tried, names)
        recording = load_recording(folder, chosen) if figures else None
    again += [commands.episodes_command(recording)] if recording else []
    again.append(commands.report_command(chosen if variant else [], baseline, baseline_eta, measures))
    drawn = page.figures(cells) if figures else []
    behaviour = page.behaviour(recording, measures.words) if recording else []

    with folder.locked("report"), folder.remembering():
        kept = extras.plan(folder, further, variants, conclusion, measures)
        if conclusion:
            sentences = [conclusion, *body.verdicts, *certified]
        else:
            sentences = [*certified, *body.verdicts, *body.doubts, *map(str, kept.findings)]
        warnings += notes.removed(kept.stale)
        html = page.html(sentences, drawn, tables, body.method, warnings, variants, again, behaviour)
        contents = {
            "report.md": documents.markdown("rcai report", sentences, tables, body.method + warnings).encode(),
            "report.tex": latex.document(tables, body.method + body.caveats + warnings).encode(),
            "summary.parquet": body.summary.to_parquet(compression="zstd"),
            "comparisons.parquet": body.comparisons.to_parquet(compression="zstd"),
            "report.html": html.encode(),
            **{name: table.to_parquet(compression="zstd") for name, table in further.items()},
        }
        outputs.replace(folder.path / "report", contents | kept.moved, kept.stale + kept.superseded, kept.record)
    paths = [folder.path / "report" / name for name in contents]
    said = [str(note) for note in body.method + warnings]
    return Report(body.summary, body.comparisons, tables, said, paths, sentences, drawn + behaviour)


def _analysed(
    folder: Folder, variants: list[Variant], cells: list[Cell], reference: Variant | None, baseline_eta: float
) -> _Body:
    measures = cells[0].measures
    pairs, unmatched = match(cells, reference, baseline_eta)
    comparisons = judge(pairs, measures.asked).assign(signal=measures.signal)
    summary = summarise(cells).assign(cvar_tail=measures.tail, risk_eta=measures.risk_eta, signal=measures.signal)
    if measures.threshold is not None:
        summary["threshold"] = measures.threshold
    summary["dominated"] = [cell.is_thin("entropic") for cell in cells]
    with folder.remembering():
        warnings = _warnings(folder, variants, cells, pairs, unmatched, baseline_eta)
        of_training, unlearned = _diagnosed(folder, variants)
    shown = summarise([cell.shown(cell.variant) for cell in cells]) if measures.words.rewards else summary
    untrained = [variant.name for variant in variants if not variant.is_trained]
    return _Body(
        summary,
        comparisons,
        result_tables(shown, comparisons, variants, measures),
        method=data_notes.method(cells, comparisons, untrained),
        warnings=warnings + data_notes.warnings(cells) + of_training,
        caveats=[Note(caveat) for caveat in conclusions.caveats(comparisons)],
        verdicts=conclusions.conclusion(summary, comparisons, {v.name: v for v in labelled(variants)}, measures),
        doubts=conclusions.cannot_tell(folder.path, pairs, comparisons, unlearned),
    )


def _reference(folder: Folder, baseline: str | None) -> Variant | None:
    if baseline is None:
        return None
    if baseline not in (known := folder.variants()):
        raise unknown("baseline variant", baseline, known)
    return known[baseline]


def _diagnosed(folder: Folder, variants: list[Variant]) -> tuple[list[Note], dict[str, list[Unlearned]]]:
    """What the variants' training warns of, and where it failed. One log is held at a time."""
    warnings: list[str] = []
    unlearned = {}
    for variant in variants:
        if variant.is_trained:
            diagnosis = Diagnosis(variant, read_table(folder, "training", [variant]))
            unlearned[variant.name] = diagnosis.unlearned()
            warnings += diagnosis.warnings()
            if limits_of(variant):
                warnings += limit_warnings(variant, read_table(folder, "agents", [variant]))
            if mixed := mixed_code(variant, BatchStore(folder, variant).all()):
                warnings.append(mixed)
    return [notes.from_warning(warning) for warning in said_once(warnings)], unlearned


def _warnings(
    folder: Folder,
    variants: list[Variant],
    cells: list[Cell],
    pairs: list[Pair],
    unmatched: list[Unmatched],
    baseline_eta: float,
) -> list[Note]:
    """What is doubtful or absent, with the command that mends it."""
    agents = read_table(folder, "agents", variants).reindex(columns=["variant", "eta", "seed"])
    considered = {cell.variant.name for pair in pairs for cell in pair} | {row.cell.variant.name for row in unmatched}
    considered |= {row.baseline.name for row in unmatched}
    evaluated = {cell.variant.name: cell.variant for cell in cells}
    unnamed = [cell for cell in cells if not cell.scenarios]
    is_of_cost = cells[0].measures.signal == COST
    found = [
        *(Note(f"{v.name}: {notice.fact}", notice.cure) for v in variants for notice in v.notices),
        *(notes.few_episodes(unnamed) if unnamed else []),
        *notes.shared_episodes(folder.path, cells),
        *notes.unmatched(folder.path, unmatched, baseline_eta, agents),
        *notes.not_compared([v for v in evaluated.values() if not v.is_exact and v.name not in considered]),
        *(notes.beaten(defeats(cells), variants) + notes.far_seeds(far_seeds(cells), evaluated) if is_of_cost else []),
        *notes.edits(edits(variants)),
    ]
    present = fewest_evaluated(cells)
    for name, total in agents.groupby("variant", sort=False).size().items():
        if (missing := total - present.get(name, 0)) > 0:
            found.append(notes.absent(name, missing, total))
    return found
