"""Declare a setting once. Its option, its key in a study file, its checks and its help all follow.

    tau: float = traced("The targets' Polyak step.", 0.02, gt=0, le=1)

A static setting shapes the compiled program. A traced one is an input of that program, so a new value
compiles nothing, and agents that differ in it train side by side. A shared one is traced too, but bounds
a loop, so agents that train side by side must agree on it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field
from pydantic.fields import FieldInfo

from rcai.inputs import Checked

Role = Literal["static", "traced", "shared"]


@dataclass(frozen=True)
class Declaration:
    role: Role
    help: str | None
    """None for a setting that rcai fills in, which has no option."""
    metavar: str | None = None
    panel: str | None = None
    flag: str | None = None
    """By default the setting's name, with dashes."""
    parse: Callable[[Sequence[str]], Any] | None = None
    """For an option that takes several words: their value."""
    several: bool = False
    """Whether its option takes several values, as a sweep of it."""


def _declare(role: Role, help: str | None, default: Any = ..., **more: Any) -> Any:
    """`more` holds the other fields of `Declaration`, and pydantic's bounds."""
    shown = {key: more.pop(key) for key in Declaration.__dataclass_fields__ if key in more}
    field = Field(default, **more)
    field.metadata.append(Declaration(role, help, **shown))
    return field


static, traced, shared = (partial(_declare, role) for role in ("static", "traced", "shared"))


def _declaration(field: FieldInfo) -> Declaration:
    """A user's learner may have plain fields. Of those, a real number is traced."""
    plain = Declaration("traced" if field.annotation is float else "static", field.description or "")
    return next((item for item in field.metadata if isinstance(item, Declaration)), plain)


class Declared(Checked):
    """Settings whose every field is `static`, `traced` or `shared`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        return {name: _declaration(field) for name, field in cls.model_fields.items()}

    @classmethod
    def holding(cls, values: Mapping[str, object]) -> Self:
        """Settings of just these values, unchecked, since they may be traced. Reading any other is an error."""
        settings = cls.__new__(cls)
        vars(settings).update({name: value for name, value in values.items() if name in cls.model_fields})
        return settings

    def record(self) -> dict[str, Any]:
        """Every setting, as variant.json holds it."""
        return self.model_dump(mode="json")
