"""Keep the action of least CVaR as a variant. It is a baseline as a controller is, and is saved as a network."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from rcai import devices
from rcai.learning.constant import as_actor
from rcai.learning.objectives.cvar import tail_risk
from rcai.learning.trainer import Trainer
from rcai.policies.networks import InputMap, Weights, first_weights
from rcai.simulation.task_settings import TaskSettings
from rcai.store.batches import Batch, BatchStore
from rcai.store.folder import Folder
from rcai.training.plan import Plan
from rcai.training.program import GymProgram
from rcai.training.variants import place
from rcai.training.worker import trainer_of

_AGENTS = ((0.0, 0),)


def store_constant(folder: Folder, like: Plan, tail: float) -> str:
    """Find and store that action for the task of a plan, unless the folder has it. Return the variant's name."""
    model = like.variant
    own = {"algo": "constant", "tail": tail, "hidden": model.settings["hidden"]}
    variant = replace(
        model,
        name=f"{model.env.rpartition(':')[2]}-constant",
        settings=TaskSettings.picked_from(model.settings).record() | own,
        device="cpu",
        requested=[{"eta": [0.0], "first_seed": 0, "seeds": 1}],
        chosen={},
    )
    folder.create()
    with folder.locked():
        store = BatchStore(folder, folder.register(place(folder, variant, True), like.source))
        store.repair()
    if not store.all():
        trainer, inputs = trainer_of(model, like.source, like.algorithm)
        weights = jax.tree.map(lambda each: np.asarray(each)[None], _search(trainer.given(*inputs), tail))
        with folder.locked():
            store.save(Batch(store.variant.name, _AGENTS, 1, 0, "cpu", finished=True), policy=weights)
    return store.variant.name


def _search(trainer: Trainer, tail: float) -> Weights:
    shapes = jax.eval_shape(partial(first_weights, trainer.learner.actor, inputs=trainer.learner.input_size), _key())
    blank = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)

    def risk(actor: Weights, episodes: int, held_back: bool) -> jax.Array:
        return tail_risk(
            trainer.trial(actor, InputMap.identity(trainer.input_size), _key(), episodes, held_back).spent, tail
        )

    def search() -> Weights:
        return as_actor(trainer.constants.best(risk, blank), trainer.distribution, blank)

    if trainer.simulator.task.is_gym:
        with GymProgram(trainer, devices.core_lanes()[0]).uncompiled():
            return search()
    return devices.interruptibly(jax.jit(search, compiler_options=devices.compiler_options(devices.lanes()[0])))


def _key() -> jax.Array:
    return jax.random.key(0)
