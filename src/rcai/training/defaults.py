"""From what a user gave to a variant's settings and its derived name, by way of the presets and defaults."""

import os
import re
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import get_origin

from rcai import learning, tasks
from rcai.declared import Options
from rcai.errors import InputError, unknown
from rcai.hints import flag_of
from rcai.inputs import explained
from rcai.learning.settings import MAX_EPISODIC_HORIZON, RSACSettings, Settings, Soap
from rcai.limits import parse_limits
from rcai.training.request import built_in_settings

GYM_DIVISOR = 4
"""A Gym task is slow to step, so `auto` and `quick` divide their environments and steps by this."""
_UNNAMED = learning.FILLED_IN - {"auto", "float64"}
"""The settings that a derived name never shows."""
_OF_RSAC = {"limit", "loss", "value_network", "activation", "warmup"}.union(*RSACSettings.presets.values())
"""These are the settings of the presets, and a few more. Whoever gives one has RSAC in mind."""


def usual_learner(given: Options) -> str:
    """Return the learner of a request that names none. `given` holds what it sets or sweeps."""
    chosen = {"env": tasks.DEFAULT} | given
    preset = given.get("preset") or _preferred_preset(chosen, RSACSettings)
    return "best" if preset == "auto" and _OF_RSAC.isdisjoint(given) else learning.DEFAULT


def is_episodic(horizon: int, given: Options) -> bool:
    """Say whether a task is episodic by default: its episodes are short, and nothing says that it goes on."""
    return horizon <= MAX_EPISODIC_HORIZON and given.get("gamma", 1) == 1 and not given.get("truncate_at_limit")


def recorded(record: Options, model: type[Settings]) -> Settings:
    """Return the settings that variant.json holds, checked against this release's `model`."""
    with explained("The variant's record does not fit this rcai: "):
        return model(**record)


def preset_of(record: Options) -> str:
    """Return the preset to go on with. A record holds every number, so `quick` and `paper` need not be told apart."""
    return "auto" if record.get("auto") else "fast"


def _no_soap() -> Soap:
    return Soap.NOTHING


def resolve(
    given: Options,
    horizon: int = 1,
    inherited: Options | None = None,
    model: type[Settings] | None = None,
    soap: Callable[[], Soap] = _no_soap,
) -> tuple[Settings, str]:
    """Return the complete settings, and a readable name for them. `model` is needed for a user's learner.

    The later wins: the learner's defaults, the preset, the task's defaults, another variant's `inherited`
    settings, and what was `given`. Last come the settings that the others leave no choice in.
    """
    inherited = dict(inherited or {})
    soap = soap if inherited.get("preconditioned", True) else _no_soap
    chosen = {"algo": learning.DEFAULT, "env": tasks.DEFAULT} | inherited | given
    model = model or learning.LEARNERS[chosen["algo"]].Settings
    usual_preset = preset_of(inherited) if inherited else _preferred_preset(chosen, model)
    preset = given.get("preset", usual_preset)
    usual = _of_preset(preset, chosen, model)
    if preset == "auto" and is_episodic(horizon, inherited | given):
        usual["episodic"] = True
    given = _of_learner(_without(given, ["preset"]), chosen["algo"], model)
    if "limit" in given:
        given["limit"] = [str(limit) for limit in parse_limits(given["limit"])]  # one spelling, and so one variant
        inherited = _without(inherited, ("certifying", "trying"))

    with explained():
        # The values so far decide the defaults that depend on them.
        values: Options = dict(model(**usual | inherited | given)) | {"soap": soap}
        dependent = model.dependent(preset, values, given.keys(), horizon)
        usual |= _without(dependent, given)
        if usual["auto"] and values["steps"] != inherited.get("steps", values["steps"]):
            left = _left_to_rcai(inherited | {"soap": soap}, horizon, model)
            inherited = _without(inherited, dependent.keys() & left)
        if inherited.get("episodic") and not values["episodic"]:  # its γ of 1 was no choice
            del inherited["gamma"]
        for key, (value, reason) in model.forced(values).items():
            if key in given and values[key] != value:
                raise InputError(f"{reason}. Leave {flag_of(key)} out.")
            usual[key] = given[key] = value
        complete: Options = usual | inherited | given | {"rule": model.rule_for(values)}
        settings = model(**complete)

        # A name shows how the settings differ from the usual ones.
        if "delay_actor" in inherited:  # it came with a preset
            usual["delay_actor"] = inherited["delay_actor"]
        required = {key: values[key] for key, field in model.model_fields.items() if field.is_required()}
        usual_settings = model(**required | usual)
    return settings, _derived_name(settings, usual_settings, None if preset == usual_preset else preset)


def _without(values: Mapping[str, object], keys: Container[str]) -> Options:
    return {key: value for key, value in values.items() if key not in keys}


def _left_to_rcai(inherited: Options, horizon: int, model: type[Settings]) -> set[str]:
    """Name the settings that have the defaults for their variant's length. A new length chooses only those anew."""
    defaults = [model.dependent("auto", inherited, {"steps"}, horizon)]
    for preset in (name for name, values in model.presets.items() if values.get("auto")):
        values = inherited | _of_preset(preset, inherited, model)
        of_preset = values | dict(model.dependent(preset, values, set(), horizon))
        if of_preset["steps"] == inherited["steps"]:
            defaults.append(of_preset)
    return {key for each in defaults for key, value in each.items() if value == inherited[key]}


def _preferred_preset(chosen: Options, model: type[Settings]) -> str:
    """Return the preset of a request that names none. A built-in task may prefer one, but limits need `auto`."""
    task = None if chosen.get("limit") else tasks.built_in(chosen["env"])
    return next((name for name in (task.presets if task else ()) if name in model.presets), "auto")


def _of_preset(preset: str, chosen: Options, model: type[Settings]) -> Options:
    """Return the preset's values, as they are for the `chosen` learner and task."""
    algo = chosen["algo"]
    if preset not in model.presets:
        every = {name: None for learner in learning.LEARNERS.values() for name in learner.Settings.presets}
        if preset not in every:
            raise unknown("preset", preset, every)
        raise InputError(f"{algo} has no preset '{preset}', only {' and '.join(model.presets)}, so leave --preset out.")
    values = {"algo": algo, "env": chosen["env"], "auto": False, **model.presets[preset]}
    if task := tasks.built_in(chosen["env"]):
        values["episodic"] = task.episodic
        if not values["auto"]:
            values |= task.defaults.get(model.family, {})
    if values["auto"] and chosen.get("host"):
        values |= {key: max(values[key] // GYM_DIVISOR, 1) for key in ("envs", "steps") if key in values}
    return values


def _of_learner(given: Options, algo: str, model: type[Settings]) -> Options:
    """Refuse another learner's settings, and make a list of a single value that stands for one."""
    for key in sorted(given.keys() - model.model_fields.keys()):
        owners = [name for name, learner in learning.LEARNERS.items() if key in learner.Settings.model_fields]
        if not owners:
            raise unknown("setting", key, built_in_settings())
        raise InputError(f"{key} is a setting of {', '.join(owners)}. With {algo}, leave {flag_of(key)} out.")
    lists = {key for key, field in model.model_fields.items() if get_origin(field.annotation) is tuple}
    return given | {key: [given[key]] for key in lists & given.keys() if isinstance(given[key], str | int | float)}


def _derived_name(settings: Settings, usual: Settings, unusual_preset: str | None) -> str:
    """Name a variant by its task, its learner, and whatever is not as `usual`."""
    words = [settings.env.rpartition(":")[2], settings.algo.rpartition(":")[2]]
    words += [describe(key, getattr(settings, key)) for key in settings.named]
    if unusual_preset:
        words.append(f"{unusual_preset}-preset")
    for key, value in settings:
        if value != getattr(usual, key) and key not in (*_UNNAMED, *settings.named):
            words.append(describe(key, value))
    if settings.started_from:
        words.append("continued")
    return "-".join(words)


def describe(key: str, value: object) -> str:
    """Return a setting as a word of a variant's name."""
    if key == "limit" and isinstance(value, tuple):  # chance(cost > 500) <= 0.01 as chance_cost_500_0.01
        return "-".join("_".join(re.findall(r"[\w.+-]+", limit)) for limit in value)
    if isinstance(value, Mapping):
        return "-".join(f"{name}{_plain(each)}" for name, each in value.items())
    if isinstance(value, tuple):
        return ("" if key == "hidden" else key) + "x".join(map(str, value))
    if isinstance(value, bool):
        return key if value else f"no-{key}"
    return value if isinstance(value, str) else f"{key}{value:.10g}"


def _plain(value: object) -> str:
    if isinstance(value, tuple | list):
        is_range = isinstance(value, tuple) and len(value) == 2
        return ("to" if is_range else "_").join(map(_plain, value))
    if isinstance(value, str) and os.path.isabs(value):
        return Path(value).name  # a name goes into figures and exports, and must not give away the user's folders
    return f"{value:g}" if isinstance(value, float) else str(value)
