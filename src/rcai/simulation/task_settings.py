"""The settings that say which task a variant meets. Importing this needs no JAX."""

import json
from typing import Any, Literal

import numpy as np
from pydantic import field_validator

from rcai.declared import Declared, static
from rcai.simulation.parameters import flattened
from rcai.simulation.task import MAX_HORIZON


class TaskSettings(Declared):
    """The task of a variant. The settings without a help text are filled in by `tasks.locate`."""

    env: str = static(None)
    env_hash: str | None = static(None, None)
    env_version: str | None = static(None, None)
    env_data: str | None = static(None, None)
    """A hash of the data files that the task reads where they lie, and of which the variant keeps no copy."""
    float64: bool = static(None, False)
    """Whether a user's task runs with JAX's 64-bit types on."""
    host: bool = static(None, False)
    """Whether it is a Gym task, which runs in Python and outside the compiled programs."""
    env_params: dict[str, Any] = static("Change a parameter of the task.", {})
    env_args: dict[str, Any] = static("Pass an argument to the class or function that makes the task.", {})
    horizon: int | None = static("Steps in an episode, if the task states no length.", None, ge=1, le=MAX_HORIZON)
    truncate_at_limit: bool = static(
        "The task reports its time limit as `done`, but would go on. Do not take that as terminal.", False
    )
    hazard: Literal["region", "speed"] | None = static(
        "Add a risk to a Playground task: a noisy cost in a region, or a rare penalty past a speed.", None
    )

    @field_validator("env_params")
    @classmethod
    def _numbers(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Store each parameter as a float, or as nested lists of floats."""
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
        """Store the arguments as variant.json will give them back, so that every run builds the same task."""
        try:
            return dict(json.loads(json.dumps(values, sort_keys=True, allow_nan=False, default=np.generic.item)))
        except (TypeError, ValueError):
            raise ValueError("each must be a finite number, text, true, false, or a list of those") from None
