"""`--from` a controller: start from an actor that imitates it, and say afterwards whether the agents beat it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rcai.errors import InputError
from rcai.evaluation.controllers import stored_controller
from rcai.evaluation.evaluator import EpisodeSet, Evaluator, Job, Rollout
from rcai.evaluation.rollouts import evaluator_of, jobs_of
from rcai.evaluation.saved import actor_of
from rcai.learning.auto.normalisation import Scales
from rcai.learning.imitation import imitate
from rcai.learning.trainer import Trainer
from rcai.limits import COST
from rcai.notices import Notice
from rcai.policies.networks import Weights
from rcai.risk import entropic_risk
from rcai.simulation.spaces import Discrete
from rcai.stats.diagnostics import which_seeds
from rcai.stats.formatting import Words, telling_apart
from rcai.stats.names import policy_name
from rcai.stats.statistics import cvar
from rcai.store.batches import Agent, Batch, BatchStore
from rcai.store.folder import Variant
from rcai.training.lineage import parent_of
from rcai.training.program import Inputs

_EVAL_SEED = 0xF40
"""These episodes are apart from those of any usual evaluation."""
_SHOWN_STEPS = 60_000
_DISTURBANCES = (0.0, 0.2)
"""The controller plays without and with noise in its actions, so that it also shows how it recovers from a slip.

Each is a share of half the action's range, or a chance of a random discrete action.
"""
_COMPARED_STEPS = 500_000

_actors: dict[str, tuple[Weights, Scales]] = {}


def first_actor(store: BatchStore, batch: Batch, inputs: Inputs, trainer: Trainer) -> tuple[Weights, Scales]:
    """Return an actor that imitates the controller on the scenarios of training, and its episodes' scales.

    All of a variant's agents start from the same one.
    """
    controller = parent_of(store, batch.agents)
    if store.variant.identity not in _actors:
        _actors[store.variant.identity] = _imitated(store, controller, trainer, inputs)
    return _actors[store.variant.identity]


def _imitated(store: BatchStore, controller: Variant, trainer: Trainer, inputs: Inputs) -> tuple[Weights, Scales]:
    steps = int(inputs.shared["steps"])
    count = max(min(_SHOWN_STEPS, steps) // trainer.horizon // len(_DISTURBANCES), 2)
    space = trainer.simulator.task.actions
    reach = 1.0 if isinstance(space, Discrete) else float(np.mean(np.subtract(space.high, space.low))) / 2
    episodes = []
    for number, share in enumerate(_DISTURBANCES):
        evaluator = _of_controller(
            store, controller, trainer, inputs, **({"action_noise": share * reach} if share else {})
        )
        episodes += evaluator.steps(Job(None, EpisodeSet(_EVAL_SEED, number)), range(count), count)
    if not (episodes := [each for each in episodes if np.isfinite(each.costs).all()]):
        raise InputError(f"No episode of {controller.name} has a finite cost, so there is nothing to start from.")
    return imitate(trainer, episodes, steps)


def not_ahead(
    store: BatchStore, controller: Variant, trainer: Trainer, inputs: Inputs, agents: Sequence[Agent], words: Words
) -> Iterator[Notice]:
    """Tell of the agents that do not beat the controller on their own objective, in episodes new to them."""
    variant, trainer = store.variant, trainer.on_side(held_back=True)
    count = max(_COMPARED_STEPS // (32 if trainer.simulator.task.is_gym else 1) // trainer.horizon, 16)
    episodes = EpisodeSet(_EVAL_SEED)
    theirs = _of_controller(store, controller, trainer, inputs).sums_of(Job(None, episodes), count)[COST]

    def risk(costs: np.ndarray, eta: float) -> float:
        tail = variant.config.tail
        return float(entropic_risk(costs, eta) if tail is None else cvar(costs, tail))

    rollout = Rollout(replace(trainer.simulator, training=False), actor_of(variant), sampled=False)
    jobs = (job._replace(episodes=episodes) for job in jobs_of(store, agents, _EVAL_SEED))
    ours: dict[Agent, float] = {}
    for sums in evaluator_of(rollout, inputs.per_agent["task_params"]).sums(jobs, count):
        ours |= {agent: risk(each[COST], agent[0]) for agent, each in sums.items()}

    where = "scenarios that training held back" if trainer.simulator.split else "new episodes"
    table = pd.DataFrame([(*agent, value) for agent, value in sorted(ours.items())], columns=["eta", "seed", "risk"])
    for eta, seeds in table.groupby("eta"):
        to_beat = risk(theirs, eta)
        if math.isfinite(to_beat) and len(behind := seeds[~(seeds.risk < to_beat)]):
            like = telling_apart(behind.risk.median(), to_beat)
            measure = "CVaR" if variant.config.tail is not None else "entropic risk" if eta else f"mean {words.noun}"
            fact = (
                f"{which_seeds(behind, len(seeds))} did not beat {controller.name} on {where}. The {measure} there is "
                f"{words.amount(behind.risk.median(), like)}, against {words.amount(to_beat, like)}."
            )
            cure = "Keep the controller, unless `rcai robustness` on more data shows otherwise."
            yield Notice("not-ahead-of-start", fact, cure, policy_name(variant, eta))


def _of_controller(
    store: BatchStore, controller: Variant, trainer: Trainer, inputs: Inputs, **noise: float
) -> Evaluator:
    simulator = replace(trainer.simulator, confined=True, training=False)
    rollout = Rollout(simulator, stored_controller(store.folder, controller, simulator.task), sampled=True)
    return evaluator_of(rollout, inputs.per_agent["task_params"] | {name: np.float32(x) for name, x in noise.items()})
