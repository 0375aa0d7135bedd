"""The forecast of a command's time, and the choice of the critics' optimiser. experiments/forecasts.py times it."""

import pytest
from support import ROOT, TINY

import rcai
from rcai.progress import Countdown, Progress, duration
from rcai.store.folder import Folder
from rcai.training.forecast import forecast
from rcai.training.plan import plan_all
from rcai.training.worker import trainer_of

HARD = ROOT / "experiments" / "hard_tasks.py"


def planned(folder, **options):
    (plan,) = plan_all(Folder(folder), options)
    return plan


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.2, "1 second"), (43, "45 seconds"), (200, "3 minutes"), (5400, "90 minutes"), (3e5, "3 days")],
)
def test_a_duration_is_rounded_as_a_person_would_say_it(seconds, words):
    assert duration(seconds) == f"about {words}"


def test_the_time_left_covers_later_work_and_follows_the_pace_but_not_the_compiling(monkeypatch):
    """Two pieces are foretold at 100 s each. The first compiles for 50 s, and then runs at half the pace."""
    clock, seen = iter([0, 70, 170, 250]), []
    monkeypatch.setattr("rcai.progress.time.monotonic", lambda: next(clock))
    countdown = Countdown(seen.append, 200)
    for done in (0, 0.1, 0.6, 1):
        countdown(Progress("first", done, seconds=100))
    assert [step.left for step in seen] == pytest.approx([200, 190, 2 * 140, 2 * 100], rel=0.03)


def test_the_forecast_grows_with_the_agents_the_steps_and_the_networks(tmp_path):
    def seconds(agents=2, **options):
        plan = planned(tmp_path, **{"preset": "fast", "steps": 1000} | options)
        return forecast(*trainer_of(plan.variant, plan.source, plan.algorithm), agents).running

    assert [seconds(20), seconds(steps=10_000)] == pytest.approx([10 * seconds()] * 2)
    assert seconds(hidden=[512, 512]) > 5 * seconds()


def test_the_first_line_of_train_gives_the_agents_the_learner_and_the_time_unless_nothing_is_left(tmp_path):
    first, again = [], []
    for seen in (first, again):
        rcai.train(tmp_path, eta=[0, 0.01], seeds=2, progress=seen.append, **TINY)
    assert first[0].title.startswith("Training 4 agents with rsac will take about ") and first[1].left > 0
    assert not again


@pytest.mark.parametrize(
    ("options", "soap", "updates"),
    [
        ({"env": "inventory"}, True, 10_000),
        ({"env": "inventory", "envs": 5}, True, 10_000),
        ({"env": "inventory", "steps": 3000}, False, 3000),
        ({"env": "inventory", "steps": 30_000, "envs": 10}, False, 3000),
        ({"env": "inventory", "loss": "paper"}, False, 20_000),
        ({"env": "maze"}, True, 20_000),
        ({"env": f"{HARD}:Battery"}, False, 20_000),
        ({"env": "gym:Pendulum-v1"}, False, 20_000),
    ],
    ids=[
        "plain",
        "given envs",
        "few steps",
        "few updates",
        "the paper's loss",
        "many inputs",
        "rare states",
        "a Gym task",
    ],
)
def test_critics_learn_by_soap_where_it_helps(tmp_path, options, soap, updates):
    settings = planned(tmp_path, algo="rsac", **options).variant.settings
    assert (settings["preconditioned"], settings["steps"] // settings["envs"]) == (soap, updates)
