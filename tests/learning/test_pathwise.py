import numpy as np
import pytest
from scipy import stats
from support import PROBES, table

import rcai

SMALL = {"algo": "pathwise", "env": f"{PROBES}:Ledge", "hidden": [8], "batch_size": 256, "steps": 307_200, "seeds": 1}


def is_blind(trained):
    return any("the gradient misses" in warning for warning in trained.warnings)


@pytest.mark.slow
def test_its_stake_is_the_best_one_for_each_eta(tmp_path):
    assert not is_blind(rcai.train(tmp_path, eta=[-2, 0, 4], **SMALL))
    for eta in (-2, 0, 4):
        assert rcai.load_policy(tmp_path, eta)(np.zeros(1), time=1).item() == pytest.approx(4 / (8 + eta), abs=0.03)


def test_a_hidden_jump_is_told_and_a_kink_is_not(tmp_path):
    assert is_blind(rcai.train(tmp_path, env_params={"fine": 1.0}, **SMALL))
    assert not is_blind(rcai.train(tmp_path, env_params={"slope": 3.0}, **SMALL))
    rcai.robustness(tmp_path, episodes=50)
    assert "the gradient misses" in " ".join(rcai.report(tmp_path, figures=False).notes)


@pytest.mark.slow
def test_with_a_tail_it_finds_the_stake_of_least_cvar(tmp_path):
    """One step's CVaR is (u − 0.5)² + uk/2, where k is a standard normal's."""
    rcai.train(tmp_path, tail=0.2, env_params={"max_steps_in_episode": 1}, **SMALL)
    k = stats.norm.pdf(stats.norm.ppf(0.8)) / 0.2
    assert rcai.load_policy(tmp_path)(np.zeros(1), time=0, spent=0).item() == pytest.approx(0.5 - k / 4, abs=0.03)
    assert set(table(tmp_path, "agents").status) == {"done"}


LOOPING = """
import jax, jax.numpy as jnp
from gymnax.environments import environment, spaces
class Looping(environment.Environment):
    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(time=0)
    def step_env(self, key, state, action, params):
        cost = jax.lax.while_loop(lambda x: x < 2, lambda x: x + 1, action[0])
        return jnp.zeros(1), state.replace(time=1), -cost, True, {}
    def action_space(self, params):
        return spaces.Box(-1.0, 1.0, (1,))
"""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"env": "maze"}, "its actions are discrete"),
        ({"env": "looping.py:Looping"}, "JAX cannot differentiate its step"),
        ({"env": "hedge", "eta": 0.1, "tail": 0.1}, "either ρ_η or a CVaR"),
        ({"env": "hedge", "gamma": 0.9}, "whole episode's cost"),
    ],
)
def test_what_it_cannot_do_is_refused_before_anything_is_written(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "looping.py").write_text(LOOPING)
    with pytest.raises(rcai.InputError, match=words):
        rcai.train("results", algo="pathwise", **options)
    assert not (tmp_path / "results").exists()
