"""Which agents a command asks for, and how they are laid out in vmaps and batches."""

import math
from dataclasses import dataclass

import jax
from pydantic import ConfigDict, Field

from rcai import devices
from rcai.agents.trainer import Trainer
from rcai.errors import InputError
from rcai.inputs import Checked
from rcai.store.batches import Agent
from rcai.training.cluster import destination
from rcai.training.program import Inputs, Signature, agent_shapes

MAX_SEEDS = 20_000
MAX_LOG_ROWS = 10_000
LOG_ROWS = 50
_CPU_AGENTS_PER_LANE = 32
_CPU_BATCH_BYTES = 2**31
_CHECKPOINT_COPIES = 3
"""While it is written, a checkpoint takes this many times its size in the host's memory."""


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


def state_bytes(trainer: Trainer, inputs: Inputs) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(agent_shapes(Signature.of(trainer, inputs))))


def bytes_per_agent(trainer: Trainer, inputs: Inputs, on_host: bool) -> int:
    """An estimate: the state, with its checkpoint if that shares the memory, and an update's activations."""
    per_sample = (
        8 * sum(trainer.learner.settings.hidden) + 4 * trainer.learner.input_size + 200 * trainer.distribution.size
    )
    copies = 1 + (_CHECKPOINT_COPIES if on_host else 1)
    return int(copies * state_bytes(trainer, inputs) + 4 * trainer.samples * per_sample)


def lay_out(trainer: Trainer, inputs: Inputs, request: Request, lanes: list[jax.Device], count: int) -> Layout:
    """Size vmaps and batches for `count` agents, and refuse work of which not even one agent fits."""
    need, have = bytes_per_agent(trainer, inputs, devices.is_cpu(lanes)), devices.memory(lanes)
    width = min(request.width or 1, max(count, len(request.agents)), request.agents_per_batch or math.inf)
    if need * width > have and destination.get() is None:  # a job checks its own node's memory
        what, cure = ("One agent", "") if need > have else (f"A width of {width}", "--width, ")
        raise InputError(
            f"{what} needs about {need * width / 1e9:,.1f} GB, and {have / 1e9:,.1f} GB are free. "
            f"Lower {cure}--hidden, --batch-size or --buffer-size."
        )
    if devices.is_cpu(lanes):
        # An agent at a time stays in its core's cache, and its bits do not depend on its neighbours.
        fit = min(_CPU_AGENTS_PER_LANE * len(lanes), max(1, min(_CPU_BATCH_BYTES, have // 2) // need))
        at_once = min(width * len(lanes), max(width, have // need))
        size = request.agents_per_batch or max(1, fit // at_once) * at_once
    else:
        on_devices = max(1, int(0.8 * have) // need) * len(lanes)
        on_host = max(1, int(0.8 * devices.host_memory()) // (_CHECKPOINT_COPIES * state_bytes(trainer, inputs)))
        size = request.agents_per_batch or min(on_devices, on_host)
        if request.width is None:  # one wave a device, and batches of equal size
            width = math.ceil(count / math.ceil(count / size) / len(lanes))
            size = request.agents_per_batch or width * len(lanes)

    steps, episode = int(inputs.shared["iterations"]) * trainer.stride, trainer.simulator.task.horizon
    # A block that a row of the log cuts in two is computed twice.
    unit = trainer.block * trainer.stride if devices.runs_in_lockstep(lanes[0]) else episode
    log_every = request.log_every or math.ceil(steps / LOG_ROWS / unit) * unit
    if steps / max(log_every, trainer.stride) > MAX_LOG_ROWS:
        raise InputError(f"That logs over {MAX_LOG_ROWS:,} rows an agent. Raise --log-every.")
    return Layout(int(width), int(size), log_every)
