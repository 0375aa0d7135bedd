"""The results folder: its layout, its tables and its locks. It imports no JAX."""
