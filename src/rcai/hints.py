"""Commands that a message suggests, quoted so that they can be pasted."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rcai.errors import exactly

_FLAGS = {"env_params": "--env-param", "env_args": "--env-arg", "test_args": "--test-arg", "from_variant": "--from"}


def command(dir: str | os.PathLike[str], /, *words: object, **options: Any) -> str:
    """Return the command line of `words`, with `options` given as the command's Python function takes them.

    `command("runs", "report", tail=0.1, variant=["a", "b"])` is `rcai report --tail 0.1 --variant a b --dir runs`.
    An option that is None, false or empty is left out.
    """
    options["dir"] = None if Path(dir) == Path("results") else str(dir)
    return shlex.join(["rcai", *map(str, words), *_option_words(options)])


def flag_of(keyword: str) -> str:
    """Return the command line's name for a keyword of Python or of a study file."""
    return _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")


def _option_words(options: Mapping[str, Any]) -> list[str]:
    """Return options as they are typed. One that is None, false or empty is left out, but for `episodic=False`."""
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
    """Return the right side of NAME=VALUE. A task's arguments keep their types, and the other tables hold numbers."""
    return json.dumps(value) if key.endswith("_args") else ",".join(map(_typed, _listed(value)))


def _listed(value: Any) -> list[Any]:
    is_list = isinstance(value, list | tuple | range)
    return [item for each in value for item in _listed(each)] if is_list else [value]


def _typed(value: object) -> str:
    return exactly(value) if isinstance(value, float) else str(value)
