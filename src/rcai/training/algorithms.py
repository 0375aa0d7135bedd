"""The learner that `--algo` names."""

import pkgutil

from rcai import agents
from rcai.agents.learner import Learner


def learner_class(algo: str) -> type[Learner]:
    return pkgutil.resolve_name(agents.LEARNERS[algo].where)
