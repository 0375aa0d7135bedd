"""A task whose every step costs RATE, to be written into files."""

import jax

from rcai.simulation.simulator import prepare
from rcai.tasks import loading

TOLL = """
import glob, os, jax
from pathlib import Path
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
HERE = Path(__file__).parent
{top}

@struct.dataclass
class Params:
    level: int = 0
    scale: float = 1.0
    max_steps_in_episode: int = 5

class Toll(environment.Environment):
    default_params = property(lambda self: Params())
    def __init__(self, table=None):
        self.table = table and float(Path(table).read_text())
    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(0)
    def step_env(self, key, state, action, params):
        {inside}
        return jnp.zeros(1), state, -RATE * params.scale, False, {{}}
    def action_space(self, params):
        return spaces.Discrete(2)
"""


def write(folder, top="", inside="pass", main="toll.py", **others):
    for path, text in ({main: TOLL.format(top=top, inside=inside)} | others).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return f"{folder / main}:Toll"


def rate(identity, source, **parameters):
    simulator, task_params = prepare(loading.load(identity, source), parameters)
    key = jax.random.key(0)
    return float(simulator.step(key, simulator.reset(key, task_params), 0, task_params)[1].cost)
