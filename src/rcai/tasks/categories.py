"""Alias."""

from rcai.tasks.spaces import declared_categories  # noqa: F401
