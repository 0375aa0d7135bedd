"""The results folder, its statistics and its figures. Nothing here imports JAX."""
