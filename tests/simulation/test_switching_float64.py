"""How a user's file comes to run in float64, and stays so in every later command."""

import jax
import pytest
from support import TINY, table

import rcai

SWITCH = 'import jax; jax.config.update("jax_enable_x64", True)\n'
SAVINGS = """
import collections, types
import jax, jax.numpy as jnp

OPENING = jnp.asarray(2.0**40 + 1)
Params = collections.namedtuple("Params", "interest max_steps_in_episode")

class Savings:
    default_params = Params(0.5, 7)
    action_space = types.SimpleNamespace(n=2)
    def reset(self, key, params):
        return jnp.zeros(1), OPENING
    def step(self, key, balance, action, params):
        return jnp.zeros(1), balance + params.interest, balance - 2.0**40 + 0 * jax.random.normal(key), False, {}

def idle(obs, key):
    return 0
"""
COST = -sum(1 + 0.5 * day for day in range(7))


def test_a_file_that_sets_the_switch_keeps_its_digits_through_a_checkpoint(tmp_path):
    (file := tmp_path / "savings.py").write_text(SAVINGS + SWITCH)
    options = TINY | {"env": f"{file}:Savings", "seeds": 1}

    def interrupt(progress):
        if 0 < progress.done < 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rcai.train(tmp_path / "r", progress=interrupt, **options)
    assert rcai.status(tmp_path / "r").interrupted.item() == 1
    assert rcai.train(tmp_path / "r", **options).agents.status.tolist() == ["done"]
    assert set(table(tmp_path / "r", "training").cost.dropna()) == {COST}
    assert not jax.config.jax_enable_x64


def test_a_variant_remembers_that_the_process_had_it_on(tmp_path):
    (file := tmp_path / "savings.py").write_text(SAVINGS)
    with jax.enable_x64(True):
        rcai.add(f"{file}:idle", tmp_path / "r", env=f"{file}:Savings", name="wide")
    rcai.add(f"{file}:idle", tmp_path / "r", env=f"{file}:Savings", name="narrow")
    summary = rcai.robustness(tmp_path / "r", episodes=2).summary
    assert dict(zip(summary.variant, summary["mean"], strict=True)) == {"wide": COST, "narrow": 0}


def test_an_installed_package_sets_it_for_good_though_it_is_imported_once(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "wide_numbers.py").write_text(SWITCH)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    (file := tmp_path / "savings.py").write_text("import wide_numbers\n" + SAVINGS)
    costs = [rcai.evaluate(lambda obs, key: 0, f"{file}:Savings", episodes=1).item() for _ in range(2)]
    assert costs == [COST, COST]
