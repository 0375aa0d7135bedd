"""Do the learners reach the closed forms of the probes? 10 seeds each."""

import jax
import jax.numpy as jnp
import numpy as np
from rcai.envs.registry import load_task, locate

import rcai
from experiments.measure import ROOT, save
from experiments.probes import gamble_optimum, lottery_value
from rcai.store.folder import Folder
from rcai.training import program
from rcai.training.settings import resolve

PROBES, FOLDER, SEEDS = ROOT / "experiments" / "probes.py", ROOT / "runs" / "closed-forms", 10
ETAS = (-1.0, 0.0, 1.0)


def row(task, learner, eta, exact, learned):
    errors = 100 * (np.asarray(learned) / exact - 1)
    figures = {"exact": exact, "learned": np.mean(learned), "error_percent": errors.mean()}
    return {"task": task, "learner": learner, "eta": eta, **figures, "worst_seed_percent": abs(errors).max()}


def lottery(eta=0.5):
    """A finished agent keeps no critic, so this drives the learner itself."""
    task = load_task(*locate(f"{PROBES}:Lottery"))
    learner, hyper = program.build(resolve({"env": task.name})[0], task)

    @jax.jit
    def value(seed):
        carry = program.start_agent(learner, seed, jnp.float32(eta), hyper)
        state = program.advance_agent(learner, carry, hyper, jnp.int32(0), hyper.iterations).state
        batch = learner.replay.sample(state.experience.buffer, hyper.iterations, jnp.arange(5000, dtype=jnp.uint32))
        return learner.q_values(state.learned.critics.weights, batch.obs, batch.action).mean()

    learned = [float(value(np.uint32(seed))) for seed in range(SEEDS)]
    return row("lottery value", "rsac stable", eta, lottery_value(0.1, 10, eta), learned)


def gamble(name, **options):
    rcai.train(FOLDER, env=f"{PROBES}:Gamble", eta=ETAS, seeds=SEEDS, name=name, **options)
    gamma = Folder(FOLDER).variants()[name].settings["gamma"]
    for eta in ETAS:
        stakes = [rcai.load_policy(FOLDER, eta, seed, name)(np.zeros(2)).item() for seed in range(SEEDS)]
        yield row("gamble stake", name, eta, gamble_optimum(eta, gamma), stakes)


rows = [lottery(), *gamble("rsac stable, value network", value_network=True)]
# Episodes of two steps: the default of 16 an update suits the pendulum's 200.
for lr in (0.003, 0.001):
    rows += gamble(f"rspg paper, lr {lr}", algo="rspg", loss="paper", batch_size=256, steps=1_000_000, lr=lr)
save("closed-forms", rows)
