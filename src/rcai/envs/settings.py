"""The settings that say which task a variant meets. Importing this needs no JAX."""

from rcai import parsing
from rcai.declared import Declared, static


class TaskSettings(Declared):
    env: str = static(None)
    env_hash: str | None = static(None, None)
    env_params: dict[str, float] = static(
        "Change a parameter of the task.", {}, metavar="NAME=VALUE...", flag="--env-param", parse=parsing.env_params
    )
