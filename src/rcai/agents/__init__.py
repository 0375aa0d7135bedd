"""The learners. Each is one module with a `Learner`, and one line in `LEARNERS`.

`--help` imports these modules for their options, so they take JAX from `rcai.deferred`.
"""

import pkgutil

from rcai.agents.learner import Learner
from rcai.errors import unknown

LEARNERS = {
    "rsac": "rcai.agents.rsac:RSAC",
    "rspg": "rcai.agents.rspg:RSPG",
    "dsac": "rcai.agents.dsac:DSAC",
    "cvar": "rcai.agents.cvar:StaticCVaR",
}
DEFAULT = next(iter(LEARNERS))


def learner_class(algo: str) -> type[Learner]:
    if algo not in LEARNERS:
        raise unknown("algorithm", algo, LEARNERS)
    return pkgutil.resolve_name(LEARNERS[algo])
