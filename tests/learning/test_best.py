from functools import partial

import numpy as np
import pytest
from support import PROBES, assert_same_agents, invoke, table

import rcai
from rcai.training.defaults import resolve

pytestmark = pytest.mark.usefixtures("optimised")

# The gradient leads over the ledge to u = 0.5, where three steps cost 3. At its edge they cost 0.27.
LEDGE = {"algo": "best", "env": f"{PROBES}:Ledge", "hidden": [8], "batch_size": 32, "episodic": True, "seeds": 1}
FINED = LEDGE | {"env_params": {"fine": 1.0}, "steps": 41 * 12_000}
BRIEF = FINED | {"steps": 41 * 4200}
"""The fewest steps that run the same program."""
RISKS = ["risk_rsac", "risk_pathwise", "risk_then_ppo", "risk_then_pathwise"]


@pytest.fixture(scope="module")
def fined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("best") / "results"
    rcai.train(folder, **FINED)
    return folder


def test_it_keeps_the_policy_of_least_risk_and_records_its_lead(fined, undrawn):
    (agent,) = table(fined, "agents").itertuples()
    risks = table(fined, "agents")[RISKS].iloc[0].sort_values()
    assert risks.index[0] == f"risk_{agent.winner}" and agent.margin == pytest.approx(risks.iloc[1] - risks.iloc[0])
    assert agent.steps == FINED["steps"] and risks.iloc[0] < 0.6

    rcai.robustness(fined, episodes=4000, deterministic=True)
    evaluated = table(fined, "robustness").cost.mean()
    assert evaluated == pytest.approx(risks.iloc[0], abs=0.03) and evaluated != risks.iloc[0]
    assert table(fined, "training").cost.dropna().iloc[-1] == pytest.approx(risks.iloc[0], rel=1e-4)
    rcai.report(fined)


def test_it_resumes_exactly_within_its_first_stage_and_within_a_later_one(fined, tmp_path):
    def interrupt(share, progress):
        if progress.done > share:
            raise KeyboardInterrupt

    for share in (0.01, 0.05, 0.5):
        with pytest.raises(KeyboardInterrupt):
            rcai.train(tmp_path, progress=partial(interrupt, share), **FINED)
        assert set(table(tmp_path, "agents").status) == {"partial"}
    rcai.train(tmp_path, **FINED)
    assert_same_agents(tmp_path, fined)


def test_a_stage_that_diverges_loses_and_the_agent_goes_on(tmp_path):
    trained = rcai.train(tmp_path, lr=1e30, **BRIEF)
    assert not trained.diverged and np.isnan(trained.agents.risk_rsac[0]) and trained.agents.winner[0] != "rsac"


def test_where_every_stage_diverges_so_does_the_agent(tmp_path):
    assert rcai.train(tmp_path, **BRIEF | {"env_params": {"fine": 9e29, "slope": -9e29}}).diverged == [(0.0, 0)]


def test_its_first_stage_has_all_of_rsacs_steps():
    alone = resolve({"env": "hedge"}, 1000)[0]
    best = resolve({"env": "hedge", "algo": "best", "stages": ["rsac", "ppo"]}, 1000)[0]
    assert (best.steps, best.envs, best.warmup, best.lr) == (9 * alone.steps, alone.envs, alone.warmup, alone.lr)


def test_the_command_says_which_stage_won(fined):
    (variant,) = set(table(fined, "agents").variant)
    assert "Which stage won" in invoke("train", "--like", variant, "--seeds", 1, "--dir", fined).output
    assert "--from cannot" in invoke("train", "--from", variant, "--dir", fined).output
