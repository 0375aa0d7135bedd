"""The devices that agents run on, their memory, and how a program is compiled for one.

A *lane* is a thread that feeds one accelerator or occupies one CPU core. A *wave* is the agents that share one
`vmap`, and its *width* is their number. A program is compiled for one device, and knows nothing of the others.
So agents exchange nothing, and an agent's results do not depend on how many lanes there are.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import jax
import psutil
from jax.sharding import SingleDeviceSharding
from jaxtyping import PyTree

T = TypeVar("T")
Item = TypeVar("Item")

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
_USUAL_WIDTHS = (8, 16)
"""So few small agents leave most of an accelerator idle, so the copies that fill their wave cost little."""


def lanes() -> list[jax.Device]:
    """The device of each lane. On a CPU there is one lane for each core, unless the user set JAX's device count."""
    devices = jax.local_devices()
    if not is_cpu(devices):
        return list(devices)
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "host_platform_device_count" in os.getenv("XLA_FLAGS", "")
    return [devices[0]] * (len(devices) if chosen else cores())


def core_lanes() -> list[jax.Device]:
    """A lane for each core, also beside an accelerator. A Gym task runs on those, and so do its small updates."""
    if is_cpu(usual := lanes()):
        return usual
    try:
        return jax.local_devices(backend="cpu")[:1] * cores()
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return usual[:1] * cores()


def cores() -> int:
    """The number of cores that this process may use, within the CPU quota of a container or a Slurm job."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _cgroup_numbers("", "cpu.max") + _cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def describe(devices: Sequence[jax.Device]) -> str:
    return f"{len(devices)} × {devices[0].device_kind}"


def is_cpu(devices: Sequence[jax.Device]) -> bool:
    return bool(devices[0].platform == "cpu")


def runs_in_lockstep(device: jax.Device) -> bool:
    """Whether the device gets the training loop without branches. RCAI_LOCKSTEP=1 tries that loop on a CPU."""
    return not is_cpu([device]) or os.getenv("RCAI_LOCKSTEP") == "1"


def memory(devices: Sequence[jax.Device]) -> int:
    """The bytes that one agent may take at most: the host's free memory, or JAX's share of one accelerator's.

    Another process may hold some of that share, so a caller must also mind `is_out_of_memory`.
    """
    stats = devices[0].memory_stats() or {}
    return int(stats["bytes_limit"] - stats.get("bytes_in_use", 0)) if "bytes_limit" in stats else host_memory()


def is_out_of_memory(error: Exception) -> bool:
    """Whether a device ran out of memory. After a program's first call, jaxlib reports that as a `ValueError`."""
    return isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)


def host_memory() -> int:
    """The host's free bytes, within the limits of a container or a Slurm job."""
    limits = _cgroup_numbers("", "memory.max") + _cgroup_numbers("memory", "memory.limit_in_bytes")
    used = psutil.Process().memory_info().rss
    return int(min([psutil.virtual_memory().available, *(limit - used for (limit,) in limits)]))


def _cgroup_numbers(controller: str, *names: str) -> list[list[int]]:
    """The numbers in the named files, for each cgroup that holds this process and sets them.

    Version 1 of cgroups has a tree for each controller, and version 2 has one tree, whose controller is "".
    A cgroup that sets no limit lacks the files, or has "max" or -1 in them.
    """
    found = []
    memberships = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []  # only Linux has cgroups
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError):
                words = " ".join((CGROUPS / controller / level / name).read_text() for name in names).split()
                if words and all(word.isdigit() for word in words):
                    found.append([int(word) for word in words])
    return found


def usual_width(wanted: int, most: int) -> int:
    """Round a small wave up to one of a few widths, so that a new count of agents seldom compiles again."""
    return next((width for width in _USUAL_WIDTHS if wanted <= width <= most), wanted)


def for_wave(function: Callable[..., PyTree], width: int, own: int, shared: int) -> Callable[..., PyTree]:
    """Vectorise a function of one agent over a wave of `width` agents.

    Its first `own` arguments get the agents on their first axis. The `shared` arguments after them are common to all.
    """
    if width > 1:
        return jax.vmap(function, (0,) * own + (None,) * shared)

    def alone(*arguments: PyTree) -> PyTree:  # without a vmap it compiles in half the time, and keeps its branches
        result = function(*jax.tree.map(lambda x: x[0], arguments[:own]), *arguments[own:])
        return jax.tree.map(lambda x: x[None], result)

    return alone


def lower_for_wave(
    function: Callable[..., PyTree],
    device: jax.Device,
    width: int,
    own: tuple[PyTree, ...],
    shared: tuple[PyTree, ...],
    donate: bool = False,
) -> jax.stages.Lowered:
    """Trace a function of one agent for a wave. `own` gives the shapes of one agent's arguments.

    With `donate`, the result is written over the first of them.
    """
    place = SingleDeviceSharding(device)
    wave = jax.tree.map(lambda x: jax.ShapeDtypeStruct((width, *x.shape), x.dtype, sharding=place), own)
    program = for_wave(function, width, len(own), len(shared))
    return jax.jit(program, out_shardings=place, donate_argnums=(0,) * donate).lower(*wave, *shared)


def compile_for_wave(
    function: Callable[..., PyTree],
    device: jax.Device,
    width: int,
    own: tuple[PyTree, ...],
    shared: tuple[PyTree, ...],
) -> jax.stages.Compiled:
    return lower_for_wave(function, device, width, own, shared).compile(compiler_options(device))


def compiler_options(device: jax.Device, brief: bool = False) -> dict[str, Any]:
    """XLA's options for the device. On a CPU they make compiling three times as fast, and running no slower.

    A `brief` program runs for so short a time that optimising it does not pay. XLA_FLAGS overrides any option.
    """
    options: dict[str, Any] = {}
    if device.platform == "gpu":  # merging the actor's two passes into one product keeps their activations in float32
        options = {"xla_gpu_dot_merger_threshold_mb": 0}
    elif device.platform == "cpu":
        options = {
            "xla_backend_optimization_level": 0 if brief else 1,
            "xla_llvm_disable_expensive_passes": True,
            "xla_cpu_parallel_codegen_split_count": 4,
        }
        if jax.__version_info__ < (0, 11):  # later versions have no other emitters
            options["xla_cpu_use_fusion_emitters"] = False
            options["xla_disable_hlo_passes"] = "reshape-mover"  # it would undo `arithmetic.relu`
    return {name: value for name, value in options.items() if name not in os.getenv("XLA_FLAGS", "")}


def in_lanes(work: Callable[[Item], T], items: Iterable[Item], count: int) -> list[T]:
    """`in_threads` of work on a device. Each thread waits for one result before it starts on the next."""
    return in_threads(lambda item: jax.block_until_ready(work(item)), items, count)


def in_threads(work: Callable[[Item], T], items: Iterable[Item], count: int) -> list[T]:
    """Apply `work` to each item, `count` at a time. An interrupt returns at once, and drops what has not begun."""
    pool = ThreadPoolExecutor(count)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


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
