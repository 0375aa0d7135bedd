"""Find what is wrong with a task before anything compiles, and say it in the task's own terms."""

from functools import cache, partial
from typing import Any

from rcai.deferred import jax, jnp
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.usercode.origins import blame


@cache
def check_dynamics(task: Task, also_traced: tuple[str, ...] = ()) -> Any:
    """Trace one reset and one step, without running them. Returns the observation's shapes."""
    with blame(task.name, "action_space"):
        actions = task.actions
    traced = task.physics | {name: task.parameters[name] for name in also_traced}
    key = jax.eval_shape(jax.random.key, 0)

    with blame(task.name, "reset_env"):
        obs, state = jax.eval_shape(task.reset, key, traced)
    if getattr(task.env, "starts_elsewhere", False):
        with blame(task.name, "reset_for_training"):
            jax.eval_shape(partial(task.reset, training=True), key, traced)

    def step(key: jax.Array, state: Any, traced: Any) -> Any:
        return task.step(key, state, actions.idle(), traced)

    with blame(task.name, "step_env"):
        result = jax.eval_shape(step, key, state, traced)
    for what, before, after in (("observation", obs, result[0]), ("state", state, result[1])):
        _check_alike(task.name, what, before, after)
    for what, value in (("reward", result[2]), ("terminated", result[3])):
        if getattr(value, "size", None) != 1:
            raise InputError(f"{task.name}: step_env must return one number as {what}, not {value}.")
    _check_declared(task, sum(leaf.size for leaf in jax.tree.leaves(obs)))
    return obs


def _check_declared(task: Task, size: int) -> None:
    with blame(task.name, "observation_space"), jax.ensure_compile_time_eval():
        declared = task.env.declared_size(task.params()) if hasattr(task.env, "declared_size") else None
    if declared and declared[0] != size:
        raise InputError(
            f"{task.name}: observation_space has shape {declared[1]}, "
            f"but reset_env returns an observation of {size} numbers. Make them agree."
        )


def raw_obs_size(task: Task) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(check_dynamics(task, ())))


@cache
def categories_of(task: Task) -> int:
    """How many values a discrete observation can take; 0 for any other kind."""
    if not hasattr(task.env, "categories") or raw_obs_size(task) != 1:
        return 0
    with blame(task.name, "observation_space"), jax.ensure_compile_time_eval():
        return int(task.env.categories(task.params()))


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
