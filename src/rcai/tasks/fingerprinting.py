"""Take the fingerprint of a user's task, or of a controller on a task, and check the code against it later.

An equal lowered program settles the question, and needs no compilation. A few short episodes are compared where the
programs differ, as they may under another release of JAX, and for code that runs in Python.
"""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcai import devices
from rcai.errors import InputError
from rcai.simulation.observations import Encoding, flatten_observation
from rcai.simulation.simulator import TracedParameters, prepare
from rcai.simulation.task import HORIZON, Task
from rcai.simulation.tracing import first_steps
from rcai.store.sources import Fingerprint
from rcai.tasks.gym.task import GymTask
from rcai.usercode.origins import blame

Program = tuple[str, str, tuple[float, ...]]
"""The last three fields of a `Fingerprint`. Two equal programs act alike on every key and in every state."""
Control = Callable[..., Any]
"""A controller, as a function (obs, key, time, spent) → action. On a Gym task it takes no arguments, and returns the
controller's actions in a few brief episodes."""

_EPISODES = 8
_STEPS = 12
"""So few steps leave chaos no time to blow a rounding error up."""
_TRIAL_HORIZON = 60
"""The horizon of a task that states no length, and has not been given one yet."""
_LONGEST_TRIAL = 400


def program_of(function: Callable[..., Any], *arguments: Any) -> Program | None:
    """The lowered program of a JAX function. It is None if the function calls back to Python, which hides its work."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
    if "_callback" in text:
        return None
    structure = re.sub(r"dense<[^>]*>", "", text)
    scalars = tuple(float(number) for number in re.findall(r"dense<(-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)>", text))
    return _digest(text), _digest(structure), scalars


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def fixed_part(task: Task, values: Mapping[str, Any]) -> dict[str, float]:
    """Those of the parameters that Python code can branch on. All values of the others share one program.

    A faulty parameter is passed over, so that whoever sets it refuses it.
    """
    fixed: dict[str, float] = {}
    for given, value in values.items():
        with suppress(InputError):
            task.with_parameters({given: value})
            fixed |= {name: number for name, number in task.named({given: value}).items() if not task.is_traced(name)}
    return fixed


def _with_some_horizon(task: Task) -> Task:
    """At the length that a Gym task states, its trial episodes serve the rest of the command too."""
    if HORIZON in task.parameters:
        return task
    return task.with_parameters({HORIZON: min(task.env.own_length or _TRIAL_HORIZON, _LONGEST_TRIAL)})


def behaviour(task: Task, control: Control | None = None) -> object:
    """A value that is equal, within one process, for two tasks or controllers that act alike.

    It is None for a Gym task whose episodes do not follow from their seeds, since nothing can be compared then.
    """
    if program := _program(task, control):
        return program
    episodes = _episodes(_with_some_horizon(task), control)
    return repr((_bare(task).parameters, task.actions, episodes)) if episodes else None


def take_fingerprint(task: Task, env_args: Mapping[str, Any], control: Control | None = None) -> Fingerprint:
    """Record how the task behaves at its parameters, or how a controller behaves on it."""
    parameters = dict(task.overrides) | {HORIZON: task.horizon}
    task = _bare(task).with_parameters(parameters)
    return Fingerprint(dict(env_args), parameters, _episodes(task, control), *_program(task, control) or ())


def check_fingerprint(name: str, kept: Fingerprint, task: Task, control: Control | None = None) -> None:
    """Refuse code that no longer behaves as recorded. `task` must be built with the fingerprint's `env_args`."""
    task = _bare(task).with_parameters(kept.parameters)
    if (program := _program(task, control)) and program[0] == kept.program:
        return
    if how := kept.difference(take_fingerprint(task, kept.env_args, control)):
        raise InputError(
            f"{name} no longer behaves as it did when its variant was made: {how}. Its kept files are the same, so it "
            "depends on something else, such as an installed package, an environment variable, or a file that it "
            "only looks for or opens in compiled code. Put that back, or train again."
        )


def _bare(task: Task) -> Task:
    """The task without what rcai's settings add to the user's code."""
    return dataclasses.replace(
        task, overrides=(), truncate_at_limit=False, encoding=Encoding(), masked=False, horizon_is_measured=False
    )


def _changed(task: Task) -> dict[str, float]:
    defaults = _bare(task).parameters
    return {name: value for name, value in task.overrides if value != defaults.get(name)}


def _program(task: Task, control: Control | None) -> Program | None:
    if task.is_gym:
        return None
    return _lowered(_bare(task).with_parameters(fixed_part(task, _changed(task))), control)


@cache
def _lowered(task: Task, control: Control | None) -> Program | None:
    task.shapes()  # this refuses a faulty task in plain words
    actions = task.actions
    # The defaults and the bounds are no inputs of a step, so they are made constants of the program.
    defaults = [*task.parameters.values(), *getattr(actions, "low", ()), *getattr(actions, "high", ()), actions.size]

    def run(key: jax.Array, traced: TracedParameters, action: jax.Array, time: jax.Array, spent: jax.Array) -> Any:
        if control is None:
            return first_steps(task, key, traced, action), [np.float32(each) for each in defaults]
        obs, _ = task.reset(key, traced)
        return control(jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), obs), key, time, spent)

    key = jax.eval_shape(jax.random.key, 0)
    action = jax.eval_shape(actions.idle)
    with blame(task.name, "tracing it"), task.arithmetic() if task.float64 else nullcontext():
        return program_of(run, key, task.traced_parameters, action, np.int32(0), np.float32(0))


@cache
def _episodes(task: Task, control: Control | None) -> list[list[float]]:
    """For each of a few episodes with random actions: its mean cost, its mean observation, and any control's action."""
    if isinstance(task, GymTask):
        return _gym_episodes(task, control)
    simulator, task_params = prepare(_bare(task), _changed(task))
    steps = min(task.horizon, _STEPS)
    # NumPy draws these, since JAX's generator would double the time to compile.
    random = np.random.RandomState(0)
    seeds = random.randint(2**31, size=(_EPISODES, steps), dtype=np.int32)
    actions = random.uniform(-1, 1, (_EPISODES, steps, task.actions.size)).astype(np.float32)

    def step(carry: Any, drawn: Any) -> Any:
        episode, is_over = carry
        key = jax.random.key(drawn[0], impl="threefry2x32")
        chosen = control(episode.obs, key, episode.time, jnp.float32(0)) if control else 0.0
        episode, outcome = simulator.step(key, episode, task.actions.decode(drawn[1]), task_params)
        numbers = jnp.stack([outcome.cost, _one_number(episode.obs), _one_number(jnp.asarray(chosen, jnp.float32))])
        return (episode, is_over | outcome.done), jnp.where(is_over, 0.0, numbers)

    def play(seeds: jax.Array, actions: jax.Array) -> jax.Array:
        start = simulator.reset(jax.random.key(~seeds[0], impl="threefry2x32"), task_params)
        return jax.lax.scan(step, (start, jnp.array(False)), (seeds, actions))[1].mean(axis=0)

    options = devices.compiler_options(jax.local_devices()[0], brief=True)
    with blame(task.name, "running an episode"):
        return list(np.asarray(jax.jit(jax.vmap(play), compiler_options=options)(seeds, actions), float).tolist())


def _gym_episodes(task: GymTask, control: Control | None) -> list[list[float]]:
    found = task.findings
    rows = [
        [float(np.mean([now.cost for now in each])), float(np.mean([np.abs(now.flat) + now.flat / 2 for now in each]))]
        for each in found.first_steps
    ]
    if control is not None:
        actions = [float(np.mean(np.abs(each) + each / 2)) for each in control()]
        rows = [[*row, action] for row, action in zip(rows, actions, strict=False)]
    return rows if found.repeats else []


def _one_number(values: Any) -> jax.Array:
    """A weighted mean of magnitudes, and half as much of signs, so that no two terms cancel."""
    flat = flatten_observation(values)
    return jnp.mean(np.linspace(1, 2, flat.size, dtype=np.float32) * (jnp.abs(flat) + flat / 2))
