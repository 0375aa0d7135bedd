"""Say when a variant's agents are not what was asked for, and why, from their training log."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rcai.analysis.names import policy_name
from rcai.store.folder import Variant

HIDDEN_WEIGHT = 0.1
"""Warn when the cap cuts the mean of exp(ηδ) by more than this, in log terms."""
ENOUGH_EPISODES = 10
LATE = 0.8
"""Schedules have settled by this share of a run."""
_STANDARD_ERRORS = 3
_ALWAYS = 0.95
_AGENT = ["eta", "seed"]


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


def training_warnings(variant: Variant, training: pd.DataFrame) -> list[str]:
    settings = variant.settings
    if not variant.is_trained:
        return []
    if settings["steps"] <= settings.get("warmup", 0) and "epsilon" in training and training.epsilon.isna().all():
        return [
            f"{variant.name} is untrained: its steps, {settings['steps']:,}, all fall within the warm-up of "
            f"{settings['warmup']:,}. Raise --steps, or lower --warmup."
        ]
    if training.empty:
        return []
    training = training[training.variant == variant.name]
    finished = training[training.groupby(_AGENT).step.transform("max") >= settings["steps"]]
    late = late_costs(finished).merge(late_costs(finished, LATE), "left", _AGENT, suffixes=("", "_before"))
    absurd = dict(_absurd_etas(variant, sorted(training.eta.unique()), late))
    warnings = [f"{variant.name}: {words}" for words in absurd.values()]
    for eta, agents in late.groupby("eta"):
        findings = _failures(variant, eta, agents, blame_eta=eta in absurd)
        warnings += [f"{policy_name(variant, eta)}: {words}" for words in findings]
    return warnings + _cap_warnings(variant, finished[~finished.eta.isin(absurd)])


def _absurd_etas(variant: Variant, etas: list[float], late: pd.DataFrame) -> Iterator[tuple[float, str]]:
    """η is a reciprocal cost. It changes a policy from about ησ = 0.5, and by 8 it minds only the worst case."""
    at_random, step = variant.chosen.get("random_cost_std"), variant.chosen.get("step_scale")
    if not at_random or not step:
        return
    neutral = late.spread[late.eta == 0].median()
    spread = neutral if neutral > 0 else at_random
    useful = (
        f"An episode's cost has a spread of about {spread:.3g}, so try |η| from {0.5 / spread:.2g} to {8 / spread:.2g}."
    )
    for eta in etas:
        if abs(eta) * spread > 50 and abs(eta) * step > 20:
            yield eta, f"η = {eta:g} is far too large for this task's costs: no sample can estimate that risk. {useful}"
        elif eta and abs(eta) * max(spread, at_random) < 0.01:
            yield eta, f"η = {eta:g} is too small to change anything at this task's costs. {useful}"


def _failures(variant: Variant, eta: float, agents: pd.DataFrame, blame_eta: bool) -> Iterator[str]:
    """What went wrong with the seeds of one η. Each seed is named for its gravest fault alone."""
    if "random_cost" not in variant.chosen or "random_cost_std" not in variant.chosen:
        return
    settings = variant.settings
    random_cost, random_spread = variant.chosen["random_cost"], variant.chosen["random_cost_std"]
    error = agents.spread.fillna(random_spread) / np.sqrt(agents.episodes)
    gain = random_cost - agents.cost
    learned = gain > 2 * np.hypot(error, random_spread / math.sqrt(variant.chosen["random_episodes"]))
    if eta or "tail" in settings:  # such an agent may rightly pay in the mean for another spread
        learned |= (-1 if eta < 0 else 1) * (random_spread - agents.spread) > 0.2 * random_spread
    stuck = agents.at_bound > _ALWAYS
    progress = agents.cost_before - agents.cost
    noise = np.hypot(error, agents.spread_before / np.sqrt(agents.episodes_before))
    improving = (progress > 0.1 * gain.abs()) & (progress > _STANDARD_ERRORS * noise)
    lag = agents.cost - (median := agents.cost.median())
    behind = (lag > 0.25 * (random_cost - median)) & (lag > _STANDARD_ERRORS * error) & (median < random_cost)

    longer = f"Raise --steps above {settings['steps']:,}, or go on from here with --from."
    if blame_eta:
        cure = "Try the η above first."
    elif not settings.get("auto"):
        cure = "This preset needs observations and costs near 1 in size: try --preset auto, or more --steps."
    elif settings["epsilon"] and settings["epsilon"] > variant.chosen.get("step_scale", math.inf):
        cure = "ε is larger than a step's costs vary, so it rewards acting at random. Leave --epsilon out."
    else:
        cure = "If actions can change the mean cost, raise --steps; and if a good outcome is hard to find, --epsilon."
    faults = (
        (stuck & (~learned | behind), "stuck at a bound of the actions", "Lower --lr, or raise --epsilon."),
        (improving, "still improving when training ended", longer),
        (~learned, f"no better than a random policy, which costs {random_cost:.4g}", cure),
        (behind, f"far behind the median seed, which costs {median:.4g}", f"Learning is not yet reliable. {longer}"),
        (stuck, "at a bound of the actions on nearly every step", "Unless that is best, widen the action space."),
    )
    named = pd.Series(False, agents.index)
    for found, what, advice in faults:
        if len(at_fault := agents[found & ~named]):
            yield f"{_seeds(at_fault, len(agents))} {what}. {advice}"
        named |= found


def _seeds(at_fault: pd.DataFrame, count: int) -> str:
    seeds = ", ".join(map(str, at_fault.seed[:5])) + ", ..." * (len(at_fault) > 5)
    cost = f"training cost {at_fault.cost.mean():.4g}"
    return (
        f"seed {seeds} ({cost}) is" if len(at_fault) == 1 else f"{len(at_fault)} of {count} seeds ({seeds}; {cost}) are"
    )


def _cap_warnings(variant: Variant, training: pd.DataFrame) -> list[str]:
    """One sentence for each η at which the median seed is biased, over the last fifth of the run."""
    late = training[training.step > LATE * variant.settings["steps"]].reindex(columns=[*_AGENT, "cap_rate", "cap_bias"])
    medians = late.groupby(_AGENT).mean().groupby("eta").median()
    return [
        f"{variant.name} at η = {eta:g}: the cap on ηδ bound on {100 * rate:.2g}% of samples late in training, and "
        f"hid about {bias:.2g} of {'cost' if eta > 0 else 'gain'} a step. Either the task has events too rare "
        "for this η, and these agents are closer to risk-neutral than asked, or the critic still errs widely. "
        "Use a smaller |η|, or more steps."
        for eta, rate, bias in medians.itertuples()
        if abs(eta) * bias > HIDDEN_WEIGHT
    ]
