"""A parameter of a Gym task gives the physics that its name says."""

import dataclasses
from types import SimpleNamespace
from typing import NamedTuple

import gym_stacks
import gymnasium
import numpy as np
import pytest
from gym_stacks import Once, Repeat, Ticks, changes_of, copy_of, cost_of, maker_of, moments, outline_of

from rcai import InputError
from rcai.tasks.gym.playing import Copy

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


class Plant(Once):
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
    maker = maker_of(Plant)
    assert maker.parameter(name)[name].default == 1
    env = maker.build(changes_of({name: 2.5}))
    assert env.derived == dict.fromkeys(env.derived, 2) | {name: 5}
    assert not maker.outline(env).set_late
    assert set(maker.build().derived.values()) == {2}
    assert not {"__setattr__", "__getattribute__"} & {*vars(Plant), *vars(Motor)}


def test_only_plain_numbers_are_listed_and_a_name_finds_the_others():
    maker = maker_of(Plant)
    outline = outline_of(maker)
    assert (outline.arguments, outline.attributes) == ({"argument": 1}, {"through_class": 2, "mass": 1})
    assert list(maker.parameter("model.counts")) == ["model.counts[0]", "model.counts[1]"]
    assert list(maker.parameter("config.free")) == ["config.fee"]
    assert not maker.parameter("nothing")


def test_a_number_that_cannot_be_set_is_refused():
    with pytest.raises(InputError, match="weight cannot be set"):
        copy_of(Plant, changes_of({"weight": 3}))


def test_a_wrapper_has_parameters_too():
    changes = changes_of({"times": 3})
    assert cost_of(copy_of(lambda: Repeat(Ticks(), 2), changes), horizon=5, changes=changes) == 15


def test_a_task_that_came_built_gets_its_value_late_and_loses_it_again():
    maker = maker_of(motor := Plant())
    assert maker.outline(maker.build(changes_of({"mass": 3}))).set_late == {"mass"}
    assert motor.mass == 3
    assert maker.build().mass == 1


def heavy_cart(mass):
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.masscart = mass
    env.unwrapped.total_mass = mass + env.unwrapped.masspole
    return env


def test_the_mass_of_the_cart_changes_the_physics_of_cartpole():
    changes = changes_of({"masscart": 10})
    found = gym_stacks.rows_of(moments(copy_of("gym:CartPole-v1", changes), 1, 500, changes))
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


@pytest.mark.parametrize(("name", "is_built_again"), [("price", False), ("capacity", True)])
def test_a_drawn_value_needs_a_new_copy_only_if_the_constructor_reads_it(name, is_built_again):
    copy = copy_of(Store, changes_of({name: 2}, drawn=True))
    assert copy.suits(changes_of({name: 3}, drawn=True)) != is_built_again
    assert not copy.suits(changes_of({name: 3}))


def test_a_redrawn_value_renews_what_is_derived_and_leaves_the_state_and_the_noise():
    first = changes_of({"capacity": 2, "price": 1}, drawn=True)
    _, _, unchanged = moments(copy_of(Store, first), 4, 2, first)
    copy = copy_of(Store, first)
    moments(copy, 4, 1, first)
    copy.set(changes_of({"capacity": 3, "price": 5}, drawn=True))
    changed = copy.step(np.zeros(1))
    assert changed.cost == pytest.approx(unchanged.cost + 10 + 4)
    assert changed.obs == unchanged.obs


class Fee(Once):
    fee = 1.0

    def cost(self):
        return self.fee


def test_a_copy_keeps_its_values_when_another_is_built():
    maker = maker_of(Fee)
    changes = changes_of({"fee": 2})
    copy = Copy(maker, outline_of(maker), changes, lambda seed, step: None)
    assert maker.parameter("fee")["fee"].default == 1
    assert cost_of(copy, changes=changes) == 2
    maker.build()
