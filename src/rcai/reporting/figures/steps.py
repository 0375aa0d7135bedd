"""The figures of recorded steps: what a policy does beside its baseline, and what it met in its worst scenarios."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rcai.limits import SCENARIO, column_of
from rcai.notices import Notice
from rcai.progress import counted
from rcai.reporting.figures import costs, style
from rcai.reporting.text.worst import scenario_costs, scenario_name
from rcai.stats.formatting import Words, setting_label
from rcai.stats.names import labelled, policy_name
from rcai.stats.steps import Paths, band, difference, is_clock, is_flag, movers, oddness, paths_of, response
from rcai.stats.summary import Cell
from rcai.store.steps import Recording, worst_steps

FIGURES = ("episodes-over-time", "episodes-worst", "episodes-actions", "episodes-tails")
_COLOURS = ("#D55E00", "#4d4d4d")
_PANELS = 9
_MOST_WORST = 6
_MOST_ACTIONS = 3
_SCENARIO_COLOURS = ("#D55E00", "#0072B2", "#009E73")


def policy_names(recording: Recording) -> list[str]:
    """What the recorded policy and its baseline are called."""
    variants = {track.evaluation.variant.name: track.evaluation.variant for track in recording.tracks}
    named = {variant.name: variant for variant in labelled(list(variants.values()))}
    return [policy_name(named[track.evaluation.variant.name], track.eta) for track in recording.tracks]


def about(recording: Recording) -> str:
    """A caption's sentence on which policies and episodes a recording holds."""
    policy, *baseline = policy_names(recording)
    evaluation = recording.tracks[0].evaluation
    beside = f", beside {baseline[0]}, on the same episodes" if baseline else ", with no baseline"
    return f"{policy}{beside} ({setting_label(evaluation.departures)}; {evaluation.protocol})."


def doubts(recording: Recording) -> list[Notice]:
    """What a reader of this recording should beware of."""
    found = []
    if lost := recording.selection.diverged:
        found.append(Notice("diverged-left-out", f"This leaves out {counted(lost, 'seed')} where a policy diverged."))
    if recording.astray:
        fact = (
            f"In {recording.astray:,} of the recorded episodes the steps do not add up to the total that robustness "
            "found. The task may ignore its seed or magnify rounding, or another device or version ran it."
        )
        found.append(Notice("steps-astray", fact))
    return found


def figures(recording: Recording, words: Words) -> Iterator[tuple[str, Figure]]:
    """The figures of a recording, each with its name from `FIGURES`."""
    drawing = _Drawing(recording, words)
    for name, draw in zip(FIGURES, (drawing.over_time, drawing.worst, drawing.actions, drawing.tails), strict=True):
        if (figure := draw()) is not None:
            labels = zip(policy_names(recording), _COLOURS, strict=False)
            handles = [Line2D([], [], color=colour, label=textwrap.fill(label, 36)) for label, colour in labels]
            figure.set_figwidth(max(figure.get_figwidth(), 5.6))
            figure.legend(handles=handles, loc="outside upper center", ncols=2)
            figure.set_label(" ".join([str(figure.get_label()), about(recording), *doubts(recording)]))
            yield name, figure


class _Drawing:
    def __init__(self, recording: Recording, words: Words) -> None:
        self.recording, self.selection, self.words = recording, recording.selection, words
        self.steps = 1 + max(int(track.rows.step.max()) for track in recording.tracks)
        chosen = self._by_weight(self.selection.usual)
        self.usual = [
            {name: values[chosen] for name, values in paths.items()} for paths in self._paths(self.selection.usual)
        ]
        self.flags = {name for name in recording.names if is_flag(self._pooled(name))}
        self.gaps = gaps = {name: difference(self.usual[0][name], self.usual[-1][name]) for name in self.usual[0]}
        """How much the policies differ in each quantity."""
        dull = {name for name in gaps if name.startswith(("obs_", "info_")) and is_clock(self._pooled(name))}
        telling = gaps.keys() - dull - {"step", "cost"}
        self.differing = sorted(telling, key=lambda name: (-gaps[name], self._place(name)))
        """The quantities, first those in which the policies differ most."""
        self.of_actions = [name for name in self.differing if name.startswith("action_")]
        self.of_obs = [name for name in self.differing if name.startswith("obs_")]
        seeds = len({seed for seed, _ in self.selection.usual})
        self.sample = f"{counted(len(self.selection.usual), 'episode')} of {counted(seeds, 'seed')}"

    def _paths(self, episodes: Sequence[Sequence[int]]) -> list[Paths]:
        found = [paths_of(track.rows, episodes, self.steps) for track in self.recording.tracks]
        return [paths | {"cost": -paths["cost"]} if self.words.rewards else paths for paths in found]

    def _by_weight(self, episodes: Sequence[Sequence[int]]) -> np.ndarray:
        """As many indices as `episodes`, each as often as its scenario's weight asks (systematic resampling)."""
        evaluation, eta, _ = self.recording.tracks[0]
        etas, seeds, _ = evaluation.load()
        weights = dict(zip(seeds[etas == eta], evaluation.weights()[etas == eta], strict=True))
        ends = np.cumsum([weights[seed][episode] for seed, episode in episodes])
        return np.searchsorted(ends / ends[-1], (np.arange(len(ends)) + 0.5) / len(ends))

    def _pooled(self, name: str) -> np.ndarray:
        return np.vstack([paths[name] for paths in self.usual])

    def _place(self, name: str) -> int:
        """Observations, actions, signals, and the cost last."""
        return len(self.usual[0]) if name == "cost" else list(self.usual[0]).index(name)

    def _label(self, name: str, is_mean: bool = False) -> str:
        if name == "cost":
            return self.words.labelled(f"{self.words.noun} so far")
        label = f"info.{name[5:]} so far" if name.startswith("info_") else self.recording.names.get(name, name)
        return textwrap.fill(f"{label} (mean)" if is_mean else label, 28)

    def over_time(self) -> Figure:
        """Each quantity against the step, as a median and a band over ordinary episodes."""
        names = list(dict.fromkeys(["cost", self.of_actions[0], *self.differing]))
        shown = sorted(names[:_PANELS], key=self._place)
        caption = f"Each quantity over time: the median of {self.sample}, in a band that holds the middle 80%."
        if len(names) > _PANELS:
            caption += f" {_PANELS} of {len(names)} quantities are shown."
        if len(self.usual) > 1 and (equal := [name for name in shown if not self.gaps[name]]):
            caption += f" The two policies are equal in {len(equal)} of these panels."
        if np.isnan(self.usual[0]["step"]).any() or np.isnan(self.usual[-1]["step"]).any():
            caption += " An episode that has ended counts only in the sums."
        figure, axes = style.wrapped(len(shown), caption, sharex=True)
        steps = np.arange(self.steps)
        for ax, name in zip(axes, shown, strict=True):
            for i, paths in enumerate(self.usual):
                _band(ax, steps, band(paths[name], name in self.flags), i, marker="." if self.steps < 3 else None)
            ax.set_ylabel(self._label(name, name in self.flags))
        _name_steps(axes[-3:])
        return figure

    def worst(self) -> Figure | None:
        """The worst episodes, or those that were asked for, with a column for each."""
        episodes = (self.selection.named or self.selection.worst)[:_MOST_WORST]
        if not episodes:
            return None
        found = self._paths(episodes)
        # An observation that is usually constant may be just what went wrong.
        every = [name for name in self.recording.names if name.startswith("obs_")]
        odd = {name: oddness(found[-1][name], self.usual[-1][name]) for name in every}
        oddest = [name for name in sorted(odd, key=lambda name: -odd[name])[:2] if odd[name] > 1e-3]
        signals = [name for name in self.differing if name.startswith("info_")]
        shown = sorted({*oddest, *self.of_obs[:1], self.of_actions[0], *signals[:1], "cost"}, key=self._place)

        if self.selection.named:
            caption = "The episodes that were asked for."
        elif len(found) > 1:
            caption = (
                f"The baseline's worst {len(episodes)} of {self.selection.among:,} episodes, and what the other policy "
                "did on the same ones. That choice flatters the other policy, whose own worst may lie elsewhere."
            )
        else:
            caption = f"The worst {len(episodes)} of {self.selection.among:,} episodes."
        evaluation, eta, _ = self.recording.tracks[-1]
        scenarios = evaluation.by_seed(eta, SCENARIO) if evaluation.has(SCENARIO) else {}
        if scenarios and not self.selection.named:
            caption += " A scenario is shown only by its worst episode."
        figure, axes = style.panels(len(shown), len(episodes), caption, sharex=True, sharey="row")
        figure.set_figheight(1.45 * len(shown) + 1)
        for row, name in zip(axes, shown, strict=True):
            for j, ax in enumerate(row):
                for i, paths in enumerate(found):
                    ax.plot(paths[name][j], **_line(i), marker="." if self.steps <= 50 else None, markersize=4)
            row[0].set_ylabel(textwrap.fill(self._label(name), 20))
            if name.startswith("obs_"):
                style.make_room(list(row), "y", found[-1][name])
        for ax, (seed, episode) in zip(axes[0], episodes, strict=True):
            scenario = f"scenario {scenario_name(scenarios[seed][episode])}" if scenarios else ""
            style.title(ax, scenario, f"seed {seed}, episode {episode}")
        _name_steps(axes[-1])
        return figure

    def actions(self) -> Figure:
        """Each action against the observations that explain most of it."""
        actions = sorted(self.of_actions[:_MOST_ACTIONS], key=self._place)
        candidates = [*sorted(self.of_obs, key=self._place), "step"]
        caption = (
            f"The action against what explains most of it, from the left: the median over the steps of {self.sample}, "
            "in a band that holds the middle 80%. The other observations are not held fixed."
        )
        figure, axes = style.panels(len(actions), min(3, len(candidates)), caption, sharey="row")
        for row, action in zip(axes, actions, strict=True):
            for ax, name in zip(row, movers(self.usual, action, candidates, len(row)), strict=True):
                for i, paths in enumerate(self.usual):
                    alive = np.isfinite(paths[action])
                    _band(ax, *response(paths[name][alive], paths[action][alive], action in self.flags), i, marker=".")
                ax.set_xlabel(self._label(name))
                style.make_room([ax], "x", self._pooled(name))
            row[0].set_ylabel(self._label(action, action in self.flags))
        return figure

    def tails(self) -> Figure:
        """The share of all episodes beyond each cost."""
        caption = (
            f"The tail of {self.words.noun}: the share of episodes beyond each value, "
            f"pooled over all the episodes of {counted(len(self.selection.seeds), 'seed')}."
        )
        figure, ((ax,),) = style.panels(1, 1, caption)
        figure.set_figheight(3.4)
        for i, (evaluation, eta, _) in enumerate(self.recording.tracks):
            etas, seeds, values = evaluation.load()
            kept = (etas == eta) & np.isin(seeds, self.selection.seeds)
            x, shares = costs.exceedance(values[kept], evaluation.weights()[kept])
            ax.plot(self.words.shown(x), shares.mean(0), **_line(i))
        costs.share_axes(ax, self.words.noun, self.words, shares[shares > 0].min() / len(shares))
        style.make_room([ax], "x", values[kept])
        return figure


def worst_scenarios(cell: Cell) -> Figure | None:
    """The inputs, actions and cost of a policy over time, with a line for each of its worst scenarios.

    It is None where `robustness` recorded no steps. A certified agent has those of its variant, and none of its own.
    """
    recorded, words = worst_steps(cell.evaluation), cell.measures.cost_words
    if recorded is None or cell.agent is not None or (rows := recorded.rows[recorded.rows.eta == cell.eta]).empty:
        return None
    scenarios = rows.groupby(["seed", "episode"])[column_of(SCENARIO)].first()
    scenarios = scenarios.drop_duplicates().sort_values(key=lambda names: -names.map(scenario_costs(cell)))
    scenarios = scenarios.head(len(_SCENARIO_COLOURS))  # merged folders may hold more
    paths = paths_of(rows.drop(columns=column_of(SCENARIO)), scenarios.index, 1 + int(rows.step.max()))
    paths["cost"] = words.shown(paths["cost"])

    inputs = [name for name in recorded.names if name.startswith("obs_") and not is_clock(paths[name])]
    actions = [name for name in recorded.names if name.startswith("action_")][:_MOST_ACTIONS]
    labels = {name: recorded.names[name] for name in inputs[: _PANELS + 2 - len(actions)] + actions}
    labels["cost"] = words.labelled(f"{words.noun} so far")
    caption = (
        f"What {policy_name(cell.variant, cell.eta)} saw and did in the worst episode of each of its worst scenarios "
        f"({cell.evaluation.protocol}). Inputs that are constant, or that only count the time, are left out."
    )
    if hidden := len(set(inputs) - set(labels)):
        caption += f" So are {hidden:,} more, which worst.parquet has."
    figure, axes = style.wrapped(len(labels), caption, sharex=True)
    figure.set_figheight(0.7 * figure.get_figheight() + 0.5)
    for ax, (name, label) in zip(axes, labels.items(), strict=True):
        ax.set_prop_cycle(color=_SCENARIO_COLOURS)
        lines = ax.plot(paths[name].T, linewidth=1.2, marker="." if paths[name].shape[1] < 3 else None)
        ax.set_ylabel(textwrap.fill(label, 24))
        style.make_room([ax], "y", paths[name], share=0.5 if name in inputs else 1)
    _name_steps(axes[-3:])
    names = [
        textwrap.fill(f"scenario {scenario_name(scenario)}", 30) + f"\nseed {seed}, episode {episode}"
        for (seed, episode), scenario in scenarios.items()
    ]
    figure.set_figwidth(max(figure.get_figwidth(), 7))
    figure.legend(lines, names, loc="outside upper center", ncols=3)
    return figure


def _line(place: int) -> dict[str, Any]:
    """The style of a policy's line. The baseline's is wider and lies below, so that both show where they agree."""
    return {"color": _COLOURS[place], "linewidth": (1.3, 2.2)[place], "zorder": 3 - place / 2}


def _band(ax: Axes, x: np.ndarray, values: np.ndarray, place: int, marker: str | None) -> None:
    ax.fill_between(x, values[0], values[2], color=_COLOURS[place], alpha=0.2, linewidth=0)
    ax.plot(x, values[1], marker=marker, **_line(place))


def _name_steps(axes: Sequence[Axes]) -> None:
    for ax in axes:
        ax.set_xlabel("step")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
