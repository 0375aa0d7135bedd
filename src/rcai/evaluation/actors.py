"""How a variant's arrays act, for the commands that may run its stored code."""

import dataclasses
from functools import partial

from rcai.evaluation.saved import actor_of
from rcai.policies.actor import Actor
from rcai.simulation.task import HORIZON
from rcai.store.folder import Folder, Variant
from rcai.usercode.running import run_source


def running_actor(folder: Folder, variant: Variant) -> Actor:
    """`actor_of`, but also for a learner that has an actor of its own."""
    actor = actor_of(variant)
    if actor.kind != "module":
        return actor

    # Importing the learners takes a while, and no other policy needs them.
    from rcai.learning.users_learner import learner_in, learner_source
    from rcai.policies import module
    from rcai.policies.distributions import distribution_for

    source = learner_source(folder, variant)
    assert source is not None
    learner_class = learner_in(run_source(variant.settings["algo"], source))
    settings = learner_class.Settings(**variant.settings)
    horizon = int(variant.parameters[HORIZON])
    obs_size = actor.encoded_size
    seen = obs_size + actor.remembers * (obs_size + actor.actions.size)
    learner = learner_class(settings, seen, distribution_for(actor.actions), horizon)
    return dataclasses.replace(actor, rule=partial(module.act, learner.actor))
