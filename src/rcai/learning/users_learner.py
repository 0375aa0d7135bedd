"""A user's own learner: take its class from their code, and check what rcai relies on."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, get_origin

from rcai.errors import InputError
from rcai.learning import LEARNERS, settings
from rcai.learning.actor_critic import CriticLearner
from rcai.learning.learner import Learner
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source, load_source
from rcai.usercode.origins import blame
from rcai.usercode.running import Code

P = ParamSpec("P")
T = TypeVar("T")
_MUTABLE = (list, dict, set)
"""A setting keys a compilation, and so may be none of these."""


def learner_home(folder: Folder, variant: Variant) -> Path:
    """Return the folder in which a variant keeps the copy of its learner's code."""
    return folder.home(variant.name) / "learner"


def learner_source(folder: Folder, variant: Variant) -> Source | None:
    """The variant's copy of its learner's code, if that is a user's."""
    expected = variant.config.algo_hash
    return None if expected is None else load_source(learner_home(folder, variant), expected)


@functools.cache
def learner_in(code: Code) -> type[Learner]:
    """The class that `code` names. Its methods run with its own modules, and their errors name its line."""
    found = code.get("learner", lambda value: _is_learner(value) and not inspect.isabstract(value))
    if not _is_learner(found):
        raise InputError(f"{code.name} is no learner. Derive it from rcai.learners.ActorCritic or Learner.")
    if lacking := sorted(found.__abstractmethods__):
        raise InputError(f"{code.name} must define {' and '.join(lacking)}.")
    _check_settings(code.name, found)
    methods = {name: _guarded(code, name, getattr(found, name)) for name in ("init", "update")}
    return type(found.__name__, (found,), methods)


def _is_learner(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Learner)


def _guarded(code: Code, name: str, method: Callable[P, T]) -> Callable[P, T]:
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with code.active(), blame(code.name, f"its {name}"):
            return method(*arguments, **keywords)

    return call


def _check_settings(name: str, learner: type[Learner]) -> None:
    usual = settings.ReplaySettings if issubclass(learner, CriticLearner) else settings.EpisodeSettings
    if not (isinstance(learner.Settings, type) and issubclass(learner.Settings, usual)):
        base = "ActorCritic" if issubclass(learner, CriticLearner) else "Learner"
        raise InputError(f"The Settings of {name} must derive from {base}.Settings.")
    for field, declared in learner.Settings.model_fields.items():
        if field not in usual.model_fields and (get_origin(declared.annotation) or declared.annotation) in _MUTABLE:
            raise InputError(f"The setting {field} of {name} must be a number, a truth value, a text or a tuple.")
    built_in = {base for each in LEARNERS.values() for base in each.Settings.__mro__}
    nearest: type[settings.Settings] = next(base for base in learner.Settings.__mro__ if base in built_in)
    for added in (base for base in learner.Settings.__mro__ if base not in built_in):
        # A preset would override its new default without a word.
        for field in sorted(inspect.get_annotations(added).keys() & nearest.model_fields.keys()):
            raise InputError(f"{field} is a setting already. Leave it out of {name}, and give it as an option.")
