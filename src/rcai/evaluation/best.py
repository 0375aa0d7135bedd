"""Which policy a folder's own results point to. Nothing here runs a task."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rcai.errors import InputError
from rcai.hints import command
from rcai.progress import counted
from rcai.risk import entropic_risk
from rcai.stats.bounds import estimate_of
from rcai.stats.statistics import cvar
from rcai.stats.summary import episodes_to_choose_by
from rcai.stats.variants import cvar_tail_of, has_eta, limits_of
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.certificates import attempts
from rcai.store.episodes import Evaluation, evaluations_of
from rcai.store.folder import Folder, Variant


class Choice(NamedTuple):
    """A policy, and why it was chosen. The seed is None while only its variant and η are settled."""

    variant: Variant
    eta: float
    seed: int | None
    reason: str


def favourite(folder: Folder, variants: Sequence[Variant], eta: float | None) -> Choice | None:
    """The agent of these variants and this η that was certified last, or else the setting that `frontier` chose."""
    fitting = {
        fingerprint: (variant, *agent)
        for variant in variants
        for agent, fingerprint in BatchStore(folder, variant).ended_agents().fingerprints.items()
        if eta in (None, agent[0])
    }
    for attempt in reversed(attempts(folder)):
        if attempt.holds and attempt.fingerprint in fitting:
            return Choice(*fitting[attempt.fingerprint], "the policy that was certified last")
    if (path := folder.path / "report" / "frontier.parquet").exists():
        with files.reading(path, "Delete it, and repeat `rcai frontier`."):
            rows = pd.read_parquet(path).query("chosen").to_dict("records")
        confirmed = {(row["variant"], row["eta"]): row.get("confirmed") for row in rows}
        for variant, its_eta, _ in fitting.values():
            if (variant.name, its_eta) in confirmed:
                is_settled = confirmed[variant.name, its_eta] or (has_eta(variant) and its_eta == 0)
                doubt = "" if is_settled else " (which fresh seeds did not confirm)"
                return Choice(variant, its_eta, None, f"the setting that frontier chose{doubt}")
    return None


def best_agent(folder: Folder, variant: str | None, eta: float | None) -> Choice:
    """The certified agent, or else the seed of one variant and η that `robustness` found best on its objective.

    An export takes deterministic actions, so only evaluations of those count. Sampling may rank the seeds otherwise.
    """
    variants = folder.acting(variant)
    variants = [each for each in variants if each.is_trained] or variants
    choice = favourite(folder, variants, eta) or _only_setting(folder, variants, eta)
    if choice.seed is not None:
        return choice

    name = choice.variant.name
    store = BatchStore(folder, choice.variant)
    agents = {agent for agent in store.ended() if agent[0] == choice.eta}
    of_what = f" of {choice.reason}" if choice.reason else ""
    if len(agents) == 1:
        return choice._replace(seed=agents.pop()[1], reason=f"the only seed{of_what}")

    usable = [each for each in evaluations_of(store) if _can_rank(each, agents)]
    if not usable:
        evaluate = command(folder.path, "robustness", "--deterministic", "--variant", name)
        raise InputError(
            f"An export takes deterministic actions, and not every seed of {name} has been evaluated with those on "
            f"its own task. Run `{evaluate}` first."
        )
    evaluation = max(usable, key=lambda each: each.episodes)
    ranks = _ranks(evaluation, choice.eta)
    if not ranks:
        raise InputError(f"Every seed of {name} at eta={choice.eta} diverged.")
    reason = (
        f"the best of {counted(len(agents), 'seed')}{of_what} in {_objective(choice)}, "
        f"over {evaluation.episodes:,} episodes ({evaluation.protocol})"
    )
    return choice._replace(seed=min(ranks, key=ranks.__getitem__), reason=reason)


def _can_rank(evaluation: Evaluation, agents: set[Agent]) -> bool:
    """Whether it played all these agents with deterministic actions, on the task that they were trained on."""
    if not evaluation.protocol.deterministic or evaluation.departures or evaluation.protocol.env_args:
        return False
    etas, seeds, _ = evaluation.load()
    return set(zip(etas, seeds, strict=True)) >= agents


def _only_setting(folder: Folder, variants: Sequence[Variant], eta: float | None) -> Choice:
    etas = {each.name: sorted({agent[0] for agent in BatchStore(folder, each).ended()}) for each in variants}
    fits = [Choice(each, value, None, "") for each in variants for value in etas[each.name] if eta in (None, value)]
    if len(fits) != 1:
        listed = "; ".join(f"'{name}' with eta {', '.join(map(str, held)) or 'none'}" for name, held in etas.items())
        raise InputError(f"No such policy is certified, so --best needs one variant and η. Choose from: {listed}.")
    return fits[0]


def _objective(choice: Choice) -> str:
    if (tail := cvar_tail_of(choice.variant)) is not None:
        figure = f"CVaR at {tail:g}"
    else:
        figure = "entropic risk" if choice.eta and has_eta(choice.variant) else "mean cost"
    return f"keeping its limits, and then in {figure}" if choice.variant.config.limit else figure


def _ranks(evaluation: Evaluation, eta: float) -> dict[int, tuple[float, float]]:
    """For each seed that did not diverge: by how much it passes its limits, and its risk on any held-back scenarios."""
    etas, seeds, costs = evaluation.load()
    kept = (etas == eta) & np.isfinite(costs).all(1)
    if not kept.any():
        return {}
    tail = cvar_tail_of(evaluation.variant)
    weights = evaluation.weights()[kept]
    episodes, shares = episodes_to_choose_by(evaluation)
    costs, shares = costs[kept][:, episodes], shares[kept]
    risks = entropic_risk(costs, eta, shares) if tail is None else cvar(costs, tail, shares)
    excess = np.zeros(len(risks))
    for limit in limits_of(evaluation.variant):
        excess += np.maximum(estimate_of(limit, evaluation.load(limit.signal)[2][kept], weights) - limit.bound, 0)
    return dict(zip(seeds[kept].tolist(), zip(excess.tolist(), risks.tolist(), strict=True), strict=True))
