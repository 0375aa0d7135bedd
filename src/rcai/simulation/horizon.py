"""Alias."""

from rcai.simulation.survey import with_horizon  # noqa: F401
