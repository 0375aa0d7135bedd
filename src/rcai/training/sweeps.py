"""The points of a sweep: each is one value of every swept setting or parameter."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping

from rcai.errors import InputError
from rcai.training.defaults import Options

MAX_POINTS = 1000


def split(given: Options, several: Collection[str]) -> tuple[Options, list[Options]]:
    """What all the points share, and the points. The settings in `several` are swept if given several values."""
    shared = dict(given)
    sweep = shared.pop("sweep", {})
    if not isinstance(sweep, Mapping):
        raise InputError(f"sweep gives each name its values, as in {{'lr': [0.001, 0.003]}}, not {sweep!r}.")
    axes = {key: list(values) if _is_list(values) else [values] for key, values in sweep.items()}
    for key in axes:
        if key in shared:
            raise InputError(f"{key} is both set and swept. Give its values in one place.")

    for key in several:
        if _is_list(shared.get(key)):
            values = list(shared.pop(key))
            if len(values) == 1:
                shared[key] = values[0]
            else:
                axes[key] = values

    count = math.prod(map(len, axes.values()))
    if not 0 < count <= MAX_POINTS:
        raise InputError(f"A sweep has 1 to {MAX_POINTS:,} points, not {count:,}.")
    return shared, [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)
