"""`run`: a whole study from one TOML file. All of it is checked before any of it starts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rcai.declared import Options
from rcai.errors import InputError, unknown
from rcai.evaluation.animate import animate
from rcai.evaluation.certify import Certificate, certify
from rcai.evaluation.episodes import episodes
from rcai.evaluation.held_out import task_of
from rcai.evaluation.robustness import plan_grids, robustness
from rcai.evaluation.rollouts import EPISODES
from rcai.evaluation.saved import export
from rcai.inputs import listed
from rcai.limits import COST, check_signal, parse_limits, signals_in
from rcai.notices import Notice, joined
from rcai.progress import OnProgress, in_rewards, silent
from rcai.reporting.plot import plot
from rcai.reporting.report import Report, report
from rcai.stats.formatting import Words
from rcai.stats.variants import has_eta
from rcai.store import files, moving
from rcai.store.folder import Folder, check_name
from rcai.studies.course import known_course
from rcai.studies.frontier import carry_out_search, frontier
from rcai.studies.making import Making, Wanted
from rcai.studies.search import Search
from rcai.studies.sections import NAMES, StudyFile, keys_of
from rcai.studies.variants import merge, remove, rename
from rcai.training.slurm import Slurm, submitting
from rcai.training.train import Trained


@dataclass(frozen=True)
class Study:
    """What `run` did. After a dry run only `work` is filled."""

    work: pd.DataFrame
    """Per variant: its η, seeds and steps, the agents still to do, and the settings to evaluate."""
    trained: list[Trained] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    report: Report | None = None
    certificates: list[Certificate] = field(default_factory=list)
    notes: list[Notice] = field(default_factory=list)
    """What the steps before the report had to say, unless the report says it too."""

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
    """Train, solve, evaluate, plot and report as a study file says.

    Args:
        file: The study, as a TOML file. docs/studies.md lists its keys.
        dir: The results folder.
        dry_run: Check the file and list the work, and change nothing.
        slurm: Arguments of `Slurm`, which override those of the file's [slurm]. With either, training goes to the
            cluster, and the rest runs here once that is done.
        progress: A function to call as the work goes on.
    """
    study = StudyFile(Path(file).expanduser())
    folder = Folder(dir)
    cluster = None
    if (in_file := study.tables("slurm", Slurm.__dataclass_fields__)) or slurm is not None:
        cluster = replace(Slurm(**(in_file or [{}])[-1] | (slurm or {})), wait=True)
    with submitting(cluster):
        return (_run_frontier if "frontier" in study else _run_sections)(study, folder, dry_run, cluster, progress)


def _run_sections(
    study: StudyFile, folder: Folder, dry_run: bool, cluster: Slurm | None, progress: OnProgress
) -> Study:
    dir = folder.path
    tidying = Tidying(study, folder)
    making = Making(study, folder)
    made = [each.variant.name for each in making.wanted]
    if not (made or tidying.merged):
        raise InputError(f"{study.path} makes no variant. Add a [[variant]], a [[solve]] of a task, or an [[add]].")
    tidying.check_apart(made)
    evaluations = study.commands(robustness, at_least_one=True)
    certifying = study.commands(certify)
    recordings = study.commands(episodes)[-1:]
    drawings = study.commands(plot, at_least_one=True)
    reporting = study.commands(report, at_least_one=True)[-1]
    exports = study.commands(export)
    animations = study.commands(animate)

    _check_certifying(making.wanted, certifying)
    is_one_trained = len({each.variant.name for each in making.wanted if each.variant.is_trained}) <= 1
    if recordings and not (is_one_trained or recordings[0]["variant"] or certifying):
        raise InputError("The study trains several variants, so [episodes] must name one as its variant.")
    known = [*made, *tidying.merged, *(each["new"] for each in tidying.renames), *folder.variants()]
    for section in (*evaluations, *certifying, *recordings, *drawings, reporting, *exports, *animations):
        for name in (*listed(section["variant"]), *listed(section.get("baseline"))):
            if name not in known:
                raise unknown("variant", name, known)
    work = _work(folder, making.wanted, _count_settings(making.wanted, evaluations))
    if dry_run:
        return Study(work)

    if cluster is not None:
        cluster.check(folder)
    notes = tidying.carry_out()
    if tidying:
        making.plan()
    words = Words(reporting["rewards"], reporting["unit"])
    trained, names, remarks = making.carry_out(cluster, in_rewards(progress, words.rewards), words)
    names = list(dict.fromkeys(names + tidying.merged))

    def options(section: Options, usual: list[str] | str | None = names) -> Options:
        """A section that names no variant is for all that the study makes."""
        return section | {"variant": section["variant"] or usual}

    for evaluation in evaluations:
        remarks += robustness(dir, progress=progress, **options(evaluation)).notes
    learned = [each.name for each in folder.select(names) if each.is_trained] or names
    certificates = [certify(dir, progress=progress, **options(each, learned)) for each in certifying]
    remarks += [note for each in certificates for note in each.notes]
    for recording in recordings:
        remarks += episodes(
            dir, progress=progress, **options(recording, learned[0] if len(learned) == 1 else None)
        ).notes
    for each in exports:
        if each["best"] and not _is_certified(each, certificates):  # seeds are ranked by their deterministic actions
            ranked = {"variant": each["variant"] or learned, "episodes": evaluations[0]["episodes"]}
            remarks += robustness(dir, deterministic=True, progress=progress, **ranked).notes
    figures = list(dict.fromkeys(path for drawing in drawings for path in plot(dir, **options(drawing))))
    written = report(dir, **options(reporting))
    notes += [Notice("wrote", f"Wrote {export(dir, **each)}") for each in exports]
    notes += [Notice("wrote", f"Wrote {animate(dir, **options(each))}") for each in animations]
    return Study(work, trained, figures, written, certificates, _not_in(written, remarks + notes))


def _is_certified(exported: Options, certificates: Sequence[Certificate]) -> bool:
    """Say whether a certificate already names the policy that an [[export]] asks for."""
    holding = [each for each in certificates if each.holds]
    return any(exported["variant"] in (None, each.variant) and exported["eta"] in (None, each.eta) for each in holding)


def _run_frontier(study: StudyFile, folder: Folder, dry_run: bool, slurm: Slurm | None, progress: OnProgress) -> Study:
    tables = study.tables("frontier", [key for key in keys_of(frontier) if key not in ("env", "dry_run")])
    if len(tables) != 1 or any(name in study for name in NAMES if name not in ("frontier", "slurm")):
        raise InputError(f"{study.path}: one [frontier] is a whole study, and takes no other section but [slurm].")
    search = Search(folder, **study.top | tables[0])
    wanted = [Wanted.of(stage.plan) for stage in known_course(search)[0].stages]
    work = _work(folder, wanted, {each.variant.name: 1 for each in wanted})
    if dry_run:
        return Study(work)
    found = carry_out_search(search, slurm, progress)
    assert found.report is not None
    return Study(work, [], found.figures, found.report, [], _not_in(found.report, found.notes))


def _check_certifying(wanted: Sequence[Wanted], certifying: Sequence[Options]) -> None:
    for each in certifying:
        limits = parse_limits(listed(each["limit"]))
        if not limits and wanted and not any(variant.config.limit for variant, _, _ in wanted):
            raise InputError('[certify] needs a limit, such as limit = "chance(cost > 500) <= 0.01".')
        for variant, source, _ in wanted:
            if variant.name in listed(each["variant"]) or (variant.is_trained and not each["variant"]):
                task_of(variant, source).check_signals(signals_in(limits))


def _count_settings(wanted: Sequence[Wanted], evaluations: Sequence[Options]) -> Counter[str]:
    """Check each grid, and count the settings at which each variant will be evaluated."""
    tasks = {variant.name: task_of(variant, source) for variant, source, _ in wanted if not variant.is_results}
    agents = {name: sum(len(each.agents) for each in wanted if each.variant.name == name) for name in tasks}
    counts: Counter[str] = Counter()
    for each in evaluations:
        signals = {check_signal(name) for name in listed(each["signal"])}
        if chosen := {name: tasks[name] for name in listed(each["variant"]) or tasks if name in tasks}:
            for task in chosen.values():
                task.check_signals(sorted(signals - {COST}))
            grids = plan_grids(chosen, agents, each["lengths"], each["vary"], each["episodes"] or EPISODES)
            counts.update({name: len(grid) for name, grid in grids.items()})
    return counts


def _work(folder: Folder, wanted: Sequence[Wanted], settings: Mapping[str, int]) -> pd.DataFrame:
    rows = []
    for each in wanted:
        variant, request = each.variant, each.variant.requested[0]
        counts = request["seeds"], variant.config.steps, each.unfinished(folder), settings[variant.name]
        rows.append((variant.name, request["eta"] if has_eta(variant) else [], *counts))
    return pd.DataFrame(rows, columns=["variant", "eta", "seeds", "steps", "to_do", "settings"])


def _not_in(written: Report, notes: Iterable[Notice]) -> list[Notice]:
    return joined(note for note in notes if not any(note.fact in shown for shown in written.notes))


class Tidying:
    """A study's checked [[merge]], [[rename]] and [[remove]]. A repeated study skips those that are done."""

    def __init__(self, study: StudyFile, folder: Folder) -> None:
        self.folder = folder
        self.others = [each["other"] for each in study.sections(merge)]
        self.renames = study.sections(rename)
        self.removed = []
        if "" in self.others:
            raise InputError(f"{study.path}: [[merge]] needs `other`, the folder to merge in.")
        self.merged = [name for other in self.others for name in Folder.open(other).variants()]
        for each in self.renames:
            check_name(each["new"])
            if not folder.get(each["old"]) and not folder.get(each["new"]):
                raise unknown("variant to rename", each["old"], folder.variants())
            if folder.get(each["old"]) and folder.get(each["new"]):
                raise InputError(f"The variant '{each['new']}' exists. Choose another name, or remove it first.")
        for each in study.tables("remove", ("name", "yes")):
            check_name(each.get("name", ""))
            if each.get("yes") is not True:
                raise InputError(f"[[remove]] deletes '{each['name']}' for good, without asking. Add yes = true to it.")
            self.removed.append(each["name"])

    def __bool__(self) -> bool:
        return bool(self.others or self.renames or self.removed)

    def check_apart(self, made: Iterable[str]) -> None:
        """Refuse to rename or remove what the study makes, since each run would undo the last one's work."""
        kept = {*made, *self.merged, *(each["new"] for each in self.renames)}
        for name in sorted(kept & {*(each["old"] for each in self.renames), *self.removed}):
            raise InputError(f"The study both makes '{name}' and renames or removes it. Do that by command.")

    def carry_out(self) -> list[Notice]:
        """Rename, merge and remove. Removing comes last, so that a refusal before it loses nothing."""
        dir = self.folder.path
        for each in self.renames:
            if self.folder.get(each["old"]) or moving.is_being_renamed(self.folder, each["old"], each["new"]):
                rename(dir, **each)
        notes = [note for other in self.others for note in merge(dir, other).notes]
        for name in self.removed:
            if moving.belongings(self.folder, name):
                remove(dir, name)
                notes.append(Notice("removed", f"Removed '{name}'."))
        return notes
