"""`run`: a whole study from one TOML file. All of it is checked before any of it starts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rcai.errors import InputError, unknown
from rcai.evaluation.animate import animate
from rcai.evaluation.certify import Certificate, certify
from rcai.evaluation.episodes import check_recording, episodes
from rcai.evaluation.robustness import plan_grids, robustness, task_of
from rcai.evaluation.rollouts import EPISODES, check_episodes
from rcai.evaluation.saved import check_export, export
from rcai.limits import COST, check_signal, parse_limits, signals_in
from rcai.notices import Notice, joined
from rcai.progress import OnProgress, silent
from rcai.reporting.plot import check_format, plot
from rcai.reporting.report import Report, check_report_options, report
from rcai.simulation.check import check_signals
from rcai.stats.words import Words
from rcai.store import files
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder
from rcai.studies import sections
from rcai.studies.course import known_course
from rcai.studies.frontier import carry_out_search
from rcai.studies.making import Making, Wanted
from rcai.studies.search import OPTIONS, Search
from rcai.studies.sections import StudyFile
from rcai.studies.tidying import Tidying
from rcai.training.account import Trained
from rcai.training.cluster import Slurm, submitting


@dataclass(frozen=True)
class Study:
    """What `run` did. After a dry run only `work` is filled."""

    work: pd.DataFrame
    """Per variant: its η, seeds and steps, the agents still to do, and the settings to evaluate."""
    trained: list[Trained] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    report: Report | None = None
    certificates: list[Certificate] = field(default_factory=list)

    def _repr_html_(self) -> str | None:
        return self.report._repr_html_() if self.report else None


def run(
    file: files.StrPath,
    dir: files.StrPath = "results",
    *,
    dry_run: bool = False,
    slurm: dict[str, Any] | None = None,
    progress: OnProgress = silent,
) -> Study:
    """Train, solve, evaluate, plot and report as `file` says. docs/studies.md lists its keys.

    `slurm` holds arguments of `Slurm`, over those of the file's [slurm]; with either, training goes
    to the cluster, and the rest runs here once it is done.
    """
    study, folder = StudyFile(Path(file).expanduser()), Folder(dir)
    cluster = None
    if (in_file := study.tables("slurm", Slurm.__dataclass_fields__)) or slurm is not None:
        cluster = replace(Slurm(**(in_file or [{}])[-1] | (slurm or {})), wait=True)
    with submitting(cluster):
        return (_run_frontier if "frontier" in study else _run_sections)(study, folder, dry_run, cluster, progress)


def _run_sections(
    study: StudyFile, folder: Folder, dry_run: bool, cluster: Slurm | None, progress: OnProgress
) -> Study:
    dir = folder.path
    tidying, making = Tidying(study, folder), Making(study, folder)
    made = [each.variant.name for each in making.wanted]
    if not (made or tidying.merged):
        raise InputError(f"{study.path} makes no variant. Add a [[variant]], a [[solve]] of a task, or an [[add]].")
    tidying.check_apart(made)
    evaluations = study.sections(sections.Robustness) or [sections.Robustness()]
    drawings = study.sections(sections.Plot) or [sections.Plot()]
    reporting = (study.sections(sections.Report) or [sections.Report()])[-1]
    exports, animations = study.sections(sections.Export), study.sections(sections.Animate)
    certifying = study.sections(sections.Certify)
    recordings = study.sections(sections.Episodes)[-1:]

    known = [*made, *tidying.merged, *(each.new for each in tidying.renames), *folder.variants()]
    _check_outputs(drawings, reporting, exports, animations)
    _check_certifying(making.wanted, certifying)
    _check_recordings(making.wanted, recordings, bool(certifying))
    for name in _named([*evaluations, *certifying, *recordings, *drawings, reporting, *exports, *animations]):
        if name not in known:
            raise unknown("variant", name, known)
    for baseline in (reporting.baseline, *(each.baseline for each in recordings)):
        if baseline not in (None, *known):
            raise unknown("baseline variant", str(baseline), known)
    work = _work(folder, making.wanted, _count_settings(making.wanted, evaluations))
    if dry_run:
        return Study(work)

    if cluster is not None:
        cluster.check(folder)
    notes = tidying.carry_out()
    if tidying:
        making.plan()
    trained, names, remarks = making.carry_out(cluster, progress)
    names = list(dict.fromkeys(names + tidying.merged))

    def options(section: sections.OfVariants, usual: list[str] = names) -> dict[str, Any]:
        return dict(section) | {"variant": section.variant or usual}

    for evaluation in evaluations:
        remarks += robustness(dir, progress=progress, **options(evaluation)).notes
    learned = [each.name for each in folder.select(names) if each.is_trained] or names
    certificates = [certify(dir, progress=progress, **options(each, learned)) for each in certifying]
    remarks += [note for each in certificates for note in each.notes]
    for recording in recordings:
        shown = recording.variant or (learned[0] if len(learned) == 1 else None)
        remarks += episodes(dir, progress=progress, **dict(recording.model_copy(update={"variant": shown}))).notes
    figures = list(dict.fromkeys(path for drawing in drawings for path in plot(dir, **options(drawing))))
    written = report(dir, **options(reporting))
    notes += [Notice("wrote", f"Wrote {export(dir, **dict(each))}") for each in exports]
    notes += [Notice("wrote", f"Wrote {animate(dir, **options(each))}") for each in animations]
    return Study(work, trained, figures, _with_notes(written, remarks + notes), certificates)


def _run_frontier(study: StudyFile, folder: Folder, dry_run: bool, slurm: Slurm | None, progress: OnProgress) -> Study:
    tables = study.tables("frontier", OPTIONS)
    if len(tables) != 1 or any(name in study for name in sections.NAMES if name not in ("frontier", "slurm")):
        raise InputError(f"{study.path}: one [frontier] is a whole study, and takes no other section but [slurm].")
    search = Search(folder, **study.top | tables[0])
    wanted = [Wanted.of(stage.plan) for stage in known_course(search)[0].stages]
    work = _work(folder, wanted, {each.variant.name: 1 for each in wanted})
    if dry_run:
        return Study(work)
    found = carry_out_search(search, slurm, progress)
    assert found.report is not None
    return Study(work, [], found.figures, _with_notes(found.report, found.notes))


def _named(parts: Iterable[sections.OfVariants]) -> list[str]:
    return [name for part in parts for name in _listed(part.variant)]


def _listed(names: list[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def _check_outputs(
    drawings: Sequence[sections.Plot],
    reporting: sections.Report,
    exports: Sequence[sections.Export],
    animations: Sequence[sections.Animate],
) -> None:
    for drawing in drawings:
        check_format(drawing.format)
        _check_figures(drawing, [drawing.metric], 0.0)
    _check_figures(reporting, _listed(reporting.metric), reporting.baseline_eta)
    for each in exports:
        check_export(each.output, each.seed, each.best)
    for animation in animations:
        if animation.output is not None:
            files.output_path(animation.output, ".gif")


def _check_figures(given: sections.OfFigures, metrics: Sequence[str], baseline_eta: float) -> None:
    words = Words(given.rewards, given.unit)
    check_report_options(metrics, given.tail, given.risk_eta, baseline_eta, given.threshold, given.signal, words)


def _check_certifying(wanted: Sequence[Wanted], certifying: Sequence[sections.Certify]) -> None:
    for each in certifying:
        Words(each.rewards, each.unit)
        check_episodes(1 if each.episodes is None else each.episodes, each.eval_seed)
        limits = parse_limits(each.limit or ())
        if not limits and wanted and not any(own.variant.settings.get("limit") for own in wanted):
            raise InputError('[certify] needs a limit, such as limit = "chance(cost > 500) <= 0.01".')
        for variant, source, _ in wanted:
            if variant.name in _named([each]) or (variant.is_trained and not each.variant):
                check_signals(task_of(variant, source), signals_in(limits))


def _check_recordings(wanted: Sequence[Wanted], recordings: Sequence[sections.Episodes], certifies: bool) -> None:
    trained = {each.variant.name for each in wanted if each.variant.is_trained}
    for each in recordings:
        check_recording(each.worst, each.episodes, each.eval_seed, each.rewards, each.unit)
        if len(trained) > 1 and not (each.variant or certifies):
            raise InputError("The study trains several variants, so [episodes] must name one as its variant.")


def _count_settings(wanted: Sequence[Wanted], evaluations: Sequence[sections.Robustness]) -> Counter[str]:
    """Check each grid, and count the settings at which each variant will be evaluated."""
    tasks = {variant.name: task_of(variant, source) for variant, source, _ in wanted}
    agents = {name: sum(len(each.agents) for each in wanted if each.variant.name == name) for name in tasks}
    counts: Counter[str] = Counter()
    for each in evaluations:
        Words(each.rewards, each.unit)
        episodes = EPISODES if each.episodes is None else each.episodes
        check_episodes(episodes, each.eval_seed)
        signals = [check_signal(name) for name in _listed(each.signal)]
        if own := {name: tasks[name] for name in _named([each]) or tasks if name in tasks}:
            for task in own.values():
                check_signals(task, sorted(set(signals) - {COST}))
            grids = plan_grids(own, agents, each.lengths, each.vary, episodes)
            counts.update({name: len(grid) for name, grid in grids.items()})
    return counts


def _work(folder: Folder, wanted: Sequence[Wanted], settings: Mapping[str, int]) -> pd.DataFrame:
    rows = [
        (
            variant.name,
            variant.requested[0]["eta"],
            variant.requested[0]["seeds"],
            variant.settings.get("steps", 0),
            len(BatchStore(folder, variant).unfinished(agents)),
            settings[variant.name],
        )
        for variant, _, agents in wanted
    ]
    return pd.DataFrame(rows, columns=["variant", "eta", "seeds", "steps", "to_do", "settings"])


def _with_notes(written: Report, notes: Iterable[str]) -> Report:
    """The report also hands on what the steps before it had to say, unless it says that itself."""
    new = [note for note in notes if not any(note in shown for shown in written.notes)]
    return replace(written, notes=written.notes + joined(new))
