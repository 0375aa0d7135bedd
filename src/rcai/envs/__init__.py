"""Tasks, and the one place that steps an environment and turns reward into cost."""
