"""Figures, made in memory."""
