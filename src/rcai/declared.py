"""Declare a setting once. Its option, its key in a study file, its checks and its help all follow.

    tau: float = traced("The Polyak step of the target networks.", 0.02, gt=0, le=1)

A static setting shapes the compiled program. A traced one is an input of that program, so a new value
compiles nothing, and agents that differ in it train side by side. A shared one is traced too, but bounds
a loop, so agents that train side by side must agree on it. An `option` belongs to a request, and to no variant.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field

from rcai.inputs import Checked, explained

Options = dict[str, Any]
"""Values by name, as a user gave them, and so of any type."""
Role = Literal["static", "traced", "shared", "option"]

MAIN = "Options"
"""The first panel of `--help`, for the few options that everyone needs."""
NOT_OPTIONS = ("dir", "progress", "slurm")
"""The parameters of public functions from which no option and no key of a study file is derived."""


@dataclass(frozen=True)
class Declaration:
    """What rcai knows of a setting or an option, beside its default and its bounds."""

    role: Role
    help: str | None
    """None for a setting that rcai fills in, which has no option."""
    metavar: str | None = None
    """What `--help` shows in place of the value. By default it follows from the type."""
    panel: str | None = None
    """The heading under which `--help` lists it."""
    several: bool = False
    """Whether its option takes several values, as a sweep of it."""
    negatable: bool = False
    """Whether a flag may be on by default, and so also has the form --no-NAME."""
    annotation: str = ""
    """Its type, as text."""


def _declare(role: Role, help: str | None, default: Any = ..., **more: Any) -> Any:
    """Make a pydantic field. `more` holds the other fields of `Declaration`, and pydantic's bounds."""
    shown = {key: more.pop(key) for key in Declaration.__dataclass_fields__ if key in more}
    field = Field(default, **more)
    field.metadata.append(Declaration(role, help, **shown))
    return field


static, traced, shared, option = (partial(_declare, role) for role in ("static", "traced", "shared", "option"))


class Declared(Checked):
    """A frozen model whose every field is `static`, `traced`, `shared` or an `option`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        """Return each field's declaration. A user's learner may have plain fields, of which real numbers are traced."""
        found = {}
        for name, field in cls.model_fields.items():
            plain = Declaration("traced" if field.annotation is float else "static", field.description or "")
            declaration = next((item for item in field.metadata if isinstance(item, Declaration)), plain)
            found[name] = replace(declaration, annotation=str(field.annotation))
        return found

    @classmethod
    def options(cls) -> dict[str, Declaration]:
        """Return the declarations of the fields that a user can give."""
        return {name: each for name, each in cls.declarations().items() if each.help is not None}

    @classmethod
    def picked_from(cls, given: Mapping[str, object]) -> Self:
        """Check those of the `given` values that are fields of this model, and ignore the others."""
        with explained():
            return cls(**{name: value for name, value in given.items() if name in cls.model_fields})

    def record(self) -> dict[str, Any]:
        """Return every field, as variant.json holds it."""
        return self.model_dump(mode="json")
