"""Say when a variant's agents are not what was asked for, and why, from their training log."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from rcai.analysis.amounts import amount, telling_apart
from rcai.analysis.forecasts import far_values
from rcai.analysis.likeness import minded_tail
from rcai.analysis.names import policy_name
from rcai.store.folder import Variant

HIDDEN_WEIGHT = 0.1
"""Warn when the cap cuts the mean of exp(ηδ) by more than this, in log terms."""
UNSEEN = 0.05
"""Warn when the gradient through the simulator misses this share of the changes in the cost."""
ENOUGH_EPISODES = 10
LATE = 0.8
"""Schedules have settled by this share of a run."""
_STANDARD_ERRORS = 3
_ALWAYS = 0.95
_RARE = 0.05
_STILL_SHRINKING = 1.2
_AGENT = ["eta", "seed"]

UNTRAINED = "untrained"
STUCK = "stuck at a bound of the actions"
IMPROVING = "still improving when training ended"
RANDOM = "no better than a random policy"
BEHIND = "far behind the median seed"
AT_BOUND = "at a bound of the actions on nearly every step"
_UNLEARNED = (UNTRAINED, STUCK, IMPROVING, RANDOM, BEHIND)


def late_costs(training: pd.DataFrame, until: float = 1.0) -> pd.DataFrame:
    """Per agent, the `cost`, `spread` and number of its last training `episodes`, and its share `at_bound`.

    They are those of the fifth of the run that ends at the share `until`, and earlier ones if those are too few.
    """
    rows = training.reindex(columns=[*_AGENT, "step", "cost", "cost_std", "episodes", "at_bound"]).astype(float)
    share = rows.step / rows.groupby(_AGENT).step.transform("max")
    diverged = rows.cost.isna() & rows.episodes.isna() & (share == 1)
    rows = rows.assign(seed=training.get("seed"), share=share, lost=diverged)
    rows = rows[~rows.groupby(_AGENT).lost.transform("any") & (rows.share <= until) & rows.cost.notna()]
    rows = rows.fillna({"episodes": 1, "cost_std": 0}).sort_values("step", ascending=False)  # format 1 has neither
    later = rows.groupby(_AGENT).episodes.cumsum() - rows.episodes
    rows = rows[(rows.share > until - (1 - LATE)) | (later == 0) | ((later < ENOUGH_EPISODES) & (rows.share > 0.5))]

    def total(values: pd.Series) -> pd.Series:
        return values.groupby([rows.eta, rows.seed]).transform("sum")

    episodes = total(rows.episodes)
    cost = total(rows.cost * rows.episodes) / episodes
    squares = total((rows.episodes - 1) * rows.cost_std**2 + rows.episodes * (rows.cost - cost) ** 2)
    pooled = rows.assign(cost=cost, spread=np.sqrt(squares / (episodes - 1)), episodes=episodes)
    return pooled.groupby(_AGENT)[["cost", "spread", "episodes", "at_bound"]].mean().reset_index()


class Unlearned(NamedTuple):
    """An η at which many seeds failed to learn."""

    eta: float
    fault: str
    """The most common one."""


class Diagnosis:
    """What one variant's training log shows of its agents that finished."""

    def __init__(self, variant: Variant, training: pd.DataFrame) -> None:
        self.variant = variant
        self._etas: list[float] = []
        self._is_untrained = False
        self._log = self._agents = pd.DataFrame(columns=[*_AGENT, "step", "spread", "spread_before", "fault"])
        if training.empty or not variant.is_trained:
            return
        training = training[training.variant == variant.name]
        steps = _steps(variant)
        never_updated = "epsilon" in training and training.epsilon.isna().all()
        self._etas = sorted(training.eta.unique())
        self._is_untrained = never_updated and 0 < steps <= (variant.settings.get("warmup") or 0)
        self._log = training[training.groupby(_AGENT).step.transform("max") >= steps]
        self._agents = late_costs(self._log).merge(
            late_costs(self._log, LATE), "left", _AGENT, suffixes=("", "_before")
        )
        self._agents["fault"] = _faults(variant, self._agents)

    def unlearned(self, share: float = 0.5) -> list[Unlearned]:
        """Each η at which this `share` of the seeds, or more, failed to learn."""
        if self._is_untrained:
            return [Unlearned(eta, UNTRAINED) for eta in self._etas]
        found = []
        for eta, faults in self._agents.groupby("eta").fault:
            failed = faults[faults.isin(_UNLEARNED)]
            if len(failed) >= share * len(faults):
                found.append(Unlearned(eta, failed.mode()[0]))
        return found

    def warnings(self) -> list[str]:
        name, settings = self.variant.name, self.variant.settings
        if self._is_untrained:
            return [
                f"{name} is untrained: its steps, {settings['steps']:,}, all fall within the warm-up of "
                f"{settings['warmup']:,}. Raise --steps, or lower --warmup."
            ]
        unlearned = dict(self.unlearned())
        ill_fitting = dict(self._ill_fitting_etas(unlearned))
        warnings = [f"{name}: {words}" for words in ill_fitting.values()]
        for eta, agents in self._agents.groupby("eta"):
            findings = [*self._blindness(eta), *self._failures(agents, blame_eta=eta in ill_fitting)]
            warnings += [f"{policy_name(self.variant, eta)}: {words}" for words in findings]
        misjudging = self._misjudging()
        for eta, agents in misjudging.groupby("eta"):
            count = (self._agents.eta == eta).sum()
            warnings.append(f"{policy_name(self.variant, eta)}: {_misjudged(agents, count, eta)}")
        # The cap binds on the errors of any critic that has yet to learn. That is η's doing only if η = 0 did learn.
        if unlearned.get(0.0) == IMPROVING:
            return warnings
        neutral_learned = 0 in self._etas and 0 not in unlearned
        excused = {*ill_fitting, *misjudging.eta, *(() if neutral_learned else unlearned)}
        return warnings + list(self._cap_warnings(but=excused))

    def _ill_fitting_etas(self, unlearned: dict[float, str]) -> Iterator[tuple[float, str]]:
        """η is a reciprocal cost. It changes a policy from about ησ = 0.5, and by 8 it minds only the worst case.

        σ is the spread of a good policy's costs. A bad one's can be a hundred times that.
        """
        at_random = self.variant.chosen.get("random_cost_std")
        step = self.variant.chosen.get("step_scale")
        if not at_random or not step:
            return
        medians = self._agents.groupby("eta")[["spread", "spread_before"]].median()
        settled = {
            eta: spread
            for eta, spread, before in medians.itertuples()
            if spread > 0 and eta not in unlearned and not before > _STILL_SHRINKING * spread
        }
        for eta in self._etas:
            spread = settled.get(0.0, settled.get(eta, at_random))
            fitting = f"|η| from {0.5 / spread:.2g} to {8 / spread:.2g}"
            useful = f"An episode's cost has a spread of about {spread:.3g}, so try {fitting}."
            if eta and abs(eta) * max(spread, at_random) < 0.01:
                yield eta, f"η = {eta:g} is too small to change anything at the costs that were met. {useful}"
            elif abs(eta) * spread <= 50 or abs(eta) * step <= 20:
                continue
            elif 0 in settled or eta in settled:
                cause = "is far too large for this task's costs: no sample can estimate that risk"
                yield eta, f"η = {eta:g} {cause}. {useful}"
            elif unlearned.get(0.0) != IMPROVING:  # that warning has the cure
                doubt = f"A random policy's costs suit {fitting}, but a good policy's may vary far less."
                test = "To tell, train --eta 0 beside it, and raise --steps until its costs settle."
                yield eta, f"η = {eta:g} may be too large, or its agents may need more training. {doubt} {test}"

    def _failures(self, agents: pd.DataFrame, blame_eta: bool) -> Iterator[str]:
        """What went wrong with the seeds of one η."""
        if (agents.fault == "").all():
            return
        settings, chosen = self.variant.settings, self.variant.chosen
        has_epsilon = isinstance(settings.get("epsilon"), int | float)
        above = f" above {settings['steps']:,}" if _steps(self.variant) else ""
        longer = f"Raise --steps{above}, or go on from here with --from."
        if blame_eta:
            cure = "See the advice on η above first."
        elif not settings.get("auto"):
            cure = "This preset needs observations and costs near 1 in size: try --preset auto, or more --steps."
        elif has_epsilon and settings["epsilon"] > chosen.get("step_scale", math.inf):
            cure = "ε is larger than a step's costs vary, so it rewards acting at random. Leave --epsilon out."
        else:
            cure = (
                "If actions can change the mean cost, raise --steps; and if a good outcome is hard to find, --epsilon."
            )

        median = agents.cost.median()
        like = telling_apart(chosen["random_cost"], median, median + chosen["random_cost_std"])
        endings = {
            STUCK: ". Lower --lr, or raise --epsilon.",
            IMPROVING: f". {longer}",
            RANDOM: f", which costs {_cost(chosen['random_cost'], like)}, as far as these episodes can tell. {cure}",
            BEHIND: f", which costs {_cost(median, like)}. Learning is not yet reliable. {longer}",
            AT_BOUND: ". Unless that is best, widen the action space.",
        }
        for fault, ending in endings.items():
            if len(at_fault := agents[agents.fault == fault]):
                yield f"{_seeds(at_fault, len(agents), like)} {fault}{ending}"

    def _blindness(self, eta: float) -> Iterator[str]:
        """Whether `pathwise` found that its gradient and the simulator disagree."""
        if self.variant.settings["algo"] != "pathwise":
            return
        # The median over seeds at each check, since a chaotic episode can upset one.
        unseen = self._log[self._log.eta == eta].groupby("step").unseen.median().max()
        if unseen > UNSEEN:
            yield (
                f"the gradient misses up to {unseen:.0%} of what a small change of the actions does to the cost. "
                "The task has jumps, rounding, chances that depend on the action, a stop_gradient or chaos, "
                "so these agents may be far from the optimum. Use --algo best, ppo or rsac."
            )

    def _misjudging(self) -> pd.DataFrame:
        """The agents whose critics' `value` late in the run is far from the costs that followed."""
        settled = self._agents[self._agents.fault != IMPROVING]
        if settled.empty:
            return settled
        late = self._log[self._log.step > LATE * _steps(self.variant)]
        return far_values(self.variant, settled[settled.episodes >= ENOUGH_EPISODES], late)

    def _cap_warnings(self, but: set[float]) -> Iterator[str]:
        """One for each η at which the median seed is biased, over the last fifth of the run."""
        late = self._log[self._log.step > LATE * _steps(self.variant)]
        per_agent = late.reindex(columns=[*_AGENT, "cap_rate", "cap_bias"]).groupby(_AGENT).mean()
        for eta, rate, bias in per_agent.groupby("eta").median().itertuples():
            if eta in but or not abs(eta) * bias > HIDDEN_WEIGHT:
                continue
            bound = (
                f"{self.variant.name} at η = {eta:g}: the cap on ηδ bound on {float(f'{100 * rate:.2g}'):g}% of samples"
            )
            # Events of this size and rate would give an episode's cost a spread of at least bias · √rate.
            spread = self._agents.spread[self._agents.eta == eta].median()
            if rate > _RARE or bias * math.sqrt(rate) > 2 * spread:
                yield (
                    f"{bound} late in training, which no rare event in these costs explains. So the critic still "
                    "errs widely, and these agents do not yet mind risk as asked. Raise --steps, and if that does "
                    "not help, use a smaller |η|."
                )
            else:
                yield (
                    f"{bound} late in training, and hid about {bias:.2g} of {'cost' if eta > 0 else 'gain'} a step. "
                    "Either the task has events too rare for this η, and these agents are closer to risk-neutral "
                    "than asked, or the critic still errs widely. Use a smaller |η|, or more steps."
                )


def training_warnings(variant: Variant, training: pd.DataFrame) -> list[str]:
    return Diagnosis(variant, training).warnings()


def more_steps(variant: Variant) -> int:
    """What to suggest for agents that have not learned. Few tasks are learned in under 20,000 steps."""
    return max(4 * _steps(variant), 20_000)


def _steps(variant: Variant) -> int:
    return int(variant.settings.get("steps") or 0)


def _faults(variant: Variant, agents: pd.DataFrame) -> np.ndarray:
    """Each agent's gravest fault, or ""."""
    if not {"random_cost", "random_cost_std", "random_episodes"} <= variant.chosen.keys():
        return np.full(len(agents), "")
    random_cost = variant.chosen["random_cost"]
    random_spread = variant.chosen["random_cost_std"]
    random_error = random_spread / math.sqrt(variant.chosen["random_episodes"])
    error = agents.spread.fillna(random_spread) / np.sqrt(agents.episodes)
    # Steps cost float32s, and old logs summed them so. A fault is named only if that rounding cannot account for it.
    rounding = 4 * np.spacing(agents.cost.abs().to_numpy(np.float32))

    gain = random_cost - agents.cost
    cheaper = gain > 2 * np.hypot(error, random_error)
    unreadable = (rounding > error) & (gain.abs() < rounding) & (random_spread > 0)
    # An agent that minds risk may rightly pay in the mean for another spread, and one under a limit for keeping it.
    minds_risk = (agents.eta != 0) | (minded_tail(variant) is not None)
    narrower = np.where(agents.eta < 0, -1, 1) * (random_spread - agents.spread) > 0.2 * random_spread
    learned = cheaper | unreadable | (minds_risk & narrower) | bool(variant.settings.get("limit"))

    progress = agents.cost_before - agents.cost - rounding
    noise = np.hypot(error, agents.spread_before / np.sqrt(agents.episodes_before))
    improving = (progress > 0.1 * gain.abs()) & (progress > _STANDARD_ERRORS * noise)
    improving &= "stages" not in variant.settings  # the log of `best` steps from one winner to the next

    median = agents.groupby("eta").cost.transform("median")
    lag = agents.cost - median - rounding
    behind = (lag > 0.25 * (random_cost - median)) & (lag > _STANDARD_ERRORS * error) & (median < random_cost)

    at_bound = agents.at_bound > _ALWAYS
    found = {
        STUCK: at_bound & (~learned | behind),
        IMPROVING: improving,
        RANDOM: ~learned,
        BEHIND: behind,
        AT_BOUND: at_bound,
    }
    return np.select(list(found.values()), list(found), "")


def _misjudged(agents: pd.DataFrame, count: int, eta: float) -> str:
    value, cost = agents.value.median(), agents.cost.median()
    like = telling_apart(value, cost)
    seeds = (
        f"seed {agents.seed.iloc[0]}" if len(agents) == 1 else f"{len(agents)} of {count} seeds ({first_seeds(agents)})"
    )
    return (
        f"the critics of {seeds} expect a cost of {_cost(value, like)}, but the episodes that followed cost "
        f"{_cost(cost, like)}. An actor that follows such critics may be far from the optimum. "
        f"Try another --algo{', a smaller |η|,' if eta else ''} or more --steps."
    )


def first_seeds(agents: pd.DataFrame) -> str:
    return ", ".join(map(str, agents.seed[:5])) + ", ..." * (len(agents) > 5)


def _cost(value: float, like: float) -> str:
    return amount(value, min(abs(value), like))


def _seeds(at_fault: pd.DataFrame, count: int, like: float) -> str:
    seeds = first_seeds(at_fault)
    cost = f"training cost {_cost(at_fault.cost.mean(), like)}"
    if len(at_fault) == 1:
        return f"seed {seeds} ({cost}) is"
    return f"{len(at_fault)} of {count} seeds ({seeds}; {cost}) are"
