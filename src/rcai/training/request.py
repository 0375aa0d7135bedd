"""What a request to train holds beside a variant's settings, and how requests combine. It needs no JAX."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from rcai import learning, tasks
from rcai.declared import MAIN, Declaration, Declared, Options, option
from rcai.errors import InputError
from rcai.store.agents import Agent

MAX_SEEDS = 20_000
MAX_POINTS = 1000
TABLES = ("env_params", "env_args", "randomize")
"""The settings that hold several values by name."""
_MORE = "More agents and variants"
_LAYOUT = "Layout and logging (no part of the variant)"


class Choices(Declared):
    """What a request chooses before any setting. The defaults of the settings follow from these."""

    env: str | None = option(
        f"The task: {', '.join(tasks.BUILT_IN)}; a gymnax id; gym:ID; playground:NAME; or FILE.py:CLASS. "
        f"By default {tasks.DEFAULT}.",
        None,
        metavar="TASK",
        panel=MAIN,
    )
    algo: str | None = option(
        f"The learner: {', '.join(learning.LEARNERS)}; or FILE.py:CLASS. "
        "By default best, under the preset auto; but rsac if you give one of its settings, such as --steps.",
        None,
        metavar="LEARNER",
        panel=MAIN,
    )
    preset: str | None = option(
        "A set of defaults: auto, quick, fast or paper. By default auto, unless a built-in task has its own.",
        None,
        panel=MAIN,
    )
    name: str | None = option("The variant's name. By default it is made from the settings.", None, panel=MAIN)
    sweep: dict[str, Any] = option("Train a variant for each value of a setting. Repeat for a grid.", {}, panel=_MORE)
    like: str | None = option("Take this variant's settings as the defaults.", None, metavar="VARIANT", panel=_MORE)
    from_variant: str | None = option(
        "Start from this variant's settings and networks, or from a controller that `add` has kept.",
        None,
        metavar="VARIANT",
        panel=_MORE,
    )


class Request(Declared):
    """Which agents to train, and how to lay them out. None of it belongs to the variant."""

    eta: tuple[float, ...] = option(
        "The risk sensitivities η. Above 0 is risk-averse. By default 0.", (0.0,), metavar="ETA...", panel=MAIN
    )
    seeds: int = option("The number of seeds at each η. By default 10.", 10, panel=MAIN, ge=1, le=MAX_SEEDS)
    first_seed: int = option("The first seed. By default 0.", 0, panel=_MORE, ge=0, lt=2**32 - MAX_SEEDS)
    width: int | None = option("Agents per vmap. By default 1 on a CPU, and all on a GPU.", None, panel=_LAYOUT, ge=1)
    agents_per_batch: int | None = option("Agents in memory at once.", None, panel=_LAYOUT, ge=1)
    log_every: int | None = option("Steps between rows of training.parquet.", None, panel=_LAYOUT, ge=1)
    tensorboard: bool = option("Also write the log live, for TensorBoard.", False, panel=_LAYOUT)

    @property
    def agents(self) -> list[Agent]:
        """The agents go seed by seed, so that a study that is stopped half-way has equally many at each η."""
        return [(eta, self.first_seed + i) for i in range(self.seeds) for eta in self.eta]


def built_in_settings() -> dict[str, Declaration]:
    """Return each setting that a user can give to some built-in learner."""
    found: dict[str, Declaration] = {}
    for learner in learning.LEARNERS.values():
        found |= {name: each for name, each in learner.Settings.options().items() if name not in found}
    return found


def keywords() -> dict[str, Declaration]:
    """Return every option of `train` and of a study's variant, apart from those of Slurm and of a user's learner."""
    return Choices.options() | Request.options() | built_in_settings()


def overlay(under: Options, over: Options) -> Options:
    """Return `under | over`, except that `TABLES` merge by key. An empty table clears the one under it."""
    merged = {**under, **over}
    for table in TABLES:
        lower = under.get(table)
        upper = over.get(table)
        if upper and isinstance(lower, Mapping) and isinstance(upper, Mapping):
            # The upper keys come last, so that they also win over another spelling of the same parameter.
            merged[table] = {key: value for key, value in lower.items() if key not in upper} | dict(upper)
    return merged


def split_sweep(given: Options, sweep: Options) -> tuple[Options, list[Options]]:
    """Return the options that all points of a sweep share, and the points. Without a sweep there is one empty point.

    A point has one value of every swept setting or parameter. Giving several values to `tail` sweeps it too.
    """
    common = dict(given)
    axes = {key: list(values) if _is_list(values) else [values] for key, values in sweep.items()}
    for key in sorted(axes.keys() & common.keys()):
        raise InputError(f"{key} is both set and swept. Give its values in one place.")

    for key, declaration in built_in_settings().items():
        if declaration.several and _is_list(common.get(key)):
            values = list(common.pop(key))
            if len(values) == 1:
                common[key] = values[0]
            else:
                axes[key] = values

    count = math.prod(map(len, axes.values()))
    if not 0 < count <= MAX_POINTS:
        raise InputError(f"A sweep has 1 to {MAX_POINTS:,} points, not {count:,}.")
    return common, [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)
