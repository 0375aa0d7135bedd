"""Risk-sensitive control as inference: learners, exact solvers and an experiment runner.

The public names are those below and those of `rcai.exact`. Each loads on first use, so that
`rcai --help`, `plot` and `report` never pay for importing JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rcai.errors import InputError, RunError
    from rcai.results.figures.plot import plot
    from rcai.results.report import report
    from rcai.risk import entropic_risk, renyi_divergence, renyi_entropy
    from rcai.runner.animate import animate
    from rcai.runner.cluster import Slurm
    from rcai.runner.evaluate import evaluate
    from rcai.runner.policy import export, load_policy
    from rcai.runner.problem_file import solve_file
    from rcai.runner.robustness import robustness
    from rcai.runner.solve import solve
    from rcai.runner.status import status
    from rcai.runner.study import run
    from rcai.runner.train import train

__version__ = "0.1.0"

__all__ = [
    "InputError",
    "RunError",
    "Slurm",
    "animate",
    "entropic_risk",
    "evaluate",
    "export",
    "load_policy",
    "plot",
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
    "results.figures.plot": ("plot",),
    "results.report": ("report",),
    "risk": ("entropic_risk", "renyi_divergence", "renyi_entropy"),
    "runner.animate": ("animate",),
    "runner.cluster": ("Slurm",),
    "runner.evaluate": ("evaluate",),
    "runner.policy": ("export", "load_policy"),
    "runner.problem_file": ("solve_file",),
    "runner.robustness": ("robustness",),
    "runner.solve": ("solve",),
    "runner.status": ("status",),
    "runner.study": ("run",),
    "runner.train": ("train",),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"rcai.{module}"), name)
    raise AttributeError(f"module 'rcai' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
