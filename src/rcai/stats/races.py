"""What the race of `best` shows to be wrong with a variant's agents. It reads their rows of agents.parquet."""

from collections.abc import Iterator

import pandas as pd

from rcai.notices import Notice
from rcai.stats.diagnostics import which_seeds
from rcai.stats.formatting import PLAIN, Words, amount, telling_apart
from rcai.stats.names import policy_name
from rcai.store.folder import Variant

_STANDARD_ERRORS = 2
_KEPT_SHARE = 0.5
"""A policy does far better on the scenarios that it saw if it keeps less than this share of its lead on the others."""


def race_warnings(variant: Variant, agents: pd.DataFrame, words: Words = PLAIN) -> Iterator[Notice]:
    """A notice for each η at which a constant won, a stage diverged, or a policy knows its scenarios by heart."""
    if "diverged_stages" not in agents:
        return
    done = agents[(agents.variant == variant.name) & (agents.status == "done") & agents.diverged_stages.notna()]
    for eta, seeds in done.groupby("eta"):
        name = policy_name(variant, eta)
        if len(some := seeds[seeds.winner == "constant"]):
            fact = (
                f"for {which_seeds(some, len(seeds))} no learner beat the best constant action, so that is the policy."
            )
            cure = "If what the task shows should matter, check its observations, or try --history or more scenarios."
            yield Notice("constant-won", fact, cure, name)

        if len(some := seeds[seeds.diverged_stages != ""]):
            stages = " and ".join(dict.fromkeys(" ".join(some.diverged_stages).split()))
            fact = f"for {which_seeds(some, len(seeds))}, {stages} met a number that is not finite, and lost the race."
            yield Notice("stage-diverged", fact, f"Check that the task's {words.noun} is finite for any action.", name)

        if "lead_seen" not in seeds:
            continue
        lost = seeds.lead_seen - seeds.lead_held_back
        is_far = (seeds.lead_held_back < _KEPT_SHARE * seeds.lead_seen) & (lost > _STANDARD_ERRORS * seeds.lead_error)
        if len(some := seeds[is_far & (seeds.lead_seen > 0)]):
            seen, held = some.lead_seen.median(), some.lead_held_back.median()
            like = telling_apart(seen, held)
            fact = (
                f"{which_seeds(some, len(seeds))} did far better on the scenarios of training than on those held back. "
                f"The lead over the best constant action falls from {amount(seen, like)} to {amount(held, like)}."
            )
            cure = (
                "The policy knows its scenarios by heart, or the data drifts. Judge it on other data, with --env-arg."
            )
            yield Notice("better-on-seen", fact, cure, name)
