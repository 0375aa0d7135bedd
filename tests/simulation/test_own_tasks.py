import shutil

import gymnax
import jax
import numpy as np
import pytest
from support import ROOT, TINY, TINY_FLAGS, built, contents, invoke, table, task_named

import rcai
from rcai.simulation.player import AtRandom, Player
from rcai.simulation.records import as_recorded, policy_record
from rcai.simulation.simulator import prepare
from rcai.store.folder import Folder
from rcai.training.program import Signature, advance_agent, agent_shapes

DRONE = (ROOT / "experiments" / "drone.py").read_text()

ODD_SHAPES = """
from typing import NamedTuple
import jax.numpy as jnp
from gymnax.environments import environment, spaces

LOW, HIGH = jnp.array([[0.0, -5.0], [10.0, 1.0]]), jnp.array([[1.0, -4.0], [30.0, 1.0]])

class Params(NamedTuple):
    toll: float = 1.0
    max_steps_in_episode: int = 5

class Odd(environment.Environment):
    default_params = property(lambda self: Params())
    def reset_env(self, key, params):
        return {"image": jnp.zeros((2, 3)), "count": 0}, jnp.zeros(())
    def step_env(self, key, state, action, params):
        assert action.shape == (2, 2)
        outside = jnp.any((action < LOW) | (action > HIGH))
        return {"image": jnp.ones((2, 3)), "count": 1}, state, -params.toll - 1000 * outside, False, {}
    def action_space(self, params):
        return spaces.Box(LOW, HIGH, (2, 2))
    def observation_space(self, params):
        return spaces.Dict({})
"""


ODD = {"seeds": 1, "steps": 200, "hidden": [8], "batch_size": 4}
ODD_OBS = {"image": np.zeros((2, 3)), "count": 0}


@pytest.mark.parametrize("algo", ["rsac", "rspg"])
def test_any_box_and_any_observation(tmp_path, algo):
    (file := tmp_path / "my task.py").write_text(ODD_SHAPES)
    rcai.train(tmp_path / "r", env=f"{file}:Odd", algo=algo, **ODD)
    assert (table(tmp_path / "r", "training").cost == 5).all()
    assert rcai.load_policy(tmp_path / "r")(ODD_OBS, time=0).shape == (2, 2)


@pytest.mark.usefixtures("undrawn")
def test_the_folder_keeps_a_copy_of_the_task_and_an_edit_makes_a_new_variant(tmp_path):
    file, folder = tmp_path / "my task.py", tmp_path / "results"
    options = ODD | {"env": f"{file}:Odd", "algo": "rspg"}
    file.write_text(ODD_SHAPES)
    first = rcai.train(folder, **options)
    file.write_text(ODD_SHAPES, newline="\r\n")
    assert rcai.train(folder, **options).trained == 0
    file.write_text(ODD_SHAPES + "\n# edited\n")
    assert rcai.train(folder, **options).variant != first.variant

    file.unlink()
    moved = shutil.move(folder, tmp_path / "moved")
    assert not any(str(tmp_path).encode() in data for data in contents(moved).values())
    rcai.robustness(moved, vary={"toll": [1, 1.5]}, episodes=5)
    rows = table(moved, "robustness")
    assert len(rows) == 2 * 2 * 5 and (rows.cost == 5 * rows.toll).all()

    (Folder(moved).home(first.variant) / "env.py").write_text("raise SystemExit('this must not run')")
    assert rcai.plot(moved) and rcai.report(moved).paths
    assert 10 <= rcai.load_policy(moved, 0, 0, first.variant)(ODD_OBS, time=0)[1, 0] <= 30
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
def test_every_gymnax_task_can_be_played_and_read_by_a_network(name, rank_promotion):
    task = task_named(name)
    simulator, task_params = prepare(as_recorded(task, policy_record(task)), {})
    player = Player(simulator, AtRandom(task.actions))

    def first_inputs(key):
        _, steps = player.episode(None, task_params, key)
        return simulator.features(jax.tree.map(lambda part: part[0], steps.next_obs))

    assert jax.eval_shape(first_inputs, jax.random.key(0)).shape == (simulator.obs_size,)


@pytest.mark.parametrize("name", ["MountainCarContinuous-v0", "Breakout-MinAtar", "FrozenLake-misc"])
def test_a_learner_takes_each_kind_of_gymnax_task(name, rank_promotion):
    trainer, inputs = built({"env": name, **TINY})
    before = agent_shapes(Signature.of(trainer, inputs))
    after = jax.eval_shape(lambda carry: advance_agent(trainer, carry, *inputs, np.int32(0), np.int32(1)), before)
    assert [x.shape for x in jax.tree.leaves(after)] == [x.shape for x in jax.tree.leaves(before)]
