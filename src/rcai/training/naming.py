"""A variant's derived name: its task, its learner, and whatever is not as usual."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from rcai.learning.settings import Settings

_OF_CODE = ("env_hash", "env_version", "env_data", "host", "algo_hash", "started_from", "rule")
_UNNAMED = (*_OF_CODE, "stages", "trial_steps", "certifying", "trying")


def derived_name(settings: Settings, usual: Settings, unusual_preset: str | None) -> str:
    words = [settings.env.rpartition(":")[2], settings.algo.rpartition(":")[2]]
    words += [describe(key, getattr(settings, key)) for key in settings.named]
    if unusual_preset:
        words.append(f"{unusual_preset}-preset")
    for key, value in settings:
        if value != getattr(usual, key) and key not in (*_UNNAMED, *settings.named):
            words.append(describe(key, value))
    if settings.started_from:
        words.append("continued")
    return "-".join(words)


def describe(key: str, value: object) -> str:
    """A setting as a word of a variant's name."""
    if key == "limit" and isinstance(value, tuple):  # chance(cost > 500) <= 0.01 as chance_cost_500_0.01
        return "-".join("_".join(re.findall(r"[\w.+-]+", limit)) for limit in value)
    if isinstance(value, Mapping):
        return "-".join(f"{name}{_plain(each)}" for name, each in value.items())
    if isinstance(value, tuple):
        return ("" if key == "hidden" else key) + "x".join(map(str, value))
    if isinstance(value, bool):
        return key if value else f"no-{key}"
    return value if isinstance(value, str) else f"{key}{value:.10g}"


def _plain(value: object) -> str:
    if isinstance(value, tuple | list):
        is_range = isinstance(value, tuple) and len(value) == 2
        return ("to" if is_range else "_").join(map(_plain, value))
    if isinstance(value, str) and os.path.isabs(value):
        return Path(value).name  # a name goes into figures and exports, and must not give away the user's folders
    return f"{value:g}" if isinstance(value, float) else str(value)
