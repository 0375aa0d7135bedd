"""What a learner of your own builds on. docs/your-learner.md describes these names, and later releases keep them."""

from rcai.agents.actor_critic import ActorCritic
from rcai.agents.learner import Hyper, Learner, Trainable
from rcai.envs.acting import Transition

__all__ = ["ActorCritic", "Hyper", "Learner", "Trainable", "Transition"]
