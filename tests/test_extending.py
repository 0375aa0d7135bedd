"""A new learner, task or kind of policy is one module and one line. This module is a toy of each."""

import sys
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import table

import rcai
from rcai import agents, policies, tasks
from rcai.agents import metrics
from rcai.agents.learner import Learner, State
from rcai.agents.settings import Settings
from rcai.declared import traced
from rcai.envs.protocol import Step
from rcai.envs.spaces import Box
from rcai.envs.task import Task
from rcai.tasks.spec import BuiltIn
from rcai.training.settings import options


@dataclass(frozen=True)
class Params:
    goal: float = 0.5
    max_steps_in_episode: int = 1


class Dial:
    default_params = Params()

    def reset(self, key, params, training):
        return jnp.zeros(1), ()

    def step(self, key, state, action, params):
        return Step(jnp.zeros(1), state, (action[0] - params.goal) ** 2)

    def actions(self, params):
        return Box.between(-1, 1, (1,))


TASK = BuiltIn(make=lambda: Task("dial", Dial()))


def constant(actor, arrays, view, key):
    return arrays["action"]


class SearchSettings(Settings):
    reach: float = traced("How far a guess lies from the best so far.", 0.3, gt=0)


class Search(Learner):
    """Keeps the best constant action that it has tried."""

    Settings = SearchSettings
    metrics = ("best",)

    def init(self, key, hyper):
        return State({"action": jnp.zeros(1), "cost": jnp.float32(1e9)}, {})

    def advance(self, key, hyper, state, tally, start, stop):
        def iterate(i, carry):
            best, tally = carry
            own = jax.random.fold_in(key, i)
            action = best["action"] + hyper.reach * jax.random.normal(own, (1,))
            cost = self.step(own, hyper, self.simulator.reset(own, hyper.physics), action)[1].cost
            best = jax.lax.cond(cost < best["cost"], lambda: {"action": action, "cost": cost}, lambda: best)
            tally = metrics.with_episodes(tally, cost[None], jnp.ones(1, bool))
            return best, metrics.with_values(tally, {"best": best["cost"]})

        learned, tally = jax.lax.fori_loop(start, stop, iterate, (state.learned, tally))
        return State(learned, {}), tally

    def policy(self, key, hyper, learned):
        return {"action": learned["action"]}

    def policy_record(self):
        return {"kind": "constant"}


def test_a_toy_of_each_runs_through_the_commands_beside_an_old_variant(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "toys", sys.modules[__name__])
    monkeypatch.setitem(agents.LEARNERS, "search", "toys:Search")
    monkeypatch.setitem(tasks.BUILT_IN, "dial", "toys")
    monkeypatch.setitem(policies.KINDS, "constant", "toys:constant")

    swept = rcai.train(trained, env="dial", algo="search", steps=300, seeds=3, sweep={"reach": [1e-5, 0.3]})
    rcai.robustness(trained, episodes=20)
    means = rcai.report(trained, figures=False).summary.set_index("variant")["mean"]
    np.testing.assert_allclose(means[swept.variants], [0.25, 0], atol=2e-3)
    assert any("vs-reach" in path.name for path in rcai.plot(trained, variant=swept.variants))
    logged = table(trained, "training").groupby("variant", observed=True).best.count()
    assert logged["tiny"] == 0 < logged[swept.variant]

    assert options()["reach"][0].help.startswith("How far")
    with pytest.raises(rcai.InputError, match="reach"):
        rcai.train(trained, env="dial", algo="search", steps=300, reach=-1)
    with pytest.raises(rcai.InputError, match="reach is a setting of search"):
        rcai.train(trained, reach=1)
