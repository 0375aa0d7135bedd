"""Alias."""

from rcai.simulation.observations import MAX_HISTORY, History  # noqa: F401
