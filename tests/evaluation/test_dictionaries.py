"""A policy of a task with a dictionary for an observation acts alike in rcai, loaded and exported."""

import dataclasses
import json
import shutil
from collections import OrderedDict

import numpy as np
import onnxruntime
import pytest
from exported import documented_act

import rcai
from rcai.evaluation.saved import actor_of
from rcai.store.folder import Folder

TASK = """
from collections import OrderedDict
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp


class Params(NamedTuple):
    fee: float = 0.0


class Shop:
    default_params = Params()

    def __init__(self, rent):
        self.rent = rent

    def observe(self, state):
        return OrderedDict(stock=state[0], day=state[1])

    def reset(self, key, params):
        state = jax.random.normal(key, (2,)), jax.random.randint(key, (), 1, 4)
        return self.observe(state), state

    def step(self, key, state, action, params):
        return self.observe(state), state, -self.rent - params.fee - 1e-3 * action[0] ** 2, False, {}

    def action_space(self, params):
        return gymnasium.spaces.Box(-1, 1, (1,))

    def observation_space(self, params):
        stock, day = gymnasium.spaces.Box(-9, 9, (2,)), gymnasium.spaces.Discrete(3, start=1)
        return gymnasium.spaces.Dict(OrderedDict(stock=stock, day=day))
"""
OBS = OrderedDict(stock=np.float32([0.5, -1.0]), day=2)
FLAT = np.float32([2, 0.5, -1.0])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The folder of one agent, and the name of its task."""
    path = tmp_path_factory.mktemp("shop")
    (path / "shop.py").write_text(TASK)
    env = f"{path}/shop.py:Shop"
    task = {"env_args": {"rent": 10}, "env_params": {"fee": 1}, "horizon": 3}
    learner = {"algo": "rsac", "episodic": False, "history": 1, "steps": 100, "hidden": [8], "batch_size": 8}
    rcai.train(path / "results", env=env, eta=0, seeds=1, **task, **learner)
    return path / "results", env


def test_keys_are_sorted_and_categories_one_hot_everywhere(shop, tmp_path):
    folder, _ = shop
    policy = rcai.load_policy(folder)
    history = policy.history.start(OBS)
    assert history.tolist() == [[0, 1, 0, 0.5, -1, 0]]

    weights = policy.weights
    hidden = np.concatenate([history[0, :5], history[0]]) @ weights["w0"] + weights["b0"]
    hidden = np.tanh(hidden) if policy.actor.activation == "tanh" else np.maximum(hidden, 0)
    expected = np.tanh(hidden @ weights["w1"] + weights["b1"])[:1]

    actions = [policy(obs, history=history) for obs in (OBS, dict(OBS), FLAT, OBS | {"mission": "sell"})]
    actions.append(documented_act(rcai.export(folder, best=True))(np.concatenate([FLAT, history[0]])))
    session = onnxruntime.InferenceSession(rcai.export(folder, output=tmp_path / "policy.onnx"))
    actions.append(session.run(None, {"obs": FLAT[None], "history": np.asarray(history)})[0][0])
    np.testing.assert_allclose(actions, [expected] * 6, atol=1e-5)

    for other in ({"stock": OBS["stock"], "week": 2}, {"stock": 0.5, "day": OBS["stock"]}, FLAT[:2]):
        with pytest.raises(rcai.InputError, match="This policy takes"):
            policy(other, history=history)


def as_in_format_3(folder, copy, **settings):
    """A copy of the folder, with its variant's record of its policy as release 0.3.0 would have written it."""
    (path,) = shutil.copytree(folder, copy).glob("variants/*/variant.json")
    record = json.loads(path.read_text())
    for name in ("categories", "entries", "sorts_keys"):
        del record["policy"][name]
    path.write_text(json.dumps(record | {"format": 3, "settings": record["settings"] | settings}))
    return Folder(copy).select(None)[0]


def test_a_policy_that_learned_an_ordered_dictionarys_own_order_keeps_it(shop, tmp_path):
    on_jax, on_gym = as_in_format_3(shop[0], tmp_path / "jax"), as_in_format_3(shop[0], tmp_path / "gym", host=True)
    assert actor_of(on_jax).encoding.encode(OBS).tolist() == [0.5, -1, 2]
    assert actor_of(on_gym).encoding.encode(OBS).tolist() == FLAT.tolist()


@pytest.mark.parametrize(
    "stored",
    [{"sorts_keys": False, "entries": []}, {"entries": [["day", 1], ["shelf", 2]]}, {"categories": [[2, 1, 3]]}],
)
def test_no_agent_starts_from_networks_of_the_same_shapes_that_read_other_things(shop, tmp_path, stored):
    folder = Folder(shutil.copytree(shop[0], tmp_path / "results"))
    (parent,) = folder.select(None)
    folder.write_record(dataclasses.replace(parent, policy=parent.policy | stored))
    with pytest.raises(rcai.InputError, match="read the observation otherwise"):
        rcai.train(folder.path, from_variant=parent.name, eta=0, seeds=1)


@pytest.mark.parametrize(
    ("given", "cost"),
    [({}, 3 * 11), ({"env_args": {"rent": 20}, "env_params": {"obs_noise": 0.1}, "horizon": 2}, 2 * 21)],
)
def test_evaluate_gives_a_policy_its_own_task_unless_told_otherwise(shop, given, cost):
    folder, env = shop
    assert rcai.evaluate(rcai.load_policy(folder), env, episodes=2, **given) == pytest.approx([cost] * 2, abs=0.01)
