"""From what a user gave to a variant's settings, by way of the presets and defaults."""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_origin

from rcai import learning, tasks
from rcai.declared import Declaration
from rcai.errors import InputError, unknown
from rcai.hints import flag_of
from rcai.inputs import explained
from rcai.learning.settings import Settings
from rcai.limits import parse_limits
from rcai.training.naming import derived_name

Options = dict[str, Any]
"""Values by name, as a user gave them, and so of any type."""
TABLES = ("env_params", "env_args", "randomize")
"""The settings that hold several values by name."""
HOST_SHARE = 4
"""A host task's steps are dear, so a preset that chooses its length divides its environments and steps by this."""


class Option(NamedTuple):
    declaration: Declaration
    kind: object
    """Its type."""


def options(model: type[Settings] | None = None) -> dict[str, Option]:
    """Each setting that a user can give: of this `model`, or else of any built-in learner."""
    found: dict[str, Option] = {}
    for each in [model] if model else [learner.Settings for learner in learning.LEARNERS.values()]:
        for name, declaration in each.declarations().items():
            if declaration.help is not None:
                found.setdefault(name, Option(declaration, each.model_fields[name].annotation))
    return found


def recorded(record: Options, model: type[Settings]) -> Settings:
    """The settings that variant.json holds."""
    with explained("The variant's record does not fit this rcai: "):
        return model(**record)


def preset_of(record: Options) -> str:
    """A record holds every number, so of its preset only the choice of parts is left."""
    return "auto" if record.get("auto") else "fast"


def overlay(under: Options, over: Options) -> Options:
    """`under | over`, except that `TABLES` merge by key. An empty table clears the one under it."""
    merged = {**under, **over}
    for table in TABLES:
        lower = under.get(table)
        upper = over.get(table)
        if upper and isinstance(lower, Mapping) and isinstance(upper, Mapping):
            # The upper keys come last, so that they also win over another spelling of the same parameter.
            merged[table] = {key: value for key, value in lower.items() if key not in upper} | dict(upper)
    return merged


def resolve(
    given: Options, horizon: int = 1, inherited: Options | None = None, model: type[Settings] | None = None
) -> tuple[Settings, str]:
    """The settings, and a readable name for them. `model` is needed for a user's learner.

    The later wins: the learner's defaults, the preset, the task's defaults, another variant's `inherited`
    settings, and what was `given`. Last come the settings that the others leave no choice in.
    """
    inherited = dict(inherited or {})
    algo = str((inherited | given).get("algo", learning.DEFAULT))
    env = str((inherited | given).get("env", tasks.DEFAULT))
    model = model or learning.LEARNERS[algo].Settings

    usual_preset = (
        preset_of(inherited) if inherited else "auto" if given.get("limit") else _preferred_preset(env, model)
    )
    preset = str(given.get("preset", usual_preset))
    usual = _of_preset(preset, algo, env, model)
    if usual["auto"] and (inherited | given).get("host"):
        usual |= {key: max(usual[key] // HOST_SHARE, 1) for key in ("envs", "steps") if key in usual}
    given = _of_learner({key: value for key, value in given.items() if key != "preset"}, algo, model)
    if "limit" in given:  # one spelling, and so one variant
        given["limit"] = [str(limit) for limit in parse_limits(given["limit"])]
        inherited = {key: value for key, value in inherited.items() if key not in ("certifying", "trying")}

    with explained():
        values = dict(model(**usual | inherited | given))
        dependent = model.dependent(preset, values, given.keys(), horizon)
        usual |= {key: value for key, value in dependent.items() if key not in given}
        if usual["auto"] and "steps" in given:  # a new length chooses the environments and the warm-up anew
            inherited = {key: value for key, value in inherited.items() if key not in dependent}
        if inherited.get("episodic") and not values["episodic"]:  # its γ of 1 was no choice
            del inherited["gamma"]
        for key, (value, reason) in model.forced(values).items():
            if key in given and values[key] != value:
                raise InputError(f"{reason}. Leave {flag_of(key)} out.")
            usual[key] = given[key] = value
        settings = model(**usual | inherited | given | {"rule": model.rule_for(values)})
        if "delay_actor" in inherited:  # it came with a preset, so the name does not mention it
            usual["delay_actor"] = inherited["delay_actor"]
        required = {key: values[key] for key, field in model.model_fields.items() if field.is_required()}
        return settings, derived_name(settings, model(**required | usual), None if preset == usual_preset else preset)


def _preferred_preset(env: str, model: type[Settings]) -> str:
    task = tasks.built_in(env)
    return next((name for name in (task.presets if task else ()) if name in model.presets), "auto")


def _of_preset(preset: str, algo: str, env: str, model: type[Settings]) -> Options:
    """The preset's values, under those of a built-in task."""
    if preset not in model.presets:
        every = {name: None for learner in learning.LEARNERS.values() for name in learner.Settings.presets}
        if preset not in every:
            raise unknown("preset", preset, every)
        raise InputError(f"{algo} has no preset '{preset}', only {' and '.join(model.presets)}, so leave --preset out.")
    values = {"algo": algo, "env": env, "auto": False, **model.presets[preset]}
    if task := tasks.built_in(env):
        values["episodic"] = task.episodic
        if not values["auto"]:
            values |= task.defaults.get(model.family, {})
    return values


def _of_learner(given: Options, algo: str, model: type[Settings]) -> Options:
    """`given`, checked to hold only this learner's settings."""
    for key in sorted(given.keys() - model.model_fields.keys()):
        owners = [name for name, learner in learning.LEARNERS.items() if key in learner.Settings.model_fields]
        if not owners:
            raise unknown("setting", key, options())
        raise InputError(f"{key} is a setting of {', '.join(owners)}. With {algo}, leave {flag_of(key)} out.")
    return {key: _listed(key, value, model) for key, value in given.items()}


def _listed(key: str, value: object, model: type[Settings]) -> object:
    """On the command line, a tuple of one value looks like the value."""
    is_tuple = get_origin(model.model_fields[key].annotation) is tuple
    return [value] if is_tuple and isinstance(value, str | int | float) else value
