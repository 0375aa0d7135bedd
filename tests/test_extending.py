"""A new built-in learner, objective or task is one module and one line. This module is a toy of each."""

import sys
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import PROBES, table

import rcai
from rcai import learning, tasks
from rcai.declared import traced
from rcai.learning import assembly
from rcai.learning.learner import Learner
from rcai.learning.learners.ppo import PPO
from rcai.learning.objectives.cvar import CVaR
from rcai.learning.settings import EpisodeSettings, PPOSettings
from rcai.policies.networks import outputs_of
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Box
from rcai.simulation.task import Task
from rcai.tasks.builtin.spec import BuiltIn
from rcai.training.request import built_in_settings


@dataclass(frozen=True)
class Params:
    goal: float = 0.5
    max_steps_in_episode: int = 1


class Dial(Environment):
    default_params = Params()

    def reset(self, key, params, training):
        return jnp.zeros(1), ()

    def step(self, key, state, action, params):
        return Step(jnp.zeros(1), state, (action[0] - params.goal) ** 2)

    def actions(self, params):
        return Box.between(-1, 1, (1,))


TASK = BuiltIn(make=lambda: Task("dial", Dial()))


class SearchSettings(EpisodeSettings):
    reach: float = traced("How far a step goes.", 0.3, gt=0)


class Search(Learner):
    """Moves the actor's mean towards the action of the batch's cheapest episode, and narrows its spread."""

    Settings = SearchSettings
    metrics = ("best",)

    def update(self, hyper, learned, batch, draw):
        actor, best = learned["actor"], batch.action[0, batch.cost[0].argmin()]

        def loss(weights):
            mean, log_std = outputs_of(self.actor, weights, batch.obs[0, 0])
            return (jnp.tanh(mean) - best[0]) ** 2 + (log_std + 4 * hyper.maturity) ** 2

        actor = actor.descend(jax.grad(loss)(actor.weights), self.settings.reach * (1 - hyper.maturity))
        return {"actor": actor}, {"best": batch.cost.min()}


def test_a_toy_of_each_runs_through_the_commands_beside_an_old_variant(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "toys", sys.modules[__name__])
    monkeypatch.setitem(learning.LEARNERS, "search", learning.BuiltInLearner("toys:Search", SearchSettings))
    monkeypatch.setitem(tasks.BUILT_IN, "dial", "toys")

    swept = rcai.train(
        trained, env="dial", algo="search", steps=4800, hidden=[4], seeds=3, sweep={"reach": [1e-9, 0.05]}
    )
    rcai.robustness(trained, episodes=20)
    means = rcai.report(trained, figures=False).summary.set_index("variant")["mean"]
    stuck, moved = means[swept.variants]
    assert stuck > 0.25 and moved == pytest.approx(0, abs=2e-3)
    assert any("vs-reach" in path.name for path in rcai.plot(trained, variant=swept.variants))
    logged = table(trained, "training").groupby("variant", observed=True).best.count()
    assert logged["tiny"] == 0 < logged[swept.variant]

    assert built_in_settings()["reach"].help.startswith("How far")
    with pytest.raises(rcai.InputError, match="reach"):
        rcai.train(trained, env="dial", algo="search", steps=300, reach=-1)
    with pytest.raises(rcai.InputError, match="reach is a setting of search"):
        rcai.train(trained, reach=1)


class TailPPO(PPO):
    class Settings(PPOSettings):
        tail: float = traced("α.", 0.2)


def test_an_objective_works_with_a_learner_and_a_loop_that_it_was_not_written_for(tmp_path, monkeypatch):
    """The cost 2(u − 1)² + u·w has its least CVaR at u = 1 − k/4, where k is a standard normal's."""
    monkeypatch.setitem(sys.modules, "toys", sys.modules[__name__])
    monkeypatch.setitem(learning.LEARNERS, "tail-ppo", learning.BuiltInLearner("toys:TailPPO", TailPPO.Settings))
    monkeypatch.setattr(assembly, "objective_for", lambda settings: CVaR)
    small = {"hidden": [8], "batch_size": 1024, "steps": 204_800, "episodic": True, "seeds": 1}
    rcai.train(tmp_path, env=f"{PROBES}:Wager", algo="tail-ppo", **small)
    stake = rcai.load_policy(tmp_path)(np.zeros(1), time=0, spent=0.0).item()
    assert stake == pytest.approx(1 - stats.norm.pdf(stats.norm.isf(0.2)) / 0.2 / 4, abs=0.07)
