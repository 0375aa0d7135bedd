"""What rcai finds wrong with a task by reading and trying it, as notices."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from rcai.limits import parse_limits
from rcai.notices import Notice
from rcai.simulation.protocol import Reading
from rcai.simulation.simulator import PERTURBATIONS, Simulator, TracedParameters, actions_at, prepare
from rcai.simulation.survey import survey, survey_without_limit
from rcai.simulation.task import HORIZON, MASK_IN_INFO, Task
from rcai.simulation.tracing import end_reads_limit, frozen_chance, inputs_read, program_text


def task_notes(task: Task, settings: Mapping[str, Any]) -> list[Notice]:
    """What is wrong with the task of a variant that has these `settings`. All of it is kept with the variant.

    `task` may be at its own parameters, or at those of `settings`.
    """
    chosen = task.named(settings.get("env_params") or {})
    drawn = {name: bounds[-1] for name, bounds in (settings.get("randomize") or {}).items()}
    limited = {limit.signal for limit in parse_limits(settings.get("limit") or ())}
    notices = [*task.remarks, *_at_parameters(task, chosen | task.named(drawn), limited)]
    if settings.get("env_hash") is not None or task.is_gym:  # rcai and gymnax know how their own tasks behave
        task = task.with_parameters(chosen)
        if settings.get("algo") != "controller":  # how an episode ends matters only to a learner
            notices += _endings(task, bool(settings.get("episodic")))
        notices += [*(() if task.is_gym else frozen_chance(task)), *_stray_observations(task)]
        if not task.info.names_scenario and task.data_read():
            notices.append(unnamed_scenarios(task.name))
    return list(dict.fromkeys(notices))


def unnamed_scenarios(task: str) -> Notice:
    """The notice for a task that reads a data file, and does not say which piece of it an episode replays."""
    return Notice(
        "unnamed-scenarios",
        f"{task} reads a data file, and names no scenarios. If it replays that data, rcai takes each replay for a new "
        "sample. An interval or a bound then holds for this file alone, and is too narrow for other data.",
        'Have it return info["scenario"], which names the piece of data that an episode replays, such as its date.',
    )


def setting_notes(task: Task, setting: Mapping[str, Any]) -> list[Notice]:
    """What is wrong with an evaluation at `setting`. It concerns that evaluation alone, and is not kept."""
    named = task.named(setting, also=PERTURBATIONS)
    values = {name: value for name, value in named.items() if name not in PERTURBATIONS}
    notices = _at_parameters(task, values)
    may_be_longer = task.horizon_is_measured and values and HORIZON not in values and not task.is_gym
    if may_be_longer and survey_without_limit(task, values).steps.max() > task.horizon:
        fact = (
            f"{task.name} runs longer at other values of {', '.join(values)}, "
            f"and is cut off after {task.horizon} steps."
        )
        notices.append(Notice("cut-off", fact, f"Set {HORIZON} as well."))
    return notices


def _at_parameters(task: Task, values: Mapping[str, float], limited: Collection[str] = ()) -> list[Notice]:
    """Notices on the task at these parameters. `limited` names the signals that a limit holds, and so counts."""
    reading, notices = task.notes(values)
    if not task.is_gym:
        notices += _unread_parameters(task, values)
    if not (task.env.states_length or HORIZON in values or HORIZON in dict(task.overrides)):
        fact = f"{task.name} has episodes of one step, which is gymnax's default."
        notices.append(Notice("one-step-episodes", fact, "For longer ones give --horizon."))
    return [*_ignored_returns(task, reading, limited), *notices]


def _ignored_returns(task: Task, reading: Reading, limited: Collection[str]) -> Iterator[Notice]:
    """What the task returns that rcai does not count, does not obey, or may mistake."""
    name = task.name
    order = f"rcai reads a step of {name} as (obs, state, {', '.join(reading.order)})"
    if costs := [cost for cost in reading.costs if cost not in limited]:
        found = " and ".join(map(_as_written, costs))
        source = f'{order}, and that cost as info["cost"]' if "cost" in reading.order else f"{name} returns {found}"
        yield Notice(
            "uncounted-cost",
            f"{source}, which is not counted: agents ignore it, and every table rests on the reward alone.",
            "Subtract it from the reward, or hold it to a --limit, or store it with --signal.",
        )
    if reading.masks and not task.info.has_mask:
        yield Notice(
            "unenforced-mask",
            f"{name} has an action mask, {_as_written(reading.masks[0])}, which is not enforced: "
            "agents may take any action.",
            'rcai obeys obs["action_mask"], info["action_mask"] or action_masks(), with a flag for each '
            "discrete action.",
        )
    if task.mask_source == MASK_IN_INFO:
        yield Notice(
            "no-first-mask",
            f'{name} gives its mask as info["action_mask"], but its reset has no info, '
            "so an episode's first action may be any.",
            "Put the mask in the observation, or in a method action_masks.",
        )
    if reading.numeric_flags:
        yield Notice(
            "numeric-end-flag",
            f"{order}. There {' and '.join(reading.numeric_flags)} should be boolean: "
            "any number but 0 ends the episode.",
            'Return each end flag as a boolean, and a second cost as info["cost"].',
        )
    if reading.info_is_a_number:
        yield Notice(
            "numeric-info",
            f"{order}, but info is a number, which is not counted.",
            "If it is a cost, subtract it from the reward.",
        )


def _as_written(name: str) -> str:
    """A signal as the task's code writes it: info["cost"] for info.cost."""
    first, *keys = name.split(".")
    return name if first == "state" else first + "".join(f'["{key}"]' for key in keys)


def _unread_parameters(task: Task, values: Mapping[str, float]) -> Iterator[Notice]:
    defaults = dataclasses.replace(task, overrides=()).parameters
    for name, value in values.items():
        if name == HORIZON or value == defaults[name] or _matters(task, name, defaults[name], value, with_info=False):
            continue
        if _matters(task, name, defaults[name], value, with_info=True):
            fact = f"In {task.name}, {name} changes only a step's info, which is not counted in the cost."
            yield Notice("unread-parameter", fact)
        elif any(mask.endswith("()") for mask in task.reading.masks):
            fact = f"The steps of {task.name} do not depend on {name}, though its action mask may."
            yield Notice("unread-parameter", fact)
        else:
            fact = f"{task.name} never reads {name}, so changing it has no effect."
            yield Notice("unread-parameter", fact, "Change a parameter that its steps use.")


def _matters(task: Task, name: str, default: float, value: float, with_info: bool) -> bool:
    """Whether the task's program differs between two values of a parameter."""
    if actions_at(task, {name: default}) != actions_at(task, {name: value}):
        return True
    if task.is_traced(name):
        return name in inputs_read(task, tuple(sorted({*task.traced_parameters, name})), with_info)
    return len({program_text(task.with_parameters({name: each}), with_info) for each in (default, value)}) > 1


def _endings(task: Task, episodic: bool) -> Iterator[Notice]:
    """Where a learner may mistake a time limit for a real end of the episode."""
    if task.horizon == 1:
        return
    seen = survey(*prepare(task, {}))
    at_limit = seen.steps == task.horizon
    if not (episodic or task.truncate_at_limit):
        terminates = seen.terminated[at_limit].all() if at_limit.any() else end_reads_limit(task)
        if terminates:
            yield Notice(
                "terminates-at-limit",
                f"{task.name} returns `terminated` at its time limit, so rcai takes that as a real end.",
                "If it is one, --episodic lets agents see the time. If the task would go on, give --truncate-at-limit.",
            )
    if task.truncate_at_limit and seen.steps.min() == seen.steps.max() < task.horizon:
        yield Notice(
            "ends-before-limit",
            f"{task.name} ends itself after {seen.steps[0]} steps, before its limit of {task.horizon}, "
            "so that end stays terminal.",
            f"If it is a time limit, give --horizon {seen.steps[0]}.",
        )
    if np.any(seen.other_clock & ~seen.terminated) and task.env.replaces_time_limit:
        yield Notice(
            "other-clock",
            f"In {task.name}, state.time is not the number of steps taken. "
            f"rcai counts the steps itself, and stops after {task.horizon}.",
            "For another length give --horizon.",
        )


def _stray_observations(task: Task) -> Iterator[Notice]:
    if not task.info.encoding.categories:
        return
    seen = survey(*prepare(task, {})).stray_obs
    for value in seen[np.isfinite(seen)][:1]:
        yield Notice(
            "stray-observation",
            f"{task.name} gave the value {value:g} for a Discrete or MultiDiscrete part of its observation, outside "
            "what its observation_space declares. Agents see the nearest declared value in its place.",
            "Mend the space.",
        )


def first_non_finite(simulator: Simulator, traced: TracedParameters) -> str | None:
    """A sentence on where the task itself gives NaN or infinity in random episodes; None if it never does."""
    seen = survey(simulator, traced)
    bad = np.flatnonzero(seen.bad_cost | seen.bad_obs)
    if not bad.size:
        return None
    first = bad[np.argmin(seen.steps[bad])]
    if simulator.task.is_gym:  # There every fault makes the cost NaN.
        what = "a reward or an observation that is NaN or infinite, or an action mask that allows nothing"
    elif seen.stuck[first]:
        what = "an action mask that allows nothing"
    elif seen.bad_flag[first]:
        what = "an end flag that is neither 0 nor 1"
    elif seen.blew_up[first]:
        what = "a state that is NaN or infinite"
    else:
        what = f"{'a reward' if seen.bad_cost[first] else 'an observation'} that is NaN or infinite"
    when = f"at step {seen.steps[first]}" if seen.steps[first] else "at the reset"
    return (
        f"{simulator.task.name} itself gives {what}, {when} of an episode with random actions. "
        "Mend the task, or change its parameters: no setting of the learner can."
    )
