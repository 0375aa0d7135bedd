"""Tasks, and the one place that steps an environment and turns reward into cost."""

from rcai.backend import configure

configure()  # importing gymnax starts JAX, after which the number of devices is fixed
