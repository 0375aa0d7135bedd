"""Up to release 0.2.0, a variant's record lacked the parameters that lie inside a record of the task's params."""

import dataclasses

from rcai.envs.task import Task
from rcai.store.folder import Folder, Variant


def with_all_parameters(variant: Variant, task: Task) -> Variant:
    """Without them its rows would match those of no newer variant. `task` is at the variant's own parameters."""
    return dataclasses.replace(variant, parameters=task.parameters | variant.parameters)


def record_all_parameters(folder: Folder, variant: Variant) -> None:
    """Store what `with_all_parameters` added to `variant`. That changes no identity."""
    if (stored := folder.get(variant.name)) is None or stored.parameters == variant.parameters:
        return
    with folder.locked():
        if (stored := folder.get(variant.name)) is not None:
            folder.write_record(dataclasses.replace(stored, parameters=variant.parameters))
