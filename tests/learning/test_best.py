"""`best` as a whole, on a JAX task. test_race.py has the rules of its race."""

import shutil
from functools import partial

import numpy as np
import pytest
from support import PROBES, ROOT, assert_same_agents, invoke, table

import rcai
from rcai.notices import kinds
from rcai.training.defaults import resolve

pytestmark = pytest.mark.usefixtures("optimised")

# The gradient leads over the ledge to u = 0.5, where three steps cost 3. At its edge they cost 0.27.
LEDGE = {"algo": "best", "env": f"{PROBES}:Ledge", "hidden": [8], "batch_size": 32, "seeds": 1}
SHARES = 69
"""The most steps that an agent takes for each step of RSAC."""
FINED = LEDGE | {"env_params": {"fine": 1.0}, "steps": SHARES * 12_000}
BRIEF = FINED | {"steps": SHARES * 4200}
"""The fewest steps that run the same program."""


@pytest.fixture(scope="module")
def fined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("best") / "results"
    rcai.train(folder, **FINED)
    return folder


def test_the_saved_policy_is_the_winner_and_takes_the_actions_with_which_it_won(fined, undrawn):
    agent = table(fined, "agents").iloc[0]
    risks = agent.filter(like="risk_").astype(float)
    risk = risks.pop(f"risk_{agent.winner}")
    assert agent.margin == pytest.approx(risks.min() - risk, abs=1e-6) and agent.margin > -0.01
    assert 0.24 < risk < 0.33 and risks["risk_then_pathwise"] > 2

    rcai.robustness(fined, episodes=4000)
    evaluated = table(fined, "robustness").cost.mean()
    assert evaluated == pytest.approx(risk, abs=0.02) and evaluated != risk
    assert table(fined, "training").cost.dropna().iloc[-1] == pytest.approx(risk, rel=1e-4)
    rcai.report(fined)
    rcai.plot(fined)


def test_a_stage_that_does_not_gain_gets_no_further_leg(fined):
    agent = table(fined, "agents").iloc[0]
    assert agent.steps == FINED["steps"] and 0 < agent.leg_steps < agent.steps / 4


def test_it_resumes_exactly_within_its_first_stage_and_within_a_later_one(fined, tmp_path):
    def interrupt(share, progress):
        if progress.done > share:
            raise KeyboardInterrupt

    for share in (0.01, 0.5, 0.64, 0.84):
        with pytest.raises(KeyboardInterrupt):
            rcai.train(tmp_path, progress=partial(interrupt, share), **FINED)
        assert set(table(tmp_path, "agents").status) == {"partial"}
    rcai.train(tmp_path, **FINED)
    assert_same_agents(tmp_path, fined)


def test_a_stage_that_diverges_loses_and_is_told_of_and_the_constant_is_still_found(tmp_path):
    trained = rcai.train(tmp_path, lr=1e30, **BRIEF)
    agent = trained.agents.iloc[0]
    assert not trained.diverged and np.isnan(agent.risk_rsac) and agent.diverged_stages == "rsac"
    assert agent.risk_constant == pytest.approx(0.27, abs=0.06) and np.isfinite(agent.risk_ppo)
    assert "stage-diverged" in kinds(trained.warnings)


def test_where_every_stage_diverges_so_does_the_agent(tmp_path):
    assert rcai.train(tmp_path, **BRIEF | {"env_params": {"slope": 9e29, "edge": -9e29}}).diverged == [(0.0, 0)]


def test_its_first_stage_has_all_of_rsacs_steps():
    alone = resolve({"env": "hedge"}, 1000)[0]
    best = resolve({"env": "hedge", "algo": "best"}, 1000)[0]
    assert best.steps == SHARES * alone.steps
    assert (best.envs, best.warmup, best.lr) == (alone.envs, alone.warmup, alone.lr)


def test_the_command_says_what_won_and_by_how_much(fined):
    (variant,) = set(table(fined, "agents").variant)
    said = " ".join(invoke("train", "--like", variant, "--seeds", 1, "--dir", fined).output.split())
    assert "Which stage won" in said and "constant" in said and "RSAC" in said


@pytest.mark.slow
def test_a_child_starts_from_the_winner_and_ends_no_worse(fined, tmp_path):
    (variant,) = set(table(fined, "agents").variant)
    parent = table(fined, "agents").iloc[0]
    child = rcai.train(shutil.copytree(fined, tmp_path / "copy"), from_variant=variant, seeds=1).agents.iloc[0]
    assert child.risk_start == pytest.approx(parent[f"risk_{parent.winner}"], abs=0.02)
    assert child[f"risk_{child.winner}"] <= child.risk_start


@pytest.mark.slow
def test_ppo_finds_the_best_of_many_like_orders(tmp_path):
    """RSAC alone ends about 2% above the optimum, which is a base stock."""
    env = f"{ROOT / 'experiments' / 'hard_tasks.py'}:Backlog"
    rcai.train(tmp_path, env=env, seeds=1)
    cost = partial(rcai.evaluate, env=env, episodes=2000, deterministic=True)
    least = min(
        cost(lambda obs, key, level=level: (level - obs[0]).clip(0, 17).astype(int)).mean() for level in range(14, 20)
    )
    assert cost(rcai.load_policy(tmp_path)).mean() < 1.007 * least
