"""Users' code as a long command first read it, so that an edit while it runs changes nothing."""

import json
from functools import cache

from rcai import tasks
from rcai.declared import Options
from rcai.store.sources import Source
from rcai.tasks import loading
from rcai.tasks.fingerprinting import fixed_part
from rcai.training.algorithms import Algorithm

Found = tuple[Options, Source | None]


class Copies:
    """The tasks and learners that one command has found so far."""

    def __init__(self) -> None:
        self._tasks: dict[tuple[str, str], dict[str, Found]] = {}
        self.learner = cache(Algorithm.named)

    def task(self, spec: str, env_args: Options, env_params: Options) -> Found:
        """What `tasks.locate` gave the first time. Only a parameter that the code can branch on needs another look."""
        found = self._tasks.setdefault((spec, json.dumps(env_args, sort_keys=True)), {})
        identity, source = next(iter(found.values()), None) or tasks.locate(spec, env_args, env_params)
        fixed = fixed_part(loading.load(identity | {"env_args": env_args}, source), env_params) if source else {}
        if (key := json.dumps(fixed, sort_keys=True)) not in found:
            found[key] = tasks.locate(spec, env_args, fixed) if found else (identity, source)
        return found[key]
