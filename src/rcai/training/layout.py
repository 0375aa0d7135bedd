"""How many agents share a vmap, and how many share a batch, given the devices and their memory."""

import math
from dataclasses import dataclass

import jax

from rcai import devices
from rcai.errors import InputError
from rcai.learning.trainer import Trainer
from rcai.training.program import Inputs, Signature, agent_shapes, runs_in_lockstep
from rcai.training.request import Request
from rcai.training.slurm import destination

MAX_LOG_ROWS = 10_000
LOG_ROWS = 50
_CPU_AGENTS_PER_LANE = 32
_GYM_AGENTS_PER_LANE = 4
_CPU_BATCH_BYTES = 2**31
_CHECKPOINT_COPIES = 3
"""While it is written, a checkpoint takes this many times its size in the host's memory, beside the state itself."""
_SMALL_LAYER = 256
_USABLE = 0.8
"""The share of free memory that an accelerator's batch may fill."""


@dataclass(frozen=True)
class Layout:
    """The sizes with which agents train. `Request` says what the first three mean."""

    width: int
    agents_per_batch: int
    log_every: int
    widest: int | None
    """A limit on the width of interrupted batches too."""


def state_bytes(trainer: Trainer, inputs: Inputs) -> int:
    """Return the size of one agent's state: its networks, its optimisers and its replay buffer."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(agent_shapes(Signature.of(trainer, inputs))))


def bytes_per_agent(trainer: Trainer, inputs: Inputs, is_cpu: bool) -> int:
    """Estimate an agent's memory: its state, an update's activations, and on a CPU its checkpoint."""
    learner = trainer.learner
    numbers_a_sample = 8 * sum(learner.settings.hidden) + 4 * learner.input_size + 200 * learner.distribution.size
    copies = 1 + (_CHECKPOINT_COPIES if is_cpu else 1)
    return copies * state_bytes(trainer, inputs) + 4 * trainer.samples * numbers_a_sample


def lay_out(trainer: Trainer, inputs: Inputs, request: Request, lanes: list[jax.Device], count: int) -> Layout:
    """Size vmaps and batches for `count` agents, and refuse work of which not even one agent fits."""
    need = bytes_per_agent(trainer, inputs, devices.is_cpu(lanes))
    have = devices.memory(lanes)
    width = min(request.width or 1, max(count, len(request.agents)))
    width = min(width, request.agents_per_batch or width)
    if trainer.simulator.task.is_gym:  # its agents take turns on the cores, and share no vmap
        width = 1
    if need * width > have and destination.get() is None:  # a job checks its own node's memory
        what, cure = ("One agent", "") if need > have else (f"A width of {width}", "--width, ")
        raise InputError(
            f"{what} needs about {need * width / 1e9:,.1f} GB, and {have / 1e9:,.1f} GB are free. "
            f"Lower {cure}--hidden, --batch-size or --buffer-size."
        )

    if devices.is_cpu(lanes) or trainer.simulator.task.is_gym:
        # An agent at a time stays in its core's cache, and its bits do not depend on its neighbours.
        per_lane = _GYM_AGENTS_PER_LANE if trainer.simulator.task.is_gym else _CPU_AGENTS_PER_LANE
        fit = min(per_lane * len(lanes), max(1, min(_CPU_BATCH_BYTES, have // 2) // need))
        at_once = min(width * len(lanes), max(width, have // need))
        size = request.agents_per_batch or max(1, fit // at_once) * at_once
    else:
        on_devices = max(1, int(_USABLE * have) // need) * len(lanes)
        # To be saved, the state first comes to the host, which is one more copy than on a CPU.
        saving = (1 + _CHECKPOINT_COPIES) * state_bytes(trainer, inputs)
        in_host_memory = max(1, int(_USABLE * devices.host_memory()) // saving)
        size = request.agents_per_batch or min(on_devices, in_host_memory)
        if request.width is None:  # one wave a device, and batches of equal size
            batches = math.ceil(count / size)
            width = math.ceil(count / batches / len(lanes))
            size = request.agents_per_batch or width * len(lanes)
            if max(trainer.settings.hidden) <= _SMALL_LAYER:
                width = devices.usual_width(width, on_devices // len(lanes))
    return Layout(width, size, _log_every(trainer, inputs, request, lanes[0]), request.width)


def _log_every(trainer: Trainer, inputs: Inputs, request: Request, device: jax.Device) -> int:
    """Return the steps between rows of the log.

    By default they are whole episodes. In lockstep they are whole blocks, since a block that a row cuts runs twice.
    """
    steps = int(inputs.shared["iterations"]) * trainer.stride
    unit = trainer.block * trainer.stride if runs_in_lockstep(trainer, device) else trainer.horizon
    log_every = request.log_every or math.ceil(steps / LOG_ROWS / unit) * unit
    if steps / max(log_every, trainer.stride) > MAX_LOG_ROWS:
        raise InputError(f"That logs over {MAX_LOG_ROWS:,} rows for each agent. Raise --log-every.")
    return log_every
