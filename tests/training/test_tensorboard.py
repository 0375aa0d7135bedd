"""Event files, as TensorBoard's own reader finds them."""

from types import SimpleNamespace

import numpy as np
import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rcai.store.batches import Batch
from rcai.store.folder import Folder
from rcai.training import tensorboard


def members(path, agents, steps=0):
    batch = Batch("many", tuple((0.0, seed) for seed in range(agents)), 1, 10, "cpu", steps=steps)
    return [(SimpleNamespace(folder=Folder(path)), batch, None)]


def costs(path, seed):
    events = EventAccumulator(str(path / "variants" / "many" / "tensorboard" / f"eta0-seed{seed}")).Reload()
    return [(event.step, event.value) for event in events.Scalars("cost")]


def test_hundreds_of_agents_hold_no_file_open(tmp_path):
    before = psutil.Process().num_fds()
    write = tensorboard.writer(members(tmp_path, 400))
    write(10, {"cost": np.arange(400.0)})
    assert psutil.Process().num_fds() <= before
    assert costs(tmp_path, 399) == [(10, 399)]


def test_rows_after_the_checkpoint_are_replaced_on_resuming(tmp_path):
    write = tensorboard.writer(members(tmp_path, 1))
    for step, cost in ((10, 1), (20, 2), (30, 3)):
        write(step, {"cost": np.array([cost])})
    write = tensorboard.writer(members(tmp_path, 1, steps=10))
    write(20, {"cost": np.array([7])})
    write(30, {"cost": np.array([np.nan])})
    assert costs(tmp_path, 0) == [(10, 1), (20, 7)]
