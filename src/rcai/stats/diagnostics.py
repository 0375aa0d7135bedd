"""What training's logs and records show to be wrong with a variant's agents, and what to do about it."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from rcai.limits import KEPT, MISSED, NARROW, Limit
from rcai.notices import Notice
from rcai.stats.formatting import PLAIN, Words, amount, telling_apart
from rcai.stats.names import policy_name
from rcai.stats.variants import cvar_tail_of, is_user_learner, limits_of
from rcai.store.agents import Batch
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
_VALUE_TOLERANCE = 0.25
_ENTROPY_TOLERANCE = 5
"""A sound critic errs by less than this many ε a step."""

UNTRAINED = "untrained"
STUCK = "stuck at a bound of the actions"
IMPROVING = "still improving when training ended"
RANDOM = "no better than a random policy"
BEHIND = "far behind the median seed"
AT_BOUND = "at a bound of the actions on nearly every step"
_UNLEARNED = (UNTRAINED, STUCK, IMPROVING, RANDOM, BEHIND)


def late_costs(training: pd.DataFrame, until: float = 1.0) -> pd.DataFrame:
    """For each agent, the mean `cost`, `spread` and number of its last training `episodes`, and its share `at_bound`.

    Those are the episodes in the fifth of the run that ends at the share `until`, and earlier ones if they are too few.
    """
    rows = training.reindex(columns=[*_AGENT, "step", "cost", "cost_std", "episodes", "at_bound"]).astype(float)
    share = rows.step / rows.groupby(_AGENT).step.transform("max")
    diverged = rows.cost.isna() & rows.episodes.isna() & (share == 1)
    rows = rows.assign(seed=training.get("seed"), share=share, lost=diverged)
    rows = rows[~rows.groupby(_AGENT).lost.transform("any") & (rows.share <= until) & rows.cost.notna()]
    # A log may hold no counts and no spreads.
    rows = rows.fillna({"episodes": 1, "cost_std": 0}).sort_values("step", ascending=False)
    later = rows.groupby(_AGENT).episodes.cumsum() - rows.episodes
    rows = rows[(rows.share > until - (1 - LATE)) | (later == 0) | ((later < ENOUGH_EPISODES) & (rows.share > 0.5))]

    def total(values: pd.Series) -> pd.Series:
        return values.groupby([rows.eta, rows.seed]).transform("sum")

    episodes = total(rows.episodes)
    cost = total(rows.cost * rows.episodes) / episodes
    squares = total((rows.episodes - 1) * rows.cost_std**2 + rows.episodes * (rows.cost - cost) ** 2)
    pooled = rows.assign(cost=cost, spread=np.sqrt(squares / (episodes - 1)), episodes=episodes)
    return pooled.groupby(_AGENT)[["cost", "spread", "episodes", "at_bound"]].mean().reset_index()


class Diagnosis:
    """What one variant's training log shows of its agents that finished. Its notices give costs in these `words`."""

    def __init__(self, variant: Variant, training: pd.DataFrame, words: Words = PLAIN) -> None:
        self.variant = variant
        self.words = words
        self._etas: list[float] = []
        self._is_untrained = False
        self._log = self._agents = pd.DataFrame(columns=[*_AGENT, "step", "spread", "spread_before", "fault"])
        if training.empty or not variant.is_trained:
            return
        training = training[training.variant == variant.name]
        steps = variant.config.steps
        never_updated = "epsilon" in training and training.epsilon.isna().all()
        self._etas = sorted(training.eta.unique())
        self._is_untrained = never_updated and 0 < steps <= variant.config.warmup
        self._log = training[training.groupby(_AGENT).step.transform("max") >= steps]
        self._agents = late_costs(self._log).merge(
            late_costs(self._log, LATE), "left", _AGENT, suffixes=("", "_before")
        )
        self._agents["fault"] = _faults(variant, self._agents)

    def unlearned(self, share: float = 0.5) -> dict[float, str]:
        """The most common fault of each η at which this `share` of the seeds, or more, failed to learn."""
        if self._is_untrained:
            return dict.fromkeys(self._etas, UNTRAINED)
        found = {}
        for eta, faults in self._agents.groupby("eta").fault:
            failed = faults[faults.isin(_UNLEARNED)]
            if len(failed) >= share * len(faults):
                found[eta] = failed.mode()[0]
        return found

    def warnings(self) -> list[Notice]:
        """A notice for each way in which the agents of an η are not what was asked for."""
        config = self.variant.config
        if self._is_untrained:
            fact = (
                f"the agents are untrained, since all {config.steps:,} steps fall within the warm-up of "
                f"{config.warmup:,}."
            )
            return [Notice("untrained", fact, "Raise --steps, or lower --warmup.", self.variant.name)]
        unlearned = self.unlearned()
        unsuitable = dict(self._unsuitable_etas(unlearned))
        notices = list(unsuitable.values())
        for eta, agents in self._agents.groupby("eta"):
            notices += self._blind_gradient(eta)
            notices += self._failures(eta, agents, blame_eta=eta in unsuitable)
        misjudging = self._with_wrong_critics()
        notices += [self._wrong_critics(eta, agents) for eta, agents in misjudging.groupby("eta")]
        # The cap binds on the errors of any critic that has yet to learn. That is η's doing only if η = 0 did learn.
        if unlearned.get(0.0) == IMPROVING:
            return notices
        neutral_learned = 0 in self._etas and 0 not in unlearned
        excused = {*unsuitable, *misjudging.eta, *(() if neutral_learned else unlearned)}
        return notices + list(self._cap_warnings(but=excused))

    def _notice(self, kind: str, eta: float, fact: str, cure: str) -> Notice:
        return Notice(kind, fact, cure, policy_name(self.variant, eta))

    def _unsuitable_etas(self, unlearned: dict[float, str]) -> Iterator[tuple[float, Notice]]:
        """Each η that is far too small or too large for the task's costs.

        η is a reciprocal cost. It changes a policy from about ησ = 0.5, and by 8 it weighs only the worst case.
        Here σ is the spread of a good policy's costs. A bad one's can be a hundred times that.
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
        noun = self.words.noun
        for eta in self._etas:
            spread = settled.get(0.0, settled.get(eta, at_random))
            fitting = f"|η| from {0.5 / spread:.2g} to {8 / spread:.2g}"
            cure = f"An episode's {noun} has a spread of about {spread:.3g}, so try {fitting}."
            if eta and abs(eta) * max(spread, at_random) < 0.01:
                fact = f"η is too small to change anything at the {noun}s that were met."
                yield eta, self._notice("eta-too-small", eta, fact, cure)
            elif abs(eta) * spread <= 50 or abs(eta) * step <= 20:
                continue
            elif 0 in settled or eta in settled:
                fact = f"η is far too large for this task's {noun}s, and no sample can estimate that risk."
                yield eta, self._notice("eta-too-large", eta, fact, cure)
            elif unlearned.get(0.0) != IMPROVING:  # that warning has the cure
                fact = (
                    "η may be too large, or its agents may need more training. "
                    f"A random policy's {noun}s suit {fitting}, but a good policy's may vary far less."
                )
                cure = f"To tell, train --eta 0 beside it, and raise --steps until its {noun}s settle."
                yield eta, self._notice("eta-perhaps-too-large", eta, fact, cure)

    def _failures(self, eta: float, agents: pd.DataFrame, blame_eta: bool) -> Iterator[Notice]:
        """What went wrong with the seeds of one η."""
        if (agents.fault == "").all():
            return
        chosen, words = self.variant.chosen, self.words
        above = f" above {self.variant.config.steps:,}" if self.variant.config.steps else ""
        with_best = ", with --algo best" if self.variant.config.stages else ""  # --steps alone would choose RSAC
        longer = f"Raise --steps{above}{with_best}, or go on from here with --from."
        median = agents.cost.median()
        like = telling_apart(chosen["random_cost"], median, median + chosen["random_cost_std"])
        at_random = f"whose {words.noun} is {words.amount(chosen['random_cost'], like)}"
        usual = f"whose {words.noun} is {words.amount(median, like)}"

        for fault, kind, detail, cure in (
            (STUCK, "stuck", "", "Lower --lr, or raise --epsilon."),
            (IMPROVING, "still-improving", "", longer),
            (RANDOM, "no-better-than-random", f", {at_random}", self._cure_for_not_learning(blame_eta)),
            (BEHIND, "behind", f", {usual}", f"Learning is not yet reliable. {longer}"),
            (AT_BOUND, "at-bound", "", "Unless that is best, widen the action space."),
        ):
            if len(at_fault := agents[agents.fault == fault]):
                seeds = which_seeds(at_fault, len(agents))
                verb = "is" if len(at_fault) == 1 else "are"
                level = f"Training {words.noun}: {words.amount(at_fault.cost.mean(), like)}."
                yield self._notice(kind, eta, f"{seeds} {verb} {fault}{detail}. {level}", cure)

    def _cure_for_not_learning(self, blame_eta: bool) -> str:
        config, noun = self.variant.config, self.words.noun
        if blame_eta:
            return "See the advice on η above first."
        if not config.auto:
            return f"This preset needs observations and {noun}s near 1 in size: try --preset auto, or more --steps."
        if isinstance(config.epsilon, int | float) and config.epsilon > self.variant.chosen.get("step_scale", math.inf):
            return f"ε is larger than a step's {noun}s vary, so it favours acting at random. Leave --epsilon out."
        return (
            f"If actions can change the mean {noun}, raise --steps. If a good outcome is hard to find, raise --epsilon."
        )

    def _blind_gradient(self, eta: float) -> Iterator[Notice]:
        """A notice if `pathwise` found that its gradient and the simulator disagree."""
        if self.variant.config.algo != "pathwise":
            return
        # The median over seeds at each check, since a chaotic episode can upset one.
        unseen = self._log[self._log.eta == eta].groupby("step").unseen.median().max()
        if unseen > UNSEEN:
            fact = (
                f"the gradient misses up to {unseen:.0%} of what a small change of the actions does to the "
                f"{self.words.noun}, so these agents may be far from the optimum."
            )
            cure = (
                "The task has jumps, rounding, chances that depend on the action, a stop_gradient or chaos. "
                "Use --algo best, ppo or rsac."
            )
            yield self._notice("blind-gradient", eta, fact, cure)

    def _with_wrong_critics(self) -> pd.DataFrame:
        """The agents whose critics' `value` late in the run is far from the costs that followed."""
        settled = self._agents[self._agents.fault != IMPROVING]
        if settled.empty:
            return settled
        late = self._log[self._log.step > LATE * self.variant.config.steps]
        return _far_values(self.variant, settled[settled.episodes >= ENOUGH_EPISODES], late)

    def _wrong_critics(self, eta: float, agents: pd.DataFrame) -> Notice:
        value, cost, words = agents.value.median(), agents.cost.median(), self.words
        like = telling_apart(value, cost)
        fact = (
            f"the critics of {which_seeds(agents, (self._agents.eta == eta).sum())} expect a {words.noun} of "
            f"{words.amount(value, like)}, but the episodes that followed had {words.amount(cost, like)}."
        )
        cure = (
            "An actor that follows such critics may be far from the optimum. "
            f"Try another --algo{', a smaller |η|,' if eta else ''} or more --steps."
        )
        return self._notice("wrong-critics", eta, fact, cure)

    def _cap_warnings(self, but: set[float]) -> Iterator[Notice]:
        """A notice for each η at which the cap on ηδ biases the median seed, over the last fifth of the run."""
        late = self._log[self._log.step > LATE * self.variant.config.steps]
        per_agent = late.reindex(columns=[*_AGENT, "cap_rate", "cap_bias"]).groupby(_AGENT).mean()
        for eta, rate, bias in per_agent.groupby("eta").median().itertuples():
            if eta in but or not abs(eta) * bias > HIDDEN_WEIGHT:
                continue
            capped = f"the cap on ηδ was reached on {float(f'{100 * rate:.2g}'):g}% of samples late in training"
            # Events of this size and rate would give an episode's cost a spread of at least bias · √rate.
            spread = self._agents.spread[self._agents.eta == eta].median()
            if rate > _RARE or bias * math.sqrt(rate) > 2 * spread:
                fact = f"{capped}, which no rare event explains, so these agents do not yet weigh risk as η asks."
                cure = "The critic still errs widely. Raise --steps, and if that does not help, use a smaller |η|."
                yield self._notice("capped-errors", eta, fact, cure)
            else:
                fact = f"{capped}, and hid a {'loss' if eta > 0 else 'gain'} of about {bias:.2g} a step."
                cure = (
                    "Either the task has events too rare for this η, and these agents are closer to risk-neutral "
                    "than asked, or the critic still errs widely. Use a smaller |η|, or more steps."
                )
                yield self._notice("capped-events", eta, fact, cure)


def more_steps(variant: Variant) -> int:
    """How many steps to suggest for agents that have not learned. Few tasks are learned in under 20,000."""
    return max(4 * variant.config.steps, 20_000)


def _faults(variant: Variant, agents: pd.DataFrame) -> np.ndarray:
    """Each agent's gravest fault, or ""."""
    if not {"random_cost", "random_cost_std", "random_episodes"} <= variant.chosen.keys():
        return np.full(len(agents), "")
    random_cost = variant.chosen["random_cost"]
    random_spread = variant.chosen["random_cost_std"]
    random_error = random_spread / math.sqrt(variant.chosen["random_episodes"])
    error = agents.spread.fillna(random_spread) / np.sqrt(agents.episodes)
    # Costs are float32s. A fault is named only if their rounding cannot account for it.
    rounding = 4 * np.spacing(agents.cost.abs().to_numpy(np.float32))

    gain = random_cost - agents.cost
    cheaper = gain > 2 * np.hypot(error, random_error)
    unreadable = (rounding > error) & (gain.abs() < rounding) & (random_spread > 0)
    # A risk-sensitive agent may rightly pay in the mean for another spread, and one under a limit for keeping it.
    is_risk_sensitive = (agents.eta != 0) | (cvar_tail_of(variant) is not None)
    narrower = np.where(agents.eta < 0, -1, 1) * (random_spread - agents.spread) > 0.2 * random_spread
    has_limit = bool(variant.config.limit)
    learned = cheaper | unreadable | (is_risk_sensitive & narrower) | has_limit

    progress = agents.cost_before - agents.cost - rounding
    noise = np.hypot(error, agents.spread_before / np.sqrt(agents.episodes_before))
    # Such an agent may also settle at a random policy's mean, where any drift would pass a share of its gain.
    scale = np.maximum(gain.abs(), random_spread * (is_risk_sensitive | has_limit))
    improving = (progress > 0.1 * scale) & (progress > _STANDARD_ERRORS * noise)
    improving &= not variant.config.stages  # the log of `best` steps from one winner to the next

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


def which_seeds(some: pd.DataFrame, total: int) -> str:
    """Names `some` agents of a `total`, as "seed 3" or "2 of 4 seeds (0, 1)"."""
    first = ", ".join(map(str, some.seed[:5])) + ", ..." * (len(some) > 5)
    return f"seed {first}" if len(some) == 1 else f"{len(some)} of {total} seeds ({first})"


def _far_values(variant: Variant, agents: pd.DataFrame, late: pd.DataFrame) -> pd.DataFrame:
    """The `agents` whose critics, in the `late` rows of the log, expect a `value` that is far from their costs.

    `agents` has the `cost`, `spread` and number of each one's last `episodes`.
    """
    if is_user_learner(variant) or variant.config.algo == "cvar" or variant.config.limit:  # they value other costs
        return agents[:0]
    columns = ["start_value", "q", "entropy", "epsilon"]
    logged = late.reindex(columns=[*_AGENT, *columns]).astype(float).groupby(_AGENT).median()
    agents = agents.join(logged, _AGENT)
    length = late.step.max() / 5 / agents.episodes  # of an episode, or somewhat more

    is_at_starts = agents.start_value.notna()
    value = agents.start_value.where(is_at_starts, agents.q)
    low, high = np.where(is_at_starts, _at_starts(variant, agents), _anywhere(variant, agents, length))
    # A value also holds ε log π, and a premium for risk, which is at most the distance to the furthest episode.
    soft = (agents.epsilon * (agents.entropy.abs() + _ENTROPY_TOLERANCE) * length).fillna(0)
    premium = agents.spread * np.sqrt(agents.episodes)
    rounding = 1e-4 * agents.cost.abs()
    is_high = value > high + soft + rounding + premium * (agents.eta > 0)
    is_low = value < low - soft - rounding - premium * (agents.eta < 0)
    return agents.assign(value=value)[is_high | is_low]


def _at_starts(variant: Variant, agents: pd.DataFrame) -> np.ndarray:
    """The range of a sound value of an episode's start. A constant in every cost does not widen it."""
    gain = (variant.chosen.get("random_cost", 0.0) - agents.cost).abs()
    slack = agents.spread + _VALUE_TOLERANCE * np.minimum(agents.cost.abs(), gain)
    return np.array([agents.cost - slack, agents.cost + slack])


def _anywhere(variant: Variant, agents: pd.DataFrame, length: pd.Series) -> np.ndarray:
    """The range of a sound mean Q. That is over all the states that were met, also by random actions, so it is wide."""
    at_random, spread, step = (
        variant.chosen.get(name, np.nan) for name in ("random_cost", "random_cost_std", "step_scale")
    )
    gamma = variant.config.gamma
    ahead = length if gamma == 1 else 1 / (1 - gamma)
    episodes_ahead = np.maximum(2 * ahead / length, 1)
    slack = 3 * np.maximum(agents.spread, spread) * episodes_ahead + 2 * step * ahead
    low = np.minimum(agents.cost.clip(upper=0), at_random)
    high = np.maximum(agents.cost.clip(lower=0), at_random)
    return np.array([low * episodes_ahead - slack, high * episodes_ahead + slack])


def limit_warnings(variant: Variant, agents: pd.DataFrame, words: Words = PLAIN) -> Iterator[Notice]:
    """Which agents failed to keep their limits, or kept them narrowly. `agents` are rows of agents.parquet."""
    limits = limits_of(variant)
    if not limits or "limits" not in agents or (done := agents[agents.status == "done"]).empty:
        return
    missed = done[done.limits == MISSED]
    narrow = done[done.limits == NARROW]
    named = " and ".join(map(words.limit, limits))
    if len(missed) == len(done):
        fact = f"no policy was found that keeps {named}. The nearest is {_nearest(missed, limits, words)}."
        yield Notice("limit-never-kept", fact, "Either no policy can, or the agents need more --steps.", variant.name)
    elif len(missed):
        fact = f"{which_seeds(missed, len(done))} failed to keep {named}."
        yield Notice("limit-missed", fact, "`rcai certify` chooses among the rest.", variant.name)
    if len(narrow) and not (done.limits == KEPT).any():
        fact = f"{which_seeds(narrow, len(done))} kept {named}, but too narrowly for a certificate to be likely."
        yield Notice("limit-narrow", fact, "It will need more episodes or scenarios than usual.", variant.name)


def _nearest(agents: pd.DataFrame, limits: tuple[Limit, ...], words: Words) -> str:
    figures = agents[[f"limit_{number}" for number in range(1, len(limits) + 1)]]
    excess = (figures - [limit.bound for limit in limits]).clip(lower=0)
    nearest = (excess / excess.mean()).sum(axis=1).idxmin()
    reached = [
        f"{words.quantity(limit)} = {amount(words.of_limit(limit).shown(figure), telling_apart(figure, limit.bound))}"
        for limit, figure in zip(limits, figures.loc[nearest], strict=True)
    ]
    return f"seed {agents.seed[nearest]}, with {' and '.join(reached)}"


def mixed_code(variant: Variant, batches: Iterable[Batch]) -> Notice | None:
    """A notice that names the seeds of each code, if one version of rcai trained these agents with several."""
    versions: dict[str, dict[str, set[tuple[float, int]]]] = {}
    for batch in batches:
        for code in batch.code:
            version, _, digest = code.rpartition(":")
            versions.setdefault(version, {}).setdefault(digest, set()).update(batch.agents)
    sources = [
        f"{_agents(agents, set.union(*digests.values()))} from {version}:{digest}"
        for version, digests in versions.items()
        if len(digests) > 1
        for digest, agents in digests.items()
    ]
    if not sources:
        return None
    fact = (
        f"The agents of {variant.name} came from different learner code under one version number, and are pooled: "
        f"{'; '.join(sources)}."
    )
    return Notice("mixed-code", fact, "If the edit changes learning, train them again under a new --name.")


def _agents(agents: set[tuple[float, int]], everyone: set[tuple[float, int]]) -> str:
    """Names agents by their seeds, and by their η too unless they are all the agents of those seeds."""
    seeds = {seed for _, seed in agents}
    if all(agent in agents for agent in everyone if agent[1] in seeds):
        return _seeds(sorted(seeds))
    etas = sorted({eta for eta, _ in agents})
    return " and ".join(f"{_seeds(sorted(s for e, s in agents if e == eta))} at η = {eta:g}" for eta in etas)


def _seeds(seeds: Sequence[int]) -> str:
    """Such as "seeds 0 to 9, 12"."""
    runs: list[list[int]] = []
    for seed in seeds:
        if runs and seed == runs[-1][-1] + 1:
            runs[-1].append(seed)
        else:
            runs.append([seed])
    words = [f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(words)}"
