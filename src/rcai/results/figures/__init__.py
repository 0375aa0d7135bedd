"""Figures, drawn from the tables of a results folder."""
