"""`--tensorboard`: write each row of the log as it comes, a run for each agent, into its variant's folder.

A file is open only while a row is added. tensorboardX's own writer holds three files and a thread for each run,
so a few hundred agents would pass the usual limit of 1,024 open files.
"""

import importlib.util
import math
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from rcai.errors import InputError
from rcai.store import files
from rcai.store.batches import Arrays
from rcai.training.loop import Member, OnRow


def check_installed() -> None:
    """Refuse `--tensorboard` if its extra is missing."""
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError("--tensorboard needs tensorboardX. Install rcai with its extra `tensorboard`.")


def writer(members: Sequence[Member]) -> OnRow:
    """Start a run for each agent of these batches, and return the function that adds a row to them all."""
    paths = []
    for store, batch, _ in members:
        for eta, seed in batch.agents:
            run = store.folder.home(batch.variant) / "tensorboard" / f"eta{eta:.12g}-seed{seed}"
            path = run / f"events.out.tfevents.{time.time():.6f}"
            _add_event(path, file_version="brain.Event:2")
            # Rows after the checkpoint will come again, so readers are told to drop them.
            _add_event(path, step=batch.steps + 1, session_log={"status": "START"})
            paths.append(path)

    def write(step: int, row: Arrays) -> None:
        for i, path in enumerate(paths):
            known = {name: float(values[i]) for name, values in row.items() if math.isfinite(values[i])}
            scalars = [{"tag": name, "simple_value": value} for name, value in known.items()]
            _add_event(path, step=step, summary={"value": scalars})

    return write


def _add_event(path: Path, **fields: object) -> None:
    """Append a TFRecord: the event's length and then its bytes, each followed by a checksum."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(event)), event
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))
