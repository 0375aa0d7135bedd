"""Whose process this is."""

is_rcais = False
"""True in the `rcai` program, and false in a user's Python."""
