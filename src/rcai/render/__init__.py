"""Figures and documents, made in memory from tables."""
