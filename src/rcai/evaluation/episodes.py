"""`episodes`: record what a policy and its baseline do, step by step, on episodes that `robustness` scored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd

from rcai.errors import InputError
from rcai.evaluation.evaluator import numbers_in_an_episode
from rcai.evaluation.pairing import Conditions, Scored, baseline_for, policy_to_show, scored
from rcai.evaluation.recording import WORST, astray, replayed, worst_episodes
from rcai.evaluation.rollouts import check_episodes
from rcai.inputs import distinct
from rcai.limits import SCENARIO
from rcai.notices import Notice
from rcai.progress import OnProgress, Progress, counted, silent
from rcai.reporting.figures import steps, style
from rcai.reporting.text import notebook
from rcai.simulation.records import names_of
from rcai.simulation.simulator import prepare
from rcai.simulation.task import Task
from rcai.stats.formatting import Words
from rcai.store import files
from rcai.store.claims import claiming
from rcai.store.folder import Folder
from rcai.store.steps import Recording, Selection, save_recording

MAX_NUMBERS = 50_000_000
"""The most numbers in a recording: observations, actions, costs and signals."""
_SEEDS = 5
_EPISODES = 1000
_STEPS, _GYM_STEPS = 200_000, 20_000
"""By default a policy is recorded for about so many steps."""


@dataclass(frozen=True)
class RecordedEpisodes:
    """The outcome of `episodes`."""

    steps: pd.DataFrame
    """The rows of steps.parquet, without the columns that name the evaluation."""
    names: dict[str, str]
    """The task's name for each column of observations and actions."""
    about: str
    figures: list[Path]
    notes: list[Notice]

    def _repr_html_(self) -> str:
        return notebook.html([self.about], notes=self.notes) + notebook.Figures(self.figures)._repr_html_()


def episodes(
    dir: files.StrPath = "results",
    *,
    variant: str | None = None,
    eta: float | None = None,
    baseline: str | None = None,
    baseline_eta: float = 0.0,
    seed: int | Iterable[int] | None = None,
    worst: int = WORST,
    episodes: int | None = None,
    episode: int | Iterable[int] | None = None,
    lengths: float | Iterable[float] | None = None,
    vary: Mapping[str, float | Iterable[float]] | None = None,
    eval_seed: int | None = None,
    deterministic: bool = False,
    env_args: Mapping[str, Any] | None = None,
    rewards: bool = False,
    unit: str = "",
    progress: OnProgress = silent,
) -> RecordedEpisodes:
    """Show what a policy does, step by step and beside its baseline, on episodes that `robustness` scored.

    It writes steps.parquet and its figures, in place of the earlier ones.

    Args:
        dir: The results folder.
        variant: The policy's variant. By default, the certified one, or the one that frontier chose.
        eta: The policy's η. By default, the certified one, frontier's, or else the most risk-averse.
        baseline: The variant to show beside it. By default, a risk-neutral one.
        baseline_eta: The baseline's η.
        seed: Only these training seeds. By default, up to five.
        worst: How many of the baseline's worst episodes to record.
        episodes: How many of each seed's first episodes to record, for the bands.
        episode: Also record the episodes with these numbers, and draw them in place of the worst.
        lengths: Use the evaluation at this length of the pendulum.
        vary: Use the evaluation at these values of the varied parameters.
        eval_seed: Use the evaluation with this seed.
        deterministic: Use an evaluation of deterministic actions.
        env_args: Use the evaluation on this held-out data.
        rewards: Show rewards, which are minus the costs. The tables always hold costs.
        unit: The unit of a cost, such as EUR, to show beside the numbers.
        progress: A function that is told how far the work has come.
    """
    words = check_recording(worst, episodes, eval_seed, rewards, unit)
    wanted = Conditions(_one_setting(lengths, vary), eval_seed, deterministic, env_args)
    folder = Folder.open(dir)
    chosen, eta, certified = policy_to_show(folder, variant, eta)
    pair = [policy := scored(folder, chosen, float(eta), wanted)]
    if other := baseline_for(policy, baseline, float(baseline_eta)):
        pair.append(other)
    if seed is None and certified is not None and all(certified in each.costs for each in pair):
        seed = certified
    task = prepare(policy.task, policy.evaluation.varied)[0].task
    selection = _select(pair, task, _whole("seed", seed), worst, episodes, _whole("episode", episode))
    names, notes = names_of(task)

    folder.create()
    with claiming(folder, list({each.store.variant.name: each.store.variant for each in pair}.values()), "recording"):
        tracks, strays = [], 0
        for i, each in enumerate(pair):
            progress(Progress(title := f"Recording {counted(len(selection.episodes), 'episode')}", i / len(pair)))
            tracks.append(replayed(each.store, each.task, each.evaluation, each.eta, selection.episodes))
            strays += len(astray(tracks[-1].rows, each.costs))
        progress(Progress(title, 1.0))
        recording = Recording(tracks, selection, names, strays)
        save_recording(folder, recording)
        figures = _draw(folder, recording, words)

    rows = pd.concat([track.with_scenarios() for track in tracks], ignore_index=True)
    return RecordedEpisodes(rows, names, steps.about(recording), figures, notes + steps.doubts(recording))


def check_recording(worst: int, episodes: int | None, eval_seed: int | None, rewards: bool, unit: str) -> Words:
    """Refuse options of `episodes` that cannot work in any folder."""
    if isinstance(worst, bool) or not isinstance(worst, int | np.integer) or worst < 0:
        raise InputError(f"worst must be a whole number of episodes, at least 0, not {worst}.")
    check_episodes(1 if episodes is None else episodes, eval_seed or 0)
    return Words(rewards, unit)


def _one_setting(lengths: Any, vary: Mapping[str, Any] | None) -> dict[str, float]:
    setting = {}
    for name, given in (({} if lengths is None else {"length": lengths}) | dict(vary or {})).items():
        values = distinct(name, given if isinstance(given, Iterable) else [given])
        if len(values) > 1:
            raise InputError(f"A recording is of one setting, so give {name} one value.")
        setting[name] = values[0]
    return setting


def _whole(name: str, given: int | Iterable[int] | None) -> list[int]:
    values = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    for value in values:
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0:
            raise InputError(f"Each {name} must be a whole number, at least 0, not {value}.")
    return sorted(set(map(int, values)))


def _select(
    pair: Sequence[Scored], task: Task, given: list[int], worst: int, first: int | None, named: list[int]
) -> Selection:
    shared = sorted(set.intersection(*(set(each.costs) for each in pair)))
    if lacking := sorted(set(given) - set(shared)):
        raise InputError(
            f"Seed {lacking[0]} is not evaluated for the policy and its baseline. Repeat `rcai robustness`."
        )
    seeds = [seed for seed in given or shared if all(np.isfinite(each.costs[seed]).all() for each in pair)]
    if not seeds:
        raise InputError("The policy and its baseline have no such seed in common that did not diverge.")
    count = min(each.evaluation.episodes for each in pair)
    if max([first or 0, *(episode + 1 for episode in named)]) > count:
        raise InputError(f"`robustness` scored only the episodes 0 to {count - 1} of each seed.")

    room = MAX_NUMBERS // (len(pair) * numbers_in_an_episode(task))
    usual = min(_EPISODES, max((_GYM_STEPS if task.is_gym else _STEPS) // task.horizon, 10), room // 2)
    shown = seeds if given else seeds[: max(1, min(_SEEDS, usual))]
    first = first or min(count, max(1, usual // len(shown)))
    worst = min(worst, count * len(seeds))
    if (total := len(shown) * (first + len(named)) + worst) > room:
        raise InputError(
            f"A recording holds at most {MAX_NUMBERS:,} numbers. Here that is {room:,} episodes of each policy, "
            f"not {total:,}. Lower --episodes or --worst, or name fewer seeds."
        )

    evaluation, eta = pair[-1].evaluation, pair[-1].eta
    scenarios = evaluation.by_seed(eta, SCENARIO) if evaluation.has(SCENARIO) else None
    costliest = worst_episodes({seed: pair[-1].costs[seed][:count] for seed in seeds}, scenarios, worst)
    return Selection(
        seeds=seeds,
        has_given_seeds=bool(given),
        diverged=len(given or shared) - len(seeds),
        usual=[[seed, episode] for seed in shown for episode in range(first)],
        worst=[[int(seed), int(episode)] for seed, episode in costliest],
        among=count * len(seeds),
        named=[[seed, episode] for seed in shown for episode in named],
    )


def _draw(folder: Folder, recording: Recording, words: Words) -> list[Path]:
    """The earlier recording's figures go, in whatever format `plot` drew them."""
    directory = folder.path / "figures"
    contents = {}
    with matplotlib.rc_context(style.RC):
        for name, figure in steps.figures(recording, words):
            contents[f"{name}.png"] = style.encode(figure, "png")
            contents[f"{name}.txt"] = f"{figure.get_label()}\n".encode()
    with folder.locked("figures"), files.writing(directory):
        for name in steps.FIGURES:
            for suffix in (*style.FORMATS, "txt"):
                (directory / f"{name}.{suffix}").unlink(missing_ok=True)
        for name, data in contents.items():
            files.write_bytes(directory / name, data)
    return notebook.Figures(directory / name for name in contents if name.endswith(".png"))
