"""Keep traced programs between commands, so that the next one need not trace them.

JAX's cache finds a compiled program by its traced text, and tracing takes most of a warm start. Here that text is
found by all that it follows from. Only the `rcai` program does so: a Python session can change rcai's code in memory.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import jax
from jax import export
from jaxtyping import Array, PyTree

import rcai
from rcai import process
from rcai.envs.simulator import Physics, Simulator
from rcai.errors import RunError
from rcai.store import files

Function = Callable[..., PyTree]
Keep = Callable[[str, PyTree, Function], Function]
"""keep(name, result, function) does what `function` does. That returns a pytree with the structure of `result`."""

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(rcai.__file__).parent.rglob("*.py")))
"""It is read on import, as the code itself is, since the files may be edited afterwards."""
_DIGEST = hashlib.sha256().digest_size


def unkept(name: str, result: PyTree, function: Function) -> Function:
    return function


def keeper(simulator: Simulator, physics: Physics, about: object) -> Keep:
    """For functions that depend only on rcai's code, on `simulator`, and on what repr(`about`) shows."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    is_on = process.is_rcais and jax.config.values["jax_enable_compilation_cache"] and folder and "://" not in folder
    task = _task_text(simulator, physics) if is_on and not simulator.task.on_host else None
    if task is None:
        return unkept
    surroundings = jax.default_backend(), sorted(jax.config.values.items()), list(map(version, _LIBRARIES))
    common = _SOURCE + repr((about, task, surroundings)).encode()

    def keep(name: str, result: PyTree, function: Function) -> Function:
        def kept(*arguments: PyTree) -> PyTree:
            leaves, structure = jax.tree.flatten(arguments)
            shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in leaves]
            own = repr((name, jax.tree.leaves_with_path(jax.tree.unflatten(structure, map(str, shapes)))))
            path = Path(folder, f"rcai-{hashlib.sha256(common + own.encode()).hexdigest()}-cache")
            if (program := _read(path)) is None:
                flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves))))
                program = _written(path, flat, shapes)
            if program is None:
                return function(*arguments)
            return jax.tree.unflatten(jax.tree.structure(result), export.deserialize(program).call(*leaves))

        return kept

    return keep


def _read(path: Path) -> bytearray | None:
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[_DIGEST:]).digest() == content[:_DIGEST]:
            return bytearray(content[_DIGEST:])
    return None


def _written(path: Path, function: jax.stages.Wrapped, shapes: list[jax.ShapeDtypeStruct]) -> bytearray | None:
    """None if JAX cannot export it, as when it calls a library whose form may change."""
    try:
        program = export.export(function)(*shapes).serialize()
    except (ValueError, NotImplementedError, KeyError):
        return None
    with suppress(RunError):  # the folder is full, or is not the user's
        files.write_bytes(path, hashlib.sha256(program).digest() + program)
    return program


def _task_text(simulator: Simulator, physics: Physics) -> str | None:
    """The task as it traces now, with any data that it holds. None if it calls Python, as a print does."""

    def all_of_it(key: Array, physics: Physics) -> PyTree:
        episode = simulator.reset(key, physics)
        stepped = simulator.step(key, episode, simulator.task.actions.idle(), physics)
        return episode, stepped, replace(simulator, training=not simulator.training).reset(key, physics)

    text = jax.jit(all_of_it).lower(jax.eval_shape(jax.random.key, 0), physics).as_text()
    task = simulator.task
    return None if "callback" in text else repr((text, task.actions, task.horizon, simulator.categories))
