"""Risk-sensitive control as inference: learners, exact solvers and an experiment runner.

The public names are those below and those of `rcai.exact` and `rcai.learners`. Each loads on first use, so that
`rcai --help`, `plot` and `report` never pay for importing JAX.
"""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rcai import cleanup, floats

if TYPE_CHECKING:
    from rcai.errors import InputError, RunError
    from rcai.evaluation.animate import animate
    from rcai.evaluation.certify import certify
    from rcai.evaluation.episodes import episodes
    from rcai.evaluation.robustness import robustness
    from rcai.evaluation.rollouts import evaluate
    from rcai.evaluation.saved import export, load_policy
    from rcai.reporting.plot import plot
    from rcai.reporting.report import report
    from rcai.risk import entropic_risk, renyi_divergence, renyi_entropy
    from rcai.solving.problem_file import solve_file
    from rcai.solving.solve import solve
    from rcai.studies.frontier import frontier
    from rcai.studies.study import run
    from rcai.studies.variants import list_variants, merge, remove, rename
    from rcai.training.add import add
    from rcai.training.cluster import Slurm
    from rcai.training.status import status
    from rcai.training.train import train

__version__ = "0.4.0.dev0"

__all__ = [
    "InputError",
    "RunError",
    "Slurm",
    "add",
    "animate",
    "certify",
    "entropic_risk",
    "episodes",
    "evaluate",
    "export",
    "frontier",
    "list_variants",
    "load_policy",
    "merge",
    "plot",
    "remove",
    "rename",
    "renyi_divergence",
    "renyi_entropy",
    "report",
    "robustness",
    "run",
    "solve",
    "solve_file",
    "status",
    "train",
]

_EXPORTS = {
    "errors": ("InputError", "RunError"),
    "reporting.plot": ("plot",),
    "reporting.report": ("report",),
    "risk": ("entropic_risk", "renyi_divergence", "renyi_entropy"),
    "evaluation.animate": ("animate",),
    "evaluation.certify": ("certify",),
    "evaluation.episodes": ("episodes",),
    "training.add": ("add",),
    "training.cluster": ("Slurm",),
    "evaluation.rollouts": ("evaluate",),
    "evaluation.saved": ("export", "load_policy"),
    "solving.problem_file": ("solve_file",),
    "evaluation.robustness": ("robustness",),
    "solving.solve": ("solve",),
    "training.status": ("status",),
    "studies.frontier": ("frontier",),
    "studies.study": ("run",),
    "studies.variants": ("list_variants", "merge", "remove", "rename"),
    "training.train": ("train",),
}
_RUN_TASKS = ("add", "animate", "certify", "episodes", "evaluate", "frontier", "robustness", "run", "solve", "train")


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            found = getattr(import_module(f"rcai.{module}"), name)
            return _running_tasks(found) if name in _RUN_TASKS else found
    raise AttributeError(f"module 'rcai' has no attribute {name!r}")


@cache
def _running_tasks(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, in float32, and with the keyword `trust`, which lets code that a results folder stores run."""
    from rcai.usercode.trust import trusting

    @wraps(function)
    def wrapped(*arguments: Any, trust: bool = False, **keywords: Any) -> Any:
        with floats.in_float32(), cleanup.tidily(), trusting(trust):
            return function(*arguments, **keywords)

    wrapped.__module__ = __name__  # where pickle looks for it
    return wrapped


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
