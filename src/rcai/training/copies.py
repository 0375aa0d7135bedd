"""Users' code as a long command first read it, so that an edit while it runs changes nothing."""

import json
from collections.abc import Mapping
from typing import Any

from rcai import tasks
from rcai.store.sources import Source


class Copies:
    def __init__(self) -> None:
        self._tasks: dict[tuple[str, str], tuple[dict[str, Any], Source | None]] = {}

    def task(self, spec: str, env_args: Mapping[str, Any]) -> tuple[dict[str, Any], Source | None]:
        """What `tasks.locate` gave the first time."""
        key = spec, json.dumps(env_args, sort_keys=True)
        if key not in self._tasks:
            self._tasks[key] = tasks.locate(spec, env_args)
        return self._tasks[key]
