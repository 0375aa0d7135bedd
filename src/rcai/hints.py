"""Commands that a message suggests, quoted so that they can be pasted."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcai.errors import exactly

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
_FLAGS = {"env_params": "--env-param", "env_args": "--env-arg", "test_args": "--test-arg", "from_variant": "--from"}
FRONTIER_SETTINGS = ("steps", "envs", "hidden", "batch_size", "buffer_size", "lr", "gamma", "epsilon")
"""The settings of training that `rcai frontier` has options for."""


def command(dir: str | os.PathLike[str], /, *words: object, **options: Any) -> str:
    """The command line of `words`, with `options` given as the command's Python function takes them.

    `command("runs", "report", tail=0.1, variant=["a", "b"])` is `rcai report --tail 0.1 --variant a b --dir runs`.
    An option that is None, false or empty is left out.
    """
    options["dir"] = None if Path(dir) == Path("results") else str(dir)
    return shlex.join(["rcai", *map(str, words), *option_words(options)])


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


def flag_of(keyword: str) -> str:
    """The command line's name for a keyword of Python or of a study file."""
    return _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")


def option_words(options: Mapping[str, Any]) -> list[str]:
    """Options as they are typed. One that is None, false or empty is left out, but for `episodic=False`."""
    words = []
    for key, value in options.items():
        flag = flag_of(key)
        if isinstance(value, Mapping):
            words += [word for name, each in value.items() for word in (flag, f"{name}={_assigned(key, each)}")]
        elif value is True:
            words.append(flag)
        elif value is False:
            words += ["--no-episodic"] if key == "episodic" else []
        elif values := [each for each in _listed(value) if each is not None and each != ""]:
            if any(isinstance(each, str) and each.startswith("-") for each in values):  # it would read as an option
                words += [f"{flag}={each}" for each in values]
            else:
                words += [flag, *map(_typed, values)]
    return words


def _assigned(key: str, value: Any) -> str:
    """The right side of NAME=VALUE. A task's arguments keep their types, and the other tables hold numbers."""
    return json.dumps(value) if key.endswith("_args") else ",".join(map(_typed, _listed(value)))


def _listed(value: Any) -> list[Any]:
    is_list = isinstance(value, list | tuple | range)
    return [item for each in value for item in _listed(each)] if is_list else [value]


def _typed(value: object) -> str:
    return exactly(value) if isinstance(value, float) else str(value)
