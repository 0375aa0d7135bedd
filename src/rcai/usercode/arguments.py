"""Hold `--env-arg` to what a user's class or function takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rcai.errors import InputError, unknown


def check_arguments(name: str, make: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    try:
        declared = inspect.signature(make).parameters.values()
    except ValueError:  # a class with no constructor written in Python
        return
    named = [each for each in declared if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in declared)
    for given in arguments:
        if not takes_any and given not in [each.name for each in named]:
            if not named:
                raise InputError(f"{name} takes no arguments. Leave --env-arg out, or use --env-param.")
            raise unknown(f"argument of {name}", given, [each.name for each in named])
    if missing := [each.name for each in named if each.default is each.empty and each.name not in arguments]:
        raise InputError(
            f"{name} needs the argument {missing[0]}. Give --env-arg {missing[0]}=VALUE, "
            "or name a function that builds the task, as in file.py:make."
        )
