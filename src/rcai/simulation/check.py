"""Find what is wrong with a task before anything compiles, and say it in the task's own terms."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError, unknown
from rcai.simulation.observations import Encoding, entries_of, locate_categories
from rcai.simulation.protocol import SCENARIO, Step
from rcai.simulation.task import Task
from rcai.usercode.origins import blame


def check_dynamics(task: Task, also_traced: tuple[str, ...] = ()) -> Any:
    """Trace one reset and one step, without running them. Returns the observation's shapes."""
    return _checked(task, also_traced)[0]


def state_shapes(task: Task) -> Any:
    """The shapes of the task's state. Each part has a type that holds both its first and its later values."""
    return _checked(task, ())[1]


def first_step(task: Task) -> Step:
    """The shapes of what a step returns."""
    return _checked(task, ())[2]


def signals_of(task: Task) -> tuple[str, ...]:
    """The names `info.KEY` of the numbers in a step's `info`."""
    return tuple(sorted(first_step(task).signals.keys() - {SCENARIO}))


def names_scenario(task: Task) -> bool:
    """Whether the task says, in info["scenario"], which piece of data an episode replays."""
    return SCENARIO in first_step(task).signals


def check_signals(task: Task, names: Iterable[str]) -> None:
    """Refuse any of these signals that the task does not report."""
    for name in names:
        known = signals_of(task)
        if name == SCENARIO:
            raise InputError(f"{SCENARIO} names the data that an episode replays, so it has no sum.")
        if task.on_host:  # it may report a signal only rarely, so its episodes decide
            continue
        if not known:
            raise InputError(f"{task.name} has no signal {name}: its step's info holds no number.")
        if name not in known:
            raise unknown(f"signal of {task.name}", name, known)


@cache
def _checked(task: Task, also_traced: tuple[str, ...]) -> tuple[Any, Any, Step]:
    """The shapes of the observation, of the state and of a step, once they are found to agree."""
    with blame(task.name, "action_space"):
        actions = task.actions
    if task.on_host:
        returned: Step = task.first_step()  # type: ignore[attr-defined]
        return returned.obs, (), returned
    traced = task.physics | {name: task.parameters[name] for name in also_traced}
    key = jax.eval_shape(jax.random.key, 0)

    with blame(task.name, "reset_env"), task.arithmetic():
        obs, state = jax.eval_shape(task.reset, key, traced)
    if getattr(task.env, "starts_elsewhere", False):
        with blame(task.name, "reset_for_training"), task.arithmetic():
            jax.eval_shape(partial(task.reset, training=True), key, traced)
    with blame(task.name, "step_env"), task.arithmetic():
        step = jax.eval_shape(task.step, key, state, jax.eval_shape(actions.idle), traced)

    _check_alike(task.name, "observation", obs, step.obs)
    _check_alike(task.name, "state", state, step.state)
    if any(jnp.issubdtype(leaf.dtype, jnp.complexfloating) for leaf in jax.tree.leaves((obs, step.obs))):
        raise InputError(f"{task.name}: the observation is complex. Return its real and imaginary parts.")
    _check_declared(task, sum(leaf.size for leaf in jax.tree.leaves(obs)))
    with task.arithmetic():
        return obs, jax.tree.map(_wider, state, step.state), step


def _wider(first: Any, later: Any) -> Any:
    """A counter that starts as False, or a float32 that goes on in float64, must not be cut back at each step."""
    if first.dtype == later.dtype or np.can_cast(later.dtype, first.dtype):
        return first
    return jax.ShapeDtypeStruct(first.shape, jnp.result_type(first.dtype, later))


def _check_declared(task: Task, size: int) -> None:
    with blame(task.name, "observation_space"), jax.ensure_compile_time_eval():
        declared = task.env.declared_size(task.params()) if hasattr(task.env, "declared_size") else None
    if declared and declared[0] != size:
        raise InputError(
            f"{task.name}: observation_space has shape {declared[1]}, "
            f"but reset_env returns an observation of {size} numbers. Make them agree."
        )


def raw_obs_size(task: Task) -> int:
    """The length of a flat observation, before any category becomes one-hot."""
    return sum(leaf.size for leaf in jax.tree.leaves(check_dynamics(task, ())))


@cache
def encoding_of(task: Task) -> Encoding:
    """How a new policy of `task` reads its observations."""
    obs = check_dynamics(task)
    with blame(task.name, "observation_space"), jax.ensure_compile_time_eval():
        declared = task.env.categories(task.params()) if hasattr(task.env, "categories") else ()
    return Encoding(locate_categories(declared, obs) if declared else (), entries_of(obs))


def _check_alike(task_name: str, what: str, from_reset: Any, from_step: Any) -> None:
    if len({jax.tree.structure(from_reset), jax.tree.structure(from_step)}) > 1:
        raise InputError(f"{task_name}: reset_env and step_env return a different kind of {what}.")
    for (path, a), b in zip(jax.tree.leaves_with_path(from_reset), jax.tree.leaves(from_step), strict=True):
        name = what + jax.tree_util.keystr(path)
        if a.size != b.size:
            raise InputError(
                f"{task_name}: {name} has shape {a.shape} from reset_env but {b.shape} from step_env. Make them agree."
            )
        if what == "state" and jnp.issubdtype(b.dtype, jnp.floating) > jnp.issubdtype(a.dtype, jnp.floating):
            raise InputError(
                f"{task_name}: {name} is {a.dtype} from reset_env but {b.dtype} from step_env. "
                "Start it as a float, such as 0.0."
            )
