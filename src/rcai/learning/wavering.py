"""RSAC with discrete actions in long episodes. One action then matters so little that the critics' errors can flip it.

So a good policy can come and go until the last update. The agent keeps its latest actors, and tries them at the end.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Scalar

from rcai.learning.losses import eta_at
from rcai.learning.off_policy import OffPolicyTrainer
from rcai.learning.scaling import Learned
from rcai.learning.settings import Settings, is_long
from rcai.policies.networks import InputMap, Weights
from rcai.risk import entropic_risk, exp_transform
from rcai.simulation.simulator import choose
from rcai.simulation.spaces import Discrete
from rcai.simulation.task import Task

KEPT = 8
"""The actors of so many reviews."""
EPISODES = 32
_FEWEST_EPISODES = 4
CLEARLY = 2.0
"""An earlier actor replaces the last one only if it is ahead by so many standard errors."""


def may_waver(settings: Settings, task: Task) -> bool:
    is_plain = settings.algo == "rsac" and settings.auto
    return is_plain and isinstance(task.actions, Discrete) and is_long(task.horizon)


class WaveringTrainer(OffPolicyTrainer):
    plays_to_finish = True

    def first_learned(self, key: Array) -> Learned:
        learned = super().first_learned(key)
        return learned | {"earlier": jax.tree.map(lambda x: jnp.stack([x] * KEPT), self._entry(learned, 0.0))}

    def reviewed(self, key: Array, iteration: Scalar, learned: Learned) -> Learned:
        latest = self._entry(learned, self.maturity(iteration))
        earlier = jax.tree.map(lambda old, new: jnp.concatenate([old[1:], new[None]]), learned["earlier"], latest)
        return super().reviewed(key, iteration, learned) | {"earlier": earlier}

    def chases_luck(self) -> Scalar | bool:
        """The best of several actions is the one that the critics overrate."""
        return True

    @property
    def _episodes(self) -> int:
        """Those on which each actor is tried. There are none if too few are affordable to tell actors apart."""
        episodes = self.affordable(EPISODES, KEPT + 1)
        return episodes if episodes >= _FEWEST_EPISODES else 0

    @property
    def trial_episodes(self) -> int:
        return (KEPT + 1) * self._episodes

    def policy(self, key: Array, learned: Learned) -> Weights:
        eta = self.traced["eta"]
        last = self._entry(learned, 1.0)
        if not (episodes := self._episodes):
            return last["actor"]
        every = jax.tree.map(lambda old, new: jnp.concatenate([old, new[None]]), learned["earlier"], last)
        identity = InputMap.identity(self.input_size)
        costs = jax.lax.map(lambda actor: self.trial((actor, identity), key, episodes).spent, every["actor"])

        # The same episodes for all, so they are compared in pairs. An actor from before η was whole is no rival.
        terms = exp_transform(costs - entropic_risk(costs[-1], eta), eta)
        gains = terms[-1:] - terms
        surely = gains.mean(1) - CLEARLY * gains.std(1, ddof=1) / episodes**0.5
        surely = jnp.where((eta_at(every["maturity"], eta) == eta) & (surely > 0), surely, 0.0)
        return choose(surely.max() > 0, jax.tree.map(lambda x: x[surely.argmax()], every["actor"]), last["actor"])

    def _entry(self, learned: Learned, maturity: Scalar | float) -> Learned:
        actor = self.scaler.input_map(learned).folded_into(learned["actor"].weights)
        return {"actor": actor, "maturity": jnp.float32(maturity)}
