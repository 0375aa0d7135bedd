import shutil

import gymnax
import jax
import numpy as np
import pytest
from support import ROOT, TINY, TINY_FLAGS, built, contents, invoke, table, task_named

import rcai
from rcai.store.folder import Folder
from rcai.training.program import Signature, advance_agent, agent_shapes

DRONE = (ROOT / "experiments" / "drone.py").read_text()

ODD_SHAPES = """
import jax.numpy as jnp
from gymnax.environments import environment, spaces

LOW, HIGH = jnp.array([[0.0, -5.0], [10.0, 1.0]]), jnp.array([[1.0, -4.0], [30.0, 1.0]])

class Odd(environment.Environment):
    default_params = property(lambda self: environment.EnvParams(5))
    def reset_env(self, key, params):
        return {"image": jnp.zeros((2, 3)), "count": 0}, jnp.zeros(())
    def step_env(self, key, state, action, params):
        assert action.shape == (2, 2)
        outside = jnp.any((action < LOW) | (action > HIGH))
        return {"image": jnp.ones((2, 3)), "count": 1}, state, -1.0 - 1000 * outside, False, {}
    def action_space(self, params):
        return spaces.Box(LOW, HIGH, (2, 2))
    def observation_space(self, params):
        return spaces.Dict({})
"""


def test_the_folder_keeps_a_copy_of_the_task_and_an_edit_makes_a_new_variant(tmp_path):
    file, folder = tmp_path / "my drone.py", tmp_path / "results"
    file.write_text(DRONE)
    first = rcai.train(folder, env=f"{file}:Drone", seeds=2, **TINY)
    file.write_text(DRONE, newline="\r\n")
    assert rcai.train(folder, env=f"{file}:Drone", seeds=2, **TINY).trained == 0
    file.write_text(DRONE + "\n# edited\n")
    assert rcai.train(folder, env=f"{file}:Drone", seeds=2, **TINY).variant != first.variant

    file.unlink()
    moved = shutil.move(folder, tmp_path / "moved")
    assert not any(str(tmp_path).encode() in data for data in contents(moved).values())
    rcai.robustness(moved, vary={"mass": [1, 1.5]}, episodes=5)
    assert len(table(moved, "robustness")) == 2 * 2 * 2 * 5

    (Folder(moved).home(first.variant) / "env.py").write_text("raise SystemExit('this must not run')")
    assert rcai.plot(moved) and rcai.report(moved).paths
    assert 0 <= rcai.load_policy(moved, 0, 0, first.variant)([1.0, 0.0]) <= 16
    with pytest.raises(rcai.RunError, match=r"env\.py is damaged"):
        rcai.robustness(moved)


def test_a_module_in_the_current_folder_with_a_relative_import(tmp_path, monkeypatch):
    (tmp_path / "my_tasks").mkdir()
    (tmp_path / "my_tasks" / "__init__.py").write_text("MASS = 2.0")
    (tmp_path / "my_tasks" / "drone.py").write_text(
        "from . import MASS\n" + DRONE.replace("float = 1.0", "float = MASS")
    )
    monkeypatch.chdir(tmp_path)
    assert task_named("my_tasks.drone:Drone").parameters["mass"] == 2


@pytest.mark.parametrize("algo", ["rsac", "rspg"])
@pytest.mark.slow
def test_any_box_and_any_observation(tmp_path, algo):
    (tmp_path / "odd.py").write_text(ODD_SHAPES)
    rcai.train(tmp_path / "r", env=f"{tmp_path}/odd.py:Odd", algo=algo, seeds=1, steps=200, hidden=[8], batch_size=4)
    assert (table(tmp_path / "r", "training").cost == 5).all()
    assert rcai.load_policy(tmp_path / "r")({"image": np.zeros((2, 3)), "count": 0}).shape == (2, 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def action_space", "def actions", "does not define action_space"),
        ("class Drone(", "class Drones(", "Did you mean 'Drones'"),
        ("class Drone(environment.Environment)", "class Drone", "no subclass"),
        ("import jax\n", "import jaxx\n", "line 3 with ModuleNotFoundError"),
        ("landed = height <= 0", "landed = bool(height <= 0)", "step_env failed at line 34"),
        ("-cost, landed, {}", "-cost, landed", "must return (obs, state, reward, terminated, info)"),
        ("-cost, landed", "-cost * jnp.ones(2), landed", "one number as reward"),
        ("jnp.stack([height, speed])", "jnp.stack([height, speed, speed])", "(2,) from reset_env but (3,)"),
        ("speed=jnp.zeros(())", "speed=0", "Start it as a float"),
        ("Box(0.0, 16.0", "Box(0.0, jnp.inf", "finite bounds"),
        ("jnp.inf, (2,))", "jnp.inf, (3,))", "observation_space has shape (3,)"),
        ("    @property\n", "", "must be a property"),
    ],
)
def test_a_faulty_task_is_named_before_anything_is_written(tmp_path, old, new, message):
    assert old in DRONE
    (tmp_path / "task.py").write_text(DRONE.replace(old, new))
    result = invoke("train", "--env", f"{tmp_path}/task.py:Drone", "--dir", tmp_path / "r", *TINY_FLAGS)
    assert (result.exit_code, (tmp_path / "r").exists()) == (2, False)
    assert message in result.stderr


# MNISTBandit downloads its images. experiments/gymnax_tasks.py trains on each of these in full.
@pytest.mark.parametrize("name", [name for name in gymnax.registered_envs if "MNIST" not in name])
@pytest.mark.slow
def test_every_gymnax_task_can_be_stepped_and_learned_from(name, rank_promotion):
    task = task_named(name)
    trainer, inputs = built({"env": task.name, **TINY})
    before = agent_shapes(Signature.of(trainer, inputs))
    after = jax.eval_shape(lambda carry: advance_agent(trainer, carry, *inputs, np.int32(0), np.int32(1)), before)
    assert [x.shape for x in jax.tree.leaves(after)] == [x.shape for x in jax.tree.leaves(before)]
