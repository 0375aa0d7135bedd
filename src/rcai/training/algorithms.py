"""The learner that `--algo` names: a built-in one, or FILE.py:CLASS with a copy of its code."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax

from rcai import learning, tasks
from rcai.errors import InputError, unknown
from rcai.learning.learner import Learner
from rcai.learning.settings import Settings
from rcai.learning.users_learner import learner_in, learner_source
from rcai.notices import Notice
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source, source_hash
from rcai.tasks.fingerprinting import Program, program_of
from rcai.training.defaults import resolve
from rcai.training.program import Signature, agent_shapes, build, rehearse_agent
from rcai.usercode.finding import find_source, names_an_object
from rcai.usercode.origins import blame
from rcai.usercode.running import Code, run_source
from rcai.usercode.telling import notices_on

_STAND_IN = "lqg"
"""The task on which a learner's copy is compared with its original."""


@dataclass(frozen=True)
class Algorithm:
    """A learner by name, with a copy of its code if it is a user's."""

    name: str
    """As a variant records it, without a directory."""
    source: Source | None = None

    @classmethod
    def named(cls, spec: str) -> "Algorithm":
        """Find the learner that `--algo` names."""
        if spec in learning.LEARNERS:
            return cls(spec)
        if spec.endswith(".py"):
            raise InputError(f"Name the class too: {spec}:ClassName.")
        if not names_an_object(spec):
            raise unknown("algorithm", spec, learning.LEARNERS)
        return cls(*find_source(spec, _on_a_stand_in))

    @classmethod
    def of(cls, folder: Folder, variant: Variant) -> "Algorithm":
        """Return the learner of a stored variant."""
        name = variant.config.algo
        source = learner_source(folder, variant)
        if source is None and name not in learning.LEARNERS:
            raise unknown("algorithm", name, learning.LEARNERS)
        return cls(name, source)

    @property
    def identity(self) -> dict[str, str | None]:
        """The settings that say which learner it is."""
        return {"algo": self.name, "algo_hash": None if self.source is None else source_hash(self.source)}

    @property
    def learner(self) -> type[Learner]:
        """The learner's class. For a user's learner, this runs their code."""
        if self.source is None:
            return pkgutil.resolve_name(learning.LEARNERS[self.name].where)
        return learner_in(run_source(self.name, self.source))

    @property
    def notices(self) -> tuple[Notice, ...]:
        """The ways in which the copy of a user's learner falls short."""
        return () if self.source is None else notices_on(self.name, self.source)

    @property
    def model(self) -> type[Settings]:
        """The class of the learner's settings."""
        return self.learner.Settings


@cache
def traced_iteration(name: str, signature: Signature) -> None:
    """Trace one iteration of a user's learner, which finds its faults before anything is compiled or written."""
    _iteration(name, signature, jax.eval_shape)


def _iteration(name: str, signature: Signature, trace: Callable[..., Any]) -> Any:
    with blame(name, "tracing it"):
        carry = agent_shapes(signature)
        return trace(partial(rehearse_agent, signature.trainer), carry, *signature.inputs)


def _on_a_stand_in(code: Code) -> Program | None:
    learner = learner_in(code)
    settings, _ = resolve({"algo": code.name, "env": _STAND_IN}, model=learner.Settings)
    trainer, inputs = build(learner, settings, tasks.load_task(settings.record()))
    program: Program | None = _iteration(code.name, Signature.of(trainer, inputs), program_of)
    return program
