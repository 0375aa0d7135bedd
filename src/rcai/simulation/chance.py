"""Alias."""

from rcai.simulation.tracing import IGNORES_SEED, ONE_EPISODE, frozen_chance, without_chance  # noqa: F401
