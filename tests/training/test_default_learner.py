"""Which learner and which objective a request gets when it names none."""

import pytest
from support import PROBES

from rcai.store.folder import Folder
from rcai.training.defaults import resolve, usual_learner
from rcai.training.plan import plan_all

OF_RSAC = {
    "limit": "mean(cost) <= 9",
    "loss": "paper",
    "value_network": True,
    "activation": "tanh",
    "steps": 1000,
    "envs": 2,
    "epsilon": 0.1,
    "hidden": [8],
    "batch_size": 8,
    "lr": 0.1,
    "lr_decay": 0.5,
    "gamma": 0.9,
    "tau": 0.1,
    "warmup": 10,
    "buffer_size": 100,
    "delay_actor": True,
    "precision": "float32",
}


@pytest.mark.parametrize(
    ("given", "learner"),
    [
        ({}, "rsac"),
        ({"env": "lqg"}, "rsac"),
        ({"env": "cliff"}, "rsac"),
        ({"preset": "auto"}, "best"),
        ({"env": "inventory"}, "best"),
        ({"env": "gym:Any-v0", "eta": 0.1, "seeds": 3, "episodic": False, "history": 2, "hold_back": 0.3}, "best"),
        *(({"env": "inventory", "preset": preset}, "rsac") for preset in ("quick", "fast", "paper")),
        *(({"env": "inventory", name: value}, "rsac") for name, value in OF_RSAC.items()),
    ],
    ids=str,
)
def test_the_default_is_best_under_auto_unless_a_setting_of_rsac_is_given(given, learner):
    assert usual_learner(given) == learner


def test_a_sweep_of_a_setting_is_of_rsac_and_one_of_a_parameter_is_of_best(tmp_path):
    for sweep, learner in ({"lr": [0.1, 0.2]}, "rsac"), ({"fine": [1, 2]}, "best"):
        plans = plan_all(Folder(tmp_path), {"env": f"{PROBES}:Ledge", "sweep": sweep})
        assert {plan.variant.config.algo for plan in plans} == {learner}
        assert all(learner in plan.variant.name and plan.variant.config.episodic for plan in plans)


@pytest.mark.parametrize(
    ("given", "horizon", "is_episodic"),
    [
        ({}, 100, True),
        ({"algo": "ppo"}, 100, True),
        ({"gamma": 1}, 100, True),
        ({}, 101, False),
        ({"episodic": True}, 101, True),
        ({"episodic": False}, 100, False),
        ({"gamma": 0.9}, 100, False),
        ({"truncate_at_limit": True}, 100, False),
        ({"preset": "quick"}, 100, False),
        ({"preset": "fast"}, 100, False),
    ],
    ids=str,
)
def test_under_auto_short_episodes_are_trained_whole(given, horizon, is_episodic):
    settings, _ = resolve({"env": "mine.py:Task"} | given, horizon)
    assert (settings.episodic, settings.gamma == 1) == (is_episodic, is_episodic)
    assert resolve({}, horizon, settings.record())[0] == settings
