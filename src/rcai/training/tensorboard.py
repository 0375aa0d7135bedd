"""`--tensorboard`: write each row of the log as it comes, a run for each agent, into its variant's folder."""

import importlib.util
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from rcai.errors import InputError
from rcai.store import files
from rcai.store.batches import Arrays
from rcai.training.loop import Member, OnRow


def check_installed() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError("--tensorboard needs tensorboardX. Install rcai with its extra `tensorboard`.")


@contextmanager
def writing(members: Sequence[Member]) -> Iterator[OnRow]:
    with ExitStack() as stack:
        writers: list[Any] = []
        for store, batch, _ in members:
            from tensorboardX import SummaryWriter

            for eta, seed in batch.agents:
                run = store.folder.home(batch.variant) / "tensorboard" / f"eta{eta:.12g}-seed{seed}"
                with files.writing(run):  # rows after the checkpoint will come again, so readers are told to drop them
                    writers.append(
                        stack.enter_context(SummaryWriter(str(run), purge_step=batch.steps + 1, flush_secs=2))
                    )

        def write(step: int, row: Arrays) -> None:
            for i, writer in enumerate(writers):
                for name, values in row.items():
                    if math.isfinite(values[i]):
                        writer.add_scalar(name, values[i], step)

        yield write
