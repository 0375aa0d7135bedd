"""A stored variant's settings as typed attributes. Reading them needs no JAX, and runs none of a user's code."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self


@dataclass(frozen=True)
class Config:
    """The settings that evaluation and reports read, of any variant: trained, exact or a controller.

    A setting that a variant lacks reads as switched off. `learning.settings` declares each one and says what it means.
    A new setting needs a line here only once code outside training reads it.
    """

    # The task.
    env: str = ""
    env_hash: str | None = None
    env_version: str | None = None
    env_data: str | None = None
    env_params: Mapping[str, Any] = field(default_factory=dict)
    env_args: Mapping[str, Any] = field(default_factory=dict)
    horizon: int | None = None
    hazard: str | None = None
    host: bool = False
    """Whether it is a Gym task, which runs in Python and outside the compiled programs."""

    # What made the policy.
    algo: str = ""
    """A built-in learner, FILE.py:CLASS, "exact", "controller", "constant" or "results"."""
    algo_hash: str | None = None
    controller: str | None = None
    controller_hash: str | None = None
    rule: int | None = None
    auto: bool = False
    started_from: str | None = None

    # The objective.
    gamma: float = 1.0
    epsilon: float | None = None
    episodic: bool = False
    tail: float | None = None
    limit: tuple[str, ...] = ()
    loss: str | None = None

    # Training.
    steps: int = 0
    warmup: int = 0
    hidden: tuple[int, ...] = ()
    lr: float | None = None
    action_noise: float = 0.0
    randomize: Mapping[str, Any] = field(default_factory=dict)
    stages: tuple[str, ...] = ()
    certifying: int = 0

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        """Read settings as variant.json holds them."""
        values: dict[str, Any] = {}
        for name in (each.name for each in fields(cls)):
            if (value := record.get(name)) is not None:
                values[name] = tuple(value) if isinstance(value, list) else value
        return cls(**values)
