import html
import shutil

import numpy as np
import pytest
from scipy import stats
from support import ROOT, contents, invoke

import rcai
from rcai.evaluation import certify
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder

BETS = ROOT / "experiments" / "bets.py"
BET = f"{BETS}:Bet"
STAKES = """
import jax.numpy as jnp

def bold(obs, key): return jnp.ones(1)
def careful(obs, key): return jnp.full(1, 0.5)
def timid(obs, key): return jnp.full(1, 0.1)
"""
GAIN = """
from bets import Bet

class Gain(Bet):
    def step_env(self, key, state, action, params):
        obs, state, reward, done, _ = super().step_env(key, state, action, params)
        return obs, state, reward + action[0], done, {"stake": action[0]}
"""


@pytest.fixture(scope="module")
def _stakes(tmp_path_factory):
    """Three controllers. A stake s costs s(Z − 1) for a normal Z, so the boldest has the least mean."""
    path = tmp_path_factory.mktemp("stakes")
    shutil.copy(BETS, path)
    (path / "gain.py").write_text(GAIN)
    (path / "stakes.py").write_text(STAKES)
    for name in ("bold", "careful", "timid"):
        rcai.add(f"{path}/stakes.py:{name}", path / "results", env=f"{path}/gain.py:Gain", name=name)
    return path / "results"


@pytest.fixture
def stakes(_stakes, tmp_path):
    rcai.merge(tmp_path / "results", _stakes)
    return tmp_path / "results"


def test_the_cheapest_policy_that_keeps_the_limits_is_chosen_and_bounded_on_other_episodes(stakes):
    found = rcai.certify(stakes, ["chance(cost > 0.5) <= 0.04", "cvar(info.stake, 0.1) <= 2"], rewards=True, unit="$")
    assert (found.holds, found.variant, found.eta, found.seed) == (True, "careful", 0, 0)

    def passing(seed):
        costs = rcai.evaluate(lambda obs, key: np.ones(1), BET, episodes=3000, training_seed=seed)
        return int((costs > 2).sum())

    # The two limits share the 5%.
    exact = stats.binomtest(passing(certify._CERTIFYING), 3000, alternative="less").proportion_ci(0.975).high
    assert found.bounds == pytest.approx([exact, 0.5]) and passing(certify._CERTIFYING) != passing(certify._CHOOSING)
    quoted = float(found.conclusion.partition("reward is below -$0.5 is at most ")[2].partition("% (an exact")[0])
    assert 100 * exact <= quoted < 101 * exact
    assert "an approximate bound" in found.conclusion and "this policy on this simulator" in found.conclusion


def test_attempts_are_counted_kept_and_reported(stakes, tmp_path):
    def attempt(name):
        return invoke("certify", "--limit", "cvar(cost, 0.05) <= 0.7", "--variant", name, "--dir", stakes)

    failed, passed = attempt("bold"), attempt("careful")
    assert (failed.exit_code, passed.exit_code) == (3, 0)
    assert "more episodes are unlikely to help" in failed.stdout and "not certified" in passed.stdout
    sentence = passed.stdout.splitlines()[-1]
    assert sentence.startswith("Certified with 95% confidence") and "follows 1 earlier attempt" in sentence
    (fingerprint,) = BatchStore(Folder(stakes), Folder(stakes).get("careful")).ended_agents().fingerprints.values()
    assert fingerprint in sentence

    rcai.remove(stakes, "bold")
    rcai.rename(stakes, "careful", "ours")
    rcai.merge(tmp_path / "copy", stakes)
    rcai.report(tmp_path / "copy")
    page = html.unescape((tmp_path / "copy" / "report" / "report.html").read_text())
    assert sentence in page and "bold (gone)" in page and "2 attempts at a certificate, and 1 passed" in page
    again = rcai.certify(tmp_path / "copy", "cvar(cost, 0.05) <= 0.7", variant="ours")
    assert len(again.attempts) == 3 and again.bounds == again.attempts[1].bounds

    rcai.remove(stakes, "ours")
    rcai.robustness(stakes, episodes=10)
    assert sentence not in rcai.report(stakes, figures=False).paths[0].read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "Give a --limit"),
        (["--limit", "cost < 3"], "Cannot read the limit"),
        (["--limit", "mean(info.steak) <= 1"], "info.stake"),
        (["--limit", "mean(cost) <= 1", "--confidence", "95"], "such as 0.95"),
        (["--limit", "mean(cost) <= 1", "--episodes", "0"], "episodes must be"),
        (["--limit", "mean(cost) <= 1", "--test-arg", "year=2"], "year"),
    ],
)
def test_bad_input_is_refused_and_is_no_attempt(stakes, words, cause):
    before = contents(stakes)
    refused = invoke("certify", *words, "--dir", stakes)
    assert refused.exit_code == 2 and cause in refused.output
    assert contents(stakes) == before


def test_a_trained_agent_is_chosen_and_acts_deterministically(trained):
    found = rcai.certify(trained, "mean(cost) <= 5000", episodes=250)
    policy = rcai.load_policy(trained, found.eta, found.seed)
    costs = rcai.evaluate(lambda obs, key: policy(obs), episodes=250, training_seed=certify._CERTIFYING)
    assert found.holds and found.estimates == pytest.approx([costs.mean()], rel=1e-3)
    assert found.attempts[0].candidates == 6


@pytest.mark.slow
def test_few_false_certificates_and_many_true_ones(tmp_path, monkeypatch):
    """The quick form of experiments/certificates.py."""
    monkeypatch.syspath_prepend(ROOT)
    from experiments import certificates

    rows = [
        certificates.measure(tmp_path, *case, range(10 * i, 10 * i + 10)) for i, case in enumerate(certificates.cases())
    ]
    outside = [row["certified"] for row in rows if row["policy"] == "just outside"]
    inside = [row["certified"] for row in rows if row["policy"] != "just outside"]
    assert np.mean(outside) <= 0.05 and np.mean(inside) >= 0.9
