"""The settings that say which task a variant meets. Importing this needs no JAX."""

import json
from typing import Any, Literal

import numpy as np
from pydantic import field_validator

from rcai import parsing
from rcai.declared import Declared, static
from rcai.simulation.parameters import flattened
from rcai.simulation.task import MAX_HORIZON


class TaskSettings(Declared):
    env: str = static(None)
    env_hash: str | None = static(None, None)
    env_version: str | None = static(None, None)
    env_data: str | None = static(None, None)
    """A hash of the data files that the task reads where they lie, and of which the variant keeps no copy."""
    float64: bool = static(None, False)
    """Whether a user's task runs with JAX's 64-bit types on."""
    host: bool = static(None, False)
    """Whether the task is plain Python, which runs outside the compiled programs."""
    env_params: dict[str, Any] = static(
        "Change a parameter of the task.", {}, metavar="NAME=VALUE...", flag="--env-param", parse=parsing.env_params
    )
    env_args: dict[str, Any] = static(
        "An argument of the task's constructor or function.",
        {},
        metavar="NAME=VALUE...",
        flag="--env-arg",
        parse=parsing.env_args,
    )
    horizon: int | None = static(
        "Steps an episode, for a task that states no length.", None, metavar="N", ge=1, le=MAX_HORIZON
    )
    truncate_at_limit: bool = static(
        "The task reports its time limit as `done`, but would go on. Do not take that as terminal.", False
    )
    hazard: Literal["region", "speed"] | None = static(
        "Add a risk to a Playground task: a noisy cost in a region, or a rare penalty past a speed.",
        None,
        metavar="region|speed",
    )

    @field_validator("env_params")
    @classmethod
    def _numbers(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Each as a float, or as nested lists of floats."""
        try:
            arrays = {name: np.asarray(value) for name, value in flattened(values).items()}
            if all(array.dtype.kind not in "bO" for array in arrays.values()):
                return {name: array.astype(float).tolist() for name, array in arrays.items()}
        except ValueError:
            pass
        raise ValueError("each must be a number, or an array of numbers")

    @field_validator("env_args")
    @classmethod
    def _plain(cls, values: dict[str, Any]) -> dict[str, Any]:
        """As variant.json will give them back, so that every run builds the same task."""
        try:
            return dict(json.loads(json.dumps(values, sort_keys=True, allow_nan=False, default=np.generic.item)))
        except (TypeError, ValueError):
            raise ValueError("each must be a finite number, text, true, false, or a list of those") from None
