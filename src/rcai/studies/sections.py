"""The sections of a study file. Each holds the options of the command that it is named after."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from rcai.errors import InputError
from rcai.evaluation.episodes import WORST
from rcai.inputs import Checked, check_keys, explained, read_toml
from rcai.limits import COST
from rcai.stats.metrics import TAIL
from rcai.training.plan import keywords

Table = dict[str, Any]
"""The keys of one section."""
Section = TypeVar("Section", bound=Checked)

NAMES = (
    *("merge", "rename", "remove", "variant", "solve", "add", "robustness", "certify", "plot", "report"),
    *("episodes", "export", "animate", "frontier", "slurm"),
)


class Merge(Checked):
    other: str


class Rename(Checked):
    old: str
    new: str


class Remove(Checked):
    name: str
    yes: bool = False


class Solve(Checked):
    env: str | None = None
    env_params: dict[str, float] | None = None
    eta: list[float] | float | None = None
    tail: list[float] | float | None = None
    limit: list[str] | str | None = None
    gamma: float | None = None
    epsilon: float | None = None
    name: str | None = None
    file: str | None = None
    horizon: int | None = None
    regularizer: str | None = None
    terminal: list[int | str] | int | str | None = None
    evar: float | None = None
    start: int | str | None = None


class OfVariants(Checked):
    variant: list[str] | str | None = None
    """By default, all that the study makes."""


class Robustness(OfVariants):
    lengths: list[float] | None = None
    vary: dict[str, list[float]] | None = None
    episodes: int | None = None
    eval_seed: int = 0
    deterministic: bool = False
    env_args: dict[str, Any] | None = None
    signal: list[str] | str | None = None
    rewards: bool = False
    unit: str = ""


class Certify(OfVariants):
    limit: list[str] | str | None = None
    confidence: float = Field(0.95, ge=0.5, lt=1)
    episodes: int | None = None
    eval_seed: int = 0
    test_args: dict[str, Any] | None = None
    rewards: bool = False
    unit: str = ""


class OfFigures(OfVariants):
    tail: float = TAIL
    risk_eta: float | None = None
    threshold: float | None = None
    signal: str = COST
    rewards: bool = False
    unit: str = ""


class Plot(OfFigures):
    format: str = "png"
    metric: str = "mean"
    overlay: bool = False


class Report(OfFigures):
    baseline: str | None = None
    baseline_eta: float = 0.0
    metric: list[str] | str = ["mean", "cvar"]  # noqa: RUF012 - pydantic copies it
    figures: bool = True


class Episodes(OfVariants):
    variant: str | None = None
    eta: float | None = None
    baseline: str | None = None
    baseline_eta: float = 0.0
    seed: list[int] | int | None = None
    worst: int = WORST
    episodes: int | None = None
    episode: list[int] | int | None = None
    lengths: list[float] | float | None = None
    vary: dict[str, list[float] | float] | None = None
    eval_seed: int | None = None
    deterministic: bool = False
    env_args: dict[str, Any] | None = None
    rewards: bool = False
    unit: str = ""


class Export(OfVariants):
    variant: str | None = None
    best: bool = False
    eta: float | None = None
    seed: int | None = None
    output: str | None = None


class Animate(OfVariants):
    eta: list[float] | float | None = None
    seed: int | None = None
    env_params: dict[str, float] | None = None
    eval_seed: int = 0
    deterministic: bool = False
    output: str | None = None


class StudyFile:
    def __init__(self, path: Path) -> None:
        self.path, self._keys = path, read_toml(path)
        if not self._keys:
            raise InputError(f"{path} is empty. A study needs at least a line such as eta = [0, 0.01].")
        check_keys(self._keys, [*self.of_a_variant(), *NAMES], str(path))
        self.top = self.located({key: value for key, value in self._keys.items() if key not in NAMES})

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def of_a_variant(self) -> list[str]:
        """The keys that it may have. Any may be a setting of a user's learner, which checks them itself."""
        sections = self._keys.get("variant", [])
        listed = [self._keys, *(sections if isinstance(sections, list) else [sections])]
        tables = [table for table in listed if isinstance(table, dict)]
        if not any(":" in str(table.get("algo")) or table.keys() & {"like", "from_variant"} for table in tables):
            return list(keywords())
        return [*keywords(), *(key for table in tables for key in table)]

    def tables(self, name: str, keys: Iterable[str]) -> list[Table]:
        """The file's [name], or each of its [[name]], with the keys checked."""
        found = self._keys.get(name, [])
        tables = found if isinstance(found, list) else [found]
        for table in tables:
            if not isinstance(table, dict):
                raise InputError(f"{self.path}: {name} must be a section. Start it with a line [[{name}]].")
            check_keys(table, keys, f"[{name}] of {self.path}")
        return [self.located(table) for table in tables]

    def sections(self, model: type[Section]) -> list[Section]:
        name = model.__name__.lower()
        return [self.checked(model, table) for table in self.tables(name, model.model_fields)]

    def checked(self, model: type[Section], table: Table) -> Section:
        with explained(f"{self.path}, [{model.__name__.lower()}]: "):
            return model(**table)

    def located(self, table: Mapping[str, Any]) -> Table:
        """Every path is found from the study file, wherever the command is run."""
        found = dict(table)
        for key, value in table.items():
            if isinstance(value, str):
                where, _, name = value.rpartition(":")
                if key in ("env", "controller", "algo") and where.endswith(".py"):
                    found[key] = f"{self.path.parent / Path(where).expanduser()}:{name}"
                elif key in ("file", "other", "output"):
                    found[key] = str(self.path.parent / Path(value).expanduser())
        return found
