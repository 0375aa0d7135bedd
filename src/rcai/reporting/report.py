"""`report`: did η make a difference beyond the luck of seeds? docs/statistics.md gives the method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from rcai.errors import InputError, unknown
from rcai.hints import command
from rcai.limits import COST
from rcai.notices import Notice, joined, kinds
from rcai.reporting import extras, outputs
from rcai.reporting.repeating import repeating
from rcai.reporting.signals import with_signal
from rcai.reporting.text import certificates, commands, conclusions, data_notes, documents, latex, notebook, notes, page
from rcai.reporting.text.documents import TextTable
from rcai.reporting.text.paths import PathShortener
from rcai.reporting.text.tables import result_tables, settings_table
from rcai.stats.comparisons import Pair, Unmatched, judge, match
from rcai.stats.diagnostics import Diagnosis, Unlearned, limit_warnings, mixed_code
from rcai.stats.formatting import PLAIN, Words
from rcai.stats.metrics import TAIL, Measures
from rcai.stats.names import labelled
from rcai.stats.suboptimal import defeats
from rcai.stats.summary import Cell, cells_of, far_seeds, fewest_evaluated, summarise
from rcai.stats.variants import edited_learners, limits_of
from rcai.store import files
from rcai.store.batches import BatchStore
from rcai.store.certificates import attempts, holders
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Variant
from rcai.store.steps import load_recording
from rcai.store.tables import read_table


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
    method: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    caveats: list[Notice] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)
    doubts: list[Notice] = field(default_factory=list)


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
    conclusion: str | None = None,
    extra_tables: Mapping[str, pd.DataFrame] | None = None,
) -> Report:
    """Summarise every evaluation, compare it with its baseline, and write `dir`/report/.

    The baseline is `baseline_eta` of the variant `baseline`, or else of each variant itself. The metric
    chance is that of passing `threshold`. The entropic risk is measured only if `risk_eta` gives its η.
    A `signal` is judged in place of the cost. `rewards` and `unit` change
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
        body = _Body(
            warnings=[Notice("not-evaluated", "Nothing has been evaluated yet.", f"Run {command(dir, 'robustness')}")]
        )
    else:
        raise InputError(f"Nothing has been evaluated yet. Run `{command(dir, 'robustness')}` first.")

    tables, warnings, certified = body.tables, [*notes.kept_with(variants), *body.warnings, *lacking], []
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
        tasks = list(dict.fromkeys(variant.env for variant in variants))
        settings = [settings_table(variant) for variant in variants]
        whole = page.Page(tasks, sentences, drawn, behaviour, tables, body.method, joined(warnings), settings, again)
        without_paths = PathShortener(
            folder.path,
            [variant.settings for variant in variants],
            [evaluation.way.arguments for evaluation in evaluations],
            [attempt.test_args for attempt in tried],
        )
        shown = without_paths(whole)
        markdown = documents.markdown("rcai report", shown.conclusion, shown.tables, shown.method + shown.warnings)
        contents = {
            "report.md": markdown.encode(),
            "report.tex": latex.document(shown.tables, shown.method + body.caveats + shown.warnings).encode(),
            "summary.parquet": body.summary.to_parquet(compression="zstd"),
            "comparisons.parquet": body.comparisons.to_parquet(compression="zstd"),
            "report.html": page.html(shown).encode(),
            **{name: table.to_parquet(compression="zstd") for name, table in further.items()},
        }
        outputs.replace(folder.path / "report", contents | kept.moved, kept.stale + kept.superseded, kept.record)
    paths = [folder.path / "report" / name for name in contents]
    return Report(body.summary, body.comparisons, tables, body.method + warnings, paths, sentences, drawn + behaviour)


def _analysed(
    folder: Folder, variants: list[Variant], cells: list[Cell], reference: Variant | None, baseline_eta: float
) -> _Body:
    measures = cells[0].measures
    pairs, unmatched = match(cells, reference, baseline_eta)
    comparisons = judge(pairs, measures.asked).assign(signal=measures.signal)
    summary = summarise(cells).assign(cvar_tail=measures.tail, signal=measures.signal)
    if measures.threshold is not None:
        summary["threshold"] = measures.threshold
    if measures.risk_eta is not None:
        summary["risk_eta"] = measures.risk_eta
        summary["dominated"] = [cell.is_thin("entropic") for cell in cells]
    with folder.remembering():
        warnings = _warnings(folder, variants, cells, pairs, unmatched, baseline_eta)
        of_training, unlearned = _diagnosed(folder, variants, measures.words if measures.signal == COST else PLAIN)
    untrained = [variant.name for variant in variants if not variant.is_trained]
    return _Body(
        summary,
        comparisons,
        result_tables(summary, comparisons, variants, measures),
        method=list(data_notes.method(cells, comparisons, untrained)),
        warnings=warnings + of_training,
        caveats=conclusions.caveats(comparisons),
        verdicts=conclusions.conclusion(summary, comparisons, {v.name: v for v in labelled(variants)}, measures),
        doubts=conclusions.cannot_tell(folder.path, pairs, comparisons, unlearned),
    )


def _reference(folder: Folder, baseline: str | None) -> Variant | None:
    if baseline is None:
        return None
    if baseline not in (known := folder.variants()):
        raise unknown("baseline variant", baseline, known)
    return known[baseline]


def _diagnosed(
    folder: Folder, variants: list[Variant], words: Words
) -> tuple[list[Notice], dict[str, list[Unlearned]]]:
    """What the variants' training warns of, and where it failed. One log is held at a time."""
    warnings: list[Notice] = []
    unlearned = {}
    for variant in variants:
        if variant.is_trained:
            diagnosis = Diagnosis(variant, read_table(folder, "training", [variant]), words)
            unlearned[variant.name] = diagnosis.unlearned()
            warnings += diagnosis.warnings()
            if limits_of(variant):
                warnings += limit_warnings(variant, read_table(folder, "agents", [variant]))
            if mixed := mixed_code(variant, BatchStore(folder, variant).all()):
                warnings.append(mixed)
    return warnings, unlearned


def _warnings(
    folder: Folder,
    variants: list[Variant],
    cells: list[Cell],
    pairs: list[Pair],
    unmatched: list[Unmatched],
    baseline_eta: float,
) -> list[Notice]:
    """What is doubtful or absent, with the command that mends it."""
    agents = read_table(folder, "agents", variants).reindex(columns=["variant", "eta", "seed"])
    considered = {cell.variant.name for pair in pairs for cell in pair} | {row.cell.variant.name for row in unmatched}
    considered |= {row.baseline.name for row in unmatched}
    evaluated = {cell.variant.name: cell.variant for cell in cells}
    replaying = [cell.variant for cell in cells if cell.evaluation.repeats]
    found = [
        *notes.dependent_episodes(folder.path, cells),
        *data_notes.unnamed_scenarios(v.env for v in replaying if "unnamed-scenarios" not in kinds(v.notices)),
        *data_notes.few_scenarios(cells),
        *notes.few_episodes(cells),
        *notes.unmatched(folder.path, unmatched, baseline_eta, agents),
        *notes.not_compared([v for v in evaluated.values() if not v.is_exact and v.name not in considered]),
        *notes.edits(edited_learners(variants)),
    ]
    if cells[0].measures.signal == COST:
        found += notes.beaten(defeats(cells), variants)
        found += notes.far_seeds(far_seeds(cells), evaluated, cells[0].measures.words)
    present = fewest_evaluated(cells)
    for name, total in agents.groupby("variant", sort=False).size().items():
        if (missing := total - present.get(name, 0)) > 0:
            found.append(notes.absent(name, missing, total))
    return found
