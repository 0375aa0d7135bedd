"""Commands that a message suggests, quoted so that they can be pasted."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rcai.store.folder import Variant

_NOT_OPTIONS = (
    "rule",
    "stages",
    "trial_steps",
    "certifying",
    "trying",
    "env_hash",
    "env_version",
    "env_data",
    "controller_hash",
    "algo_hash",
    "auto",
    "started_from",
    "float64",
    "host",
)
_FLAGS = {"env_params": "--env-param", "env_args": "--env-arg"}
FRONTIER_SETTINGS = ("steps", "envs", "hidden", "batch_size", "buffer_size", "lr", "gamma", "epsilon")
"""The settings of training that `rcai frontier` has options for."""


def command(dir: str | os.PathLike[str], *words: object) -> str:
    folder = [] if Path(dir) == Path("results") else ["--dir", str(dir)]
    return shlex.join(["rcai", *map(str, words), *folder])


def train_command(dir: str | os.PathLike[str], variant: "Variant") -> str:
    """The command that makes a trained variant or a controller again, with every setting spelled out."""
    settings = {key: value for key, value in variant.settings.items() if key not in _NOT_OPTIONS}
    words: list[object] = ["train"] if variant.is_trained else ["add", settings.pop("controller")]
    if variant.is_trained:
        etas = sorted({eta for request in variant.requested for eta in request["eta"]})
        first = min(request["first_seed"] for request in variant.requested)
        end = max(request["first_seed"] + request["seeds"] for request in variant.requested)
        words += ["--eta", *etas, "--seeds", end - first, *(["--first-seed", first] if first else [])]
        words += ["--preset", "auto" if variant.settings.get("auto") else "fast"]
        settings.setdefault("episodic", False)
        settings["from"] = variant.parent.name if variant.parent else variant.requested[0].get("from")
    else:
        del settings["algo"]
    return command(dir, *words, *option_words(settings), f"--name={variant.name}")


def flag_of(setting: str) -> str:
    return _FLAGS.get(setting, f"--{setting.replace('_', '-')}")


def option_words(settings: Mapping[str, Any]) -> list[object]:
    """Settings as they are typed. One that is None, empty or false is left out."""
    words: list[object] = []
    for key, value in settings.items():
        flag = flag_of(key)
        if isinstance(value, dict):
            words += [word for name, each in value.items() for word in (flag, f"{name}={_typed(key, each)}")]
        elif value is True:
            words.append(flag)
        elif key == "episodic" and value is False:
            words.append("--no-episodic")
        elif value is not None and value is not False and value not in ((), []):
            words += [flag, *(value if isinstance(value, list) else [value])]
    return words


def _typed(key: str, value: Any) -> str:
    return ",".join(map(str, value)) if key == "randomize" else json.dumps(value)
