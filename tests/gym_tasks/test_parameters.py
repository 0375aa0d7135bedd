"""A parameter of a Gym task gives the physics that its name says."""

import copy
import dataclasses
from types import SimpleNamespace
from typing import NamedTuple

import gym_stacks
import gymnasium
import numpy as np
import pytest
from gym_stacks import Repeat, Ticks, builder_of, changes_of, cost_of, stepper_of, steps_of
from host_tasks import Bet

from rcai import InputError
from rcai.tasks.gym.stepper import Stepper

SHARED = {"fee": 1.0}


class Motor:
    def __init__(self):
        self.mass = 1.0
        self.inertia = 2 * self.mass


@dataclasses.dataclass(frozen=True)
class Tariff:
    fee: float = 1.0

    def __post_init__(self):
        object.__setattr__(self, "double", 2 * self.fee)


class Pair(NamedTuple):
    first: int
    second: int


class Plant(Bet):
    """Its constructor derives a number from each of its parameters, all of which are 1."""

    on_class = 1.0

    def __init__(self, argument=1.0, options={"rate": 1}, tariff=Tariff()):  # noqa: B006
        self.through_class = 2 * Plant.on_class
        self.mass = 1
        self.config = {}
        self.config.update(fee=1.0)
        self.shared = SHARED
        self.model = SimpleNamespace(masses=np.ones((2, 2)), counts=np.ones(2, int), pair=Pair(1, 1))
        self.motors = [Motor(), Motor()]
        self.own_tariff = Tariff()
        self.derived = {
            "argument": 2 * argument,
            "options.rate": 2 * options["rate"],
            "tariff.fee": tariff.double,
            "on_class": self.through_class,
            "mass": 2 * self.mass,
            "config.fee": 2 * self.config["fee"],
            "shared.fee": 2 * SHARED["fee"],
            "model.masses[1][0]": 2 * self.model.masses[1, 0],
            "model.counts[1]": 2 * self.model.counts[1],
            "model.pair.second": 2 * self.model.pair.second,
            "motors[0].mass": self.motors[0].inertia,
            "motors[1].mass": self.motors[1].inertia,
            "own_tariff.fee": self.own_tariff.double,
        }

    @property
    def weight(self):
        return 9.8 * self.mass


@pytest.mark.parametrize("name", Plant().derived)
def test_a_value_reaches_what_is_derived_from_it_and_nothing_else(name):
    builder = builder_of(Plant)
    assert builder.parameter(builder.build()[0], name)[name] == 1
    (env,) = builder.build(changes_of({name: 2.5}))[0].layers
    assert env.derived == dict.fromkeys(env.derived, 2) | {name: 5}
    assert set(builder.build()[0].layers[0].derived.values()) == {2}
    assert not {"__setattr__", "__getattribute__"} & {*vars(Plant), *vars(Motor)}


def test_only_plain_numbers_are_listed_and_a_name_finds_the_others():
    builder = builder_of(Plant)
    stack, _ = builder.build()
    outline = builder.outline(stack)
    assert outline.parameters == {"argument": 1, "through_class": 2, "mass": 1}
    assert list(builder.parameter(stack, "model.counts")) == ["model.counts[0]", "model.counts[1]"]
    assert list(builder.parameter(stack, "config.free")) == ["config.fee"]
    assert not builder.parameter(stack, "nothing")


def test_a_number_that_cannot_be_set_is_refused():
    with pytest.raises(InputError, match="weight cannot be set"):
        stepper_of(Plant, changes_of({"weight": 3}))


def test_a_number_that_the_reset_overwrites_is_refused():
    class Task(Bet):
        def __init__(self):
            self.fee = 1.0

        def begin(self, seed):
            self.fee = 1.0

    with pytest.raises(InputError, match="fee cannot be set to 3"):
        cost_of(stepper_of(Task, changes_of({"fee": 3})))


def test_a_wrapper_has_parameters_too():
    changes = changes_of({"times": 3})
    assert cost_of(stepper_of(lambda: Repeat(Ticks(), 2), changes), horizon=5) == 15


PLANT = Plant()


@pytest.mark.parametrize("task", [PLANT, lambda: PLANT, lambda: copy.deepcopy(PLANT)], ids=["itself", "kept", "copied"])
def test_a_task_that_came_built_takes_no_value_since_what_it_derived_would_stay(task):
    builder = builder_of(task)
    with pytest.raises(InputError, match="only after"):
        builder.build(changes_of({"mass": 3}))
    assert builder.build()[0].layers[0].mass == 1


def heavy_cart(mass):
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.masscart = mass
    env.unwrapped.total_mass = mass + env.unwrapped.masspole
    return env


def test_the_mass_of_the_cart_changes_the_physics_of_cartpole():
    changes = changes_of({"masscart": 10})
    found = gym_stacks.rows_of(steps_of(stepper_of("gym:CartPole-v1", changes), 1, 500))
    assert found == gym_stacks.plain_loop(heavy_cart(10), 1, 500, lambda obs: 0)
    assert found != gym_stacks.plain_loop(heavy_cart(1), 1, 500, lambda obs: 0)


class Store(Ticks):
    def __init__(self):
        self.capacity = 1.0
        self.price = 1.0
        self.rent = 10 * self.capacity
        self.stock = self.capacity / 2

    def step(self, action):
        self.stock += 1
        return np.float32([self.stock]), -self.rent - self.price - np.random.random(), False, False, {}


def test_a_redrawn_value_renews_what_is_derived_and_leaves_the_state_and_the_noise():
    first = changes_of({"capacity": 2, "price": 1})
    _, _, unchanged = steps_of(stepper_of(Store, first), 4, 2)
    stepper = stepper_of(Store, first)
    steps_of(stepper, 4, 1)
    stepper.set(changes_of({"capacity": 3, "price": 5}))
    changed = stepper.step(np.zeros(1))
    assert changed.cost == pytest.approx(unchanged.cost + 10 + 4)
    assert changed.obs == unchanged.obs


class Fee(Bet):
    fee = 1.0

    def loss(self):
        return self.fee


def test_a_value_on_a_class_reaches_the_steps_and_is_taken_back():
    builder = builder_of(Fee)
    assert cost_of(Stepper(builder, changes_of({"fee": 2}), lambda seed, step: None)) == 2
    builder.build()
    assert Fee.fee == 1
