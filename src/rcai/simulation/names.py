"""Alias."""

from rcai.simulation.records import names_of  # noqa: F401
