"""Warn when a variant's agents are not what was asked for."""

import pandas as pd

from rcai.store.folder import Variant

HIDDEN_WEIGHT = 0.1
"""Warn when the cap cuts the mean of exp(ηδ) by more than this, in log terms."""


def training_warnings(variant: Variant, training: pd.DataFrame) -> list[str]:
    settings = variant.settings
    if settings["algo"] == "rsac" and settings["steps"] <= settings["warmup"]:
        return [
            f"{variant.name} is untrained: its steps, {settings['steps']:,}, all fall within the warm-up of "
            f"{settings['warmup']:,}. Raise --steps, or lower --warmup."
        ]
    return _cap_warnings(variant, training)


def _cap_warnings(variant: Variant, training: pd.DataFrame) -> list[str]:
    """One sentence for each η at which the median seed is biased, over the last fifth of the run."""
    if training.empty:
        return []
    late = training[(training.variant == variant.name) & (training.step > 0.8 * variant.settings["steps"])]
    medians = late.groupby(["eta", "seed"])[["cap_rate", "cap_bias"]].mean().groupby("eta").median()
    return [
        f"{variant.name} at η = {eta:g}: the cap on ηδ bound on {100 * rate:.2g}% of samples late in training, and "
        f"hid about {bias:.2g} of {'cost' if eta > 0 else 'gain'} a step. Either the task has events too rare "
        "for this η, and these agents are closer to risk-neutral than asked, or the critic still errs widely. "
        "Use a smaller |η|, or more steps."
        for eta, rate, bias in medians.itertuples()
        if abs(eta) * bias > HIDDEN_WEIGHT
    ]
