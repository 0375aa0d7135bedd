"""Alias."""

from rcai.simulation.records import check_mask_is_obeyed  # noqa: F401


def mask_source(task):  # noqa: ANN001, ANN201
    return task.info.has_mask or None
