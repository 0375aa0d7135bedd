"""Every generator of a Gym task follows the episode's seed, and no two give the same numbers."""

import functools
import random
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gym_stacks import cost_of, stepper_of
from host_tasks import Bet
from scipy import stats

IN_MODULE = np.random.default_rng(1)


class Everywhere(Bet):
    """It draws one number from each place where a task may keep a generator, and all were given the same seed."""

    on_class = np.random.default_rng(1)

    def __init__(self):
        self.plain = np.random.default_rng(1)
        self.old = np.random.RandomState(1)
        self.old_with_new_bits = np.random.RandomState(np.random.PCG64(1))
        self.philox = np.random.Generator(np.random.Philox(1))
        self.python = random.Random(1)
        self.deep = SimpleNamespace(markets=[{"noise": np.random.default_rng(1)}])
        self.frozen = stats.uniform()
        self.frozen.random_state = 1
        self.method = functools.partial(np.random.default_rng(1).uniform, 0, 1)
        enclosed = np.random.default_rng(1)
        self.closure = lambda: enclosed.random()
        self.space = gymnasium.spaces.Dict(part=gymnasium.spaces.Box(0, 1, (), np.float64))

    def begin(self, seed):
        self.renewed = np.random.RandomState(seed)

    def loss(self):
        held = [self.plain, self.old, self.old_with_new_bits, self.philox, self.python, self.deep.markets[0]["noise"]]
        others = [self.on_class, IN_MODULE, self.renewed, self.np_random, np.random, random]
        self.drawn = [each.random() for each in held + others]
        self.drawn += [self.frozen.rvs(), self.method(), self.closure(), float(self.space.sample()["part"])]
        return 0.0


def test_every_generator_follows_the_seed_and_is_independent_of_the_others():
    def draws(stepper, seeds):
        return np.array([(cost_of(stepper, seed), stepper.stack.layers[0].drawn)[1] for seed in seeds])

    found = draws(stepper_of(Everywhere), range(400))
    np.testing.assert_array_equal(draws(stepper_of(Everywhere), [399, 7, 0]), found[[399, 7, 0]])
    assert min(stats.kstest(column, "uniform").pvalue for column in found.T) > 1e-4
    assert abs(np.corrcoef(found.T) - np.eye(found.shape[1])).max() < 0.2


class Late(Bet):
    """It makes its generator only at a rare event."""

    rng = None

    def loss(self):
        if self.np_random_seed == 10:
            self.rng = np.random.default_rng(0)
        return 0.0 if self.rng is None else self.rng.random()


def test_a_generator_that_is_made_late_is_seeded_from_the_next_episode_on():
    stepper = stepper_of(Late)
    costs = [cost_of(stepper, seed) for seed in [*range(11), 20, 21, 20]]
    assert costs[-3] == costs[-1] != costs[-2]


def test_a_generator_in_a_module_that_a_step_imports_follows_the_seed(tmp_path, monkeypatch):
    class Task(Bet):
        def loss(self):
            import weather_of_a_task

            return weather_of_a_task.RNG.random()

    (tmp_path / "weather_of_a_task.py").write_text("import numpy\nRNG = numpy.random.default_rng()")
    monkeypatch.syspath_prepend(tmp_path)
    stepper = stepper_of(Task)
    costs = [cost_of(stepper, seed) for seed in (0, 1, 2, 1)]
    assert costs[1] == costs[3] != costs[2]


class Noise(Bet):
    def loss(self):
        return self.np_random.random()


class TakesNoSeed(gymnasium.Wrapper):
    def reset(self):
        return self.env.reset()


class Old:
    """It is written for the old Gym."""

    action_space = Bet.action_space

    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        return np.zeros(1)

    def step(self, action):
        return np.zeros(1), -self.rng.random(), True, {}


class Adapter(gymnasium.Env):
    """It takes a seed for an old task."""

    action_space = Bet.action_space

    def __init__(self):
        self.env = Old()

    def reset(self, seed=None, options=None):
        self.env.seed(seed + 1)
        return self.env.reset(), {}

    def step(self, action):
        return self.env.step(action)


@pytest.mark.parametrize(
    ("make", "offset"),
    [(lambda: TakesNoSeed(Noise()), 0), (lambda: gymnasium.Wrapper(Noise()), 0), (Old, 0), (Adapter, 1)],
)
def test_the_seed_reaches_a_task_however_it_takes_one(make, offset):
    assert cost_of(stepper_of(make), 12) == np.random.default_rng(12 + offset).random()


SEEDERS = {
    "np_random": lambda task, seed: (gymnasium.Env.reset(task, seed=seed), task.np_random)[1],
    "np.random": lambda task, seed: np.random.seed(seed) or np.random.random.__self__,
    "random": lambda task, seed: random.seed(seed) or random.random.__self__,
    "Generator": lambda task, seed: np.random.default_rng(seed),
    "RandomState": lambda task, seed: np.random.RandomState(seed),
    "Twister": lambda task, seed: np.random.Generator(np.random.MT19937(seed)),
    "Random": lambda task, seed: random.Random(seed),
}


@pytest.mark.parametrize("seeder", SEEDERS)
@pytest.mark.parametrize(("constant", "draws", "digests"), [(None, 1, 3), (None, 312, 3), (None, 0, 1), (42, 1, 1)])
def test_two_seeds_have_one_digest_only_if_they_drew_the_same_numbers(seeder, constant, draws, digests):
    class Task(Bet):
        def begin(self, seed):
            self.rng = SEEDERS[seeder](self, constant or seed)

        def loss(self):
            return sum(self.rng.random() for _ in range(draws))

    stepper = stepper_of(Task)
    found = {(cost_of(stepper, seed), stepper.generators.drawn_from())[1] for seed in (1, 2, 3)}
    assert len(found) == digests
    assert (found == {b""}) == (draws == 0)
