"""The devices: their names and memory, and how a function for one agent is spread over them."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")


def describe(devices: list[jax.Device]) -> str:
    return f"{len(devices)} × {devices[0].device_kind}"


def is_cpu(devices: list[jax.Device]) -> bool:
    return bool(devices[0].platform == "cpu")


def memory(devices: list[jax.Device]) -> int:
    """The bytes that one agent may take at most: the host's free memory, or one accelerator's."""
    limit = (devices[0].memory_stats() or {}).get("bytes_limit")
    return int(limit or psutil.virtual_memory().available)


def agent_mesh(devices: Sequence[jax.Device]) -> tuple[NamedSharding, NamedSharding]:
    """The shardings of an array with a row per agent, and of one that all agents share."""
    mesh = Mesh(np.array(devices), ("agents",))
    return NamedSharding(mesh, PartitionSpec("agents")), NamedSharding(mesh, PartitionSpec())


def compile_for_agents(
    function: Callable[..., Any],
    devices: Sequence[jax.Device],
    width: int,
    own: tuple[Any, ...],
    shared: tuple[Any, ...],
) -> Callable[..., Any]:
    """Compile function(*own, *shared), written for one agent, for `width` agents on each device.

    `own` gives the shapes of one agent's arguments. Agents never exchange anything.
    """
    each, every = agent_mesh(devices)
    batched = jax.vmap(function, (0,) * len(own) + (None,) * len(shared))
    specs = (each.spec,) * len(own) + (every.spec,) * len(shared)
    sharded = jax.shard_map(batched, mesh=each.mesh, in_specs=specs, out_specs=each.spec, check_vma=False)
    wave = jax.tree.map(lambda x: jax.ShapeDtypeStruct((len(devices) * width, *x.shape), x.dtype, sharding=each), own)
    return jax.jit(sharded, out_shardings=each).lower(*wave, *shared).compile()


def interruptibly(work: Callable[[], T]) -> T:
    """Run `work` in a thread. Python handles a signal only when its main thread is not inside XLA."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result()
