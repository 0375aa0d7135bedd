"""Study files and `frontier`, which only call the commands below them."""

SET_BY_FRONTIER = ("eta", "first_seed", "name", "like", "from_variant", "sweep", "limit")
"""The options of `train` that `frontier` does not take. `--help` reads this, so it is kept where JAX is not loaded."""
