"""Risk-sensitive control as inference: learners, exact solvers and an experiment runner.

The public names are those below and those of `rcai.exact` and `rcai.learners`. Each loads on first use, so that
`rcai --help`, `plot` and `report` never pay for importing JAX.
"""

import re
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcai import cleanup, floats

if TYPE_CHECKING:
    from rcai.errors import InputError as InputError
    from rcai.errors import RunError as RunError
    from rcai.evaluation.animate import animate as animate
    from rcai.evaluation.certify import certify as certify
    from rcai.evaluation.episodes import episodes as episodes
    from rcai.evaluation.robustness import robustness as robustness
    from rcai.evaluation.rollouts import evaluate as evaluate
    from rcai.evaluation.saved import export as export
    from rcai.evaluation.saved import load_policy as load_policy
    from rcai.reporting.plot import plot as plot
    from rcai.reporting.report import report as report
    from rcai.risk import entropic_risk as entropic_risk
    from rcai.risk import renyi_divergence as renyi_divergence
    from rcai.risk import renyi_entropy as renyi_entropy
    from rcai.solving.problem_file import solve_file as solve_file
    from rcai.solving.solve import solve as solve
    from rcai.studies.frontier import frontier as frontier
    from rcai.studies.study import run as run
    from rcai.studies.variants import list_variants as list_variants
    from rcai.studies.variants import merge as merge
    from rcai.studies.variants import remove as remove
    from rcai.studies.variants import rename as rename
    from rcai.training.add import add as add
    from rcai.training.slurm import Slurm as Slurm
    from rcai.training.status import status as status
    from rcai.training.train import train as train

__version__ = "0.4.0"

_IMPORTS = re.findall(r"^    from (\S+) import (\w+) as ", Path(__file__).read_text(encoding="utf-8"), re.MULTILINE)
MODULES = {name: module for module, name in _IMPORTS}
"""Where each public name is defined, as the imports above tell type checkers."""
RUN_TASKS = ("add", "animate", "certify", "episodes", "evaluate", "frontier", "robustness", "run", "solve", "train")
"""The public functions that may run a user's code."""

__all__ = sorted(MODULES)


def __getattr__(name: str) -> Any:
    if name not in MODULES:
        raise AttributeError(f"module 'rcai' has no attribute {name!r}")
    found = getattr(import_module(MODULES[name]), name)
    return _running_tasks(found) if name in RUN_TASKS else found


@cache
def _running_tasks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` run in float32 with rcai's cache, tidy up, and take `trust`, which lets a folder's code run."""
    from rcai.backend import caching
    from rcai.usercode.trust import trusting

    @wraps(function)
    def wrapped(*arguments: Any, trust: bool = False, **keywords: Any) -> Any:
        with floats.in_float32(), caching(), cleanup.tidily(), trusting(trust):
            return function(*arguments, **keywords)

    wrapped.__module__ = __name__  # where pickle looks for it
    return wrapped


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
