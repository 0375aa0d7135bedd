"""Which agents a command asks for, and how they are laid out in vmaps and batches."""

import math
from dataclasses import dataclass

import jax
from pydantic import ConfigDict, Field

from rcai import devices
from rcai.errors import InputError
from rcai.inputs import Checked
from rcai.learning.trainer import Trainer
from rcai.store.batches import Agent
from rcai.training.cluster import destination
from rcai.training.program import Inputs, Signature, agent_shapes, runs_in_lockstep

MAX_SEEDS = 20_000
MAX_LOG_ROWS = 10_000
LOG_ROWS = 50
_CPU_AGENTS_PER_LANE = 32
_HOST_AGENTS_PER_LANE = 4
_CPU_BATCH_BYTES = 2**31
_CHECKPOINT_COPIES = 3
"""While it is written, a checkpoint takes this many times its size in the host's memory, beside the state itself."""
_USABLE = 0.8
"""The share of free memory that an accelerator's batch may fill."""


class Request(Checked):
    """Which agents to train, and how. None of it belongs to the variant."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    eta: tuple[float, ...]
    seeds: int = Field(10, ge=1, le=MAX_SEEDS)
    first_seed: int = Field(0, ge=0, lt=2**32 - MAX_SEEDS)
    width: int | None = Field(None, ge=1)
    agents_per_batch: int | None = Field(None, ge=1)
    log_every: int | None = Field(None, ge=1)
    tensorboard: bool = False

    @property
    def agents(self) -> list[Agent]:
        """Seed by seed, so that a study stopped half-way has equally many at each η."""
        return [(eta, self.first_seed + i) for i in range(self.seeds) for eta in self.eta]


@dataclass(frozen=True)
class Layout:
    width: int
    agents_per_batch: int
    log_every: int
    widest: int | None
    """A limit on the width of interrupted batches too."""


def state_bytes(trainer: Trainer, inputs: Inputs) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(agent_shapes(Signature.of(trainer, inputs))))


def bytes_per_agent(trainer: Trainer, inputs: Inputs, on_host: bool) -> int:
    """An estimate: the state, with its checkpoint if that shares the memory, and an update's activations."""
    learner = trainer.learner
    numbers_a_sample = 8 * sum(learner.settings.hidden) + 4 * learner.input_size + 200 * learner.distribution.size
    copies = 1 + (_CHECKPOINT_COPIES if on_host else 1)
    return copies * state_bytes(trainer, inputs) + 4 * trainer.samples * numbers_a_sample


def lay_out(trainer: Trainer, inputs: Inputs, request: Request, lanes: list[jax.Device], count: int) -> Layout:
    """Size vmaps and batches for `count` agents, and refuse work of which not even one agent fits."""
    need = bytes_per_agent(trainer, inputs, devices.is_cpu(lanes))
    have = devices.memory(lanes)
    width = min(request.width or 1, max(count, len(request.agents)))
    width = min(width, request.agents_per_batch or width)
    if trainer.simulator.task.on_host:  # its agents take turns on the cores, and share no vmap
        width = 1
    if need * width > have and destination.get() is None:  # a job checks its own node's memory
        what, cure = ("One agent", "") if need > have else (f"A width of {width}", "--width, ")
        raise InputError(
            f"{what} needs about {need * width / 1e9:,.1f} GB, and {have / 1e9:,.1f} GB are free. "
            f"Lower {cure}--hidden, --batch-size or --buffer-size."
        )

    if devices.is_cpu(lanes) or trainer.simulator.task.on_host:
        # An agent at a time stays in its core's cache, and its bits do not depend on its neighbours.
        per_lane = _HOST_AGENTS_PER_LANE if trainer.simulator.task.on_host else _CPU_AGENTS_PER_LANE
        fit = min(per_lane * len(lanes), max(1, min(_CPU_BATCH_BYTES, have // 2) // need))
        at_once = min(width * len(lanes), max(width, have // need))
        size = request.agents_per_batch or max(1, fit // at_once) * at_once
    else:
        on_devices = max(1, int(_USABLE * have) // need) * len(lanes)
        # To be saved, the state first comes to the host, which is one more copy than on a CPU.
        saving = (1 + _CHECKPOINT_COPIES) * state_bytes(trainer, inputs)
        on_host = max(1, int(_USABLE * devices.host_memory()) // saving)
        size = request.agents_per_batch or min(on_devices, on_host)
        if request.width is None:  # one wave a device, and batches of equal size
            batches = math.ceil(count / size)
            width = math.ceil(count / batches / len(lanes))
            size = request.agents_per_batch or width * len(lanes)
    return Layout(width, size, _log_every(trainer, inputs, request, lanes[0]), request.width)


def _log_every(trainer: Trainer, inputs: Inputs, request: Request, device: jax.Device) -> int:
    """By default whole episodes, or whole blocks in lockstep, where a block that a row cuts is computed twice."""
    steps = int(inputs.shared["iterations"]) * trainer.stride
    unit = trainer.block * trainer.stride if runs_in_lockstep(trainer, device) else trainer.horizon
    log_every = request.log_every or math.ceil(steps / LOG_ROWS / unit) * unit
    if steps / max(log_every, trainer.stride) > MAX_LOG_ROWS:
        raise InputError(f"That logs over {MAX_LOG_ROWS:,} rows an agent. Raise --log-every.")
    return log_every
