"""What a learner of your own builds on. docs/your-learner.md describes these names, and later releases keep them."""

from rcai.learning.actor_critic import ActorCritic
from rcai.learning.learner import Hyper, Learner, Trainable
from rcai.simulation.player import Transition

__all__ = ["ActorCritic", "Hyper", "Learner", "Trainable", "Transition"]
