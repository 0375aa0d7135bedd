"""Train SAC agents with one runner, in its own environment, and print a line of JSON after each round.

The first round is the start-up, the warm-up and a few updates. Each later one waits for a line of input.
A round's `seconds` leave out its evaluation.
"""

import time

BEGAN = time.perf_counter()

import itertools  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402
from types import SimpleNamespace  # noqa: E402

import numpy as np  # noqa: E402

from experiments.benchmark.yardstick import mean_cost  # noqa: E402

FIRST_UPDATES = 20


def rejax_agents(job):
    """Vmapped over seeds; with several devices, a share of the seeds on each."""
    import jax
    import jax.numpy as jnp
    from gymnax.environments import Pendulum
    from rejax import SAC

    class OneFlag(Pendulum):
        """rejax expects the one end flag of gymnax 0.0.9, where gymnax 1.x has two."""

        def step(self, *arguments):
            obs, state, reward, *flags, info = super().step(*arguments)
            return obs, state, reward, flags[0] | flags[-1], info

    class FixedEntropy(SAC):
        """The others' fixed entropy weight, for which rejax has no option."""

        def update_alpha(self, ts, logprob):
            params = jax.tree.map(lambda x: jnp.full_like(x, np.log(job.epsilon)), ts.alpha_ts.params)
            return ts.replace(alpha_ts=ts.alpha_ts.replace(params=params))

    algo = FixedEntropy.create(
        env=OneFlag(),
        hidden_layer_sizes=(job.hidden, job.hidden),
        batch_size=job.batch_size,
        buffer_size=job.buffer_size,
        fill_buffer=job.warmup,
        learning_rate=job.lr,
        gamma=job.gamma,
        polyak=1 - job.tau,
    )
    keys = jax.vmap(jax.random.PRNGKey)(np.array(job.seeds))
    like = jax.eval_shape(lambda key: algo.train_iteration(algo.init_state(key)), keys[0])
    shapes, structure = jax.tree.flatten(like)
    # Counters stay shared, as in jax.vmap(algo.train): batched, they would turn its branches into selects.
    axes = [None if x.ndim == 0 and x.dtype.kind in "ib" else 0 for x in shapes]

    def start(key):
        return [jnp.asarray(x, to.dtype) for x, to in zip(jax.tree.leaves(algo.init_state(key)), shapes, strict=True)]

    def advance(leaves, steps):
        """The loop inside algo.train, cut into rounds."""
        state = jax.tree.unflatten(structure, leaves)
        return jax.tree.leaves(jax.lax.fori_loop(0, steps, lambda _, state: algo.train_iteration(state), state))

    start, advance = jax.vmap(start, out_axes=axes), jax.vmap(advance, (axes, None), axes)
    if jax.device_count() > 1:
        keys = keys.reshape(jax.device_count(), -1, 2)
        start, advance = jax.pmap(start), jax.pmap(advance, in_axes=(0, None))
    else:
        start, advance = jax.jit(start), jax.jit(advance)
    state = start(keys)

    @jax.jit
    def act(params, obs, key):
        return algo.actor.apply(params, obs, key, method="act")[:, 0]

    def train(steps):
        nonlocal state
        state = jax.block_until_ready(advance(state, steps))

    def policies():
        params = jax.device_get(jax.tree.unflatten(structure, state).actor_ts.params)
        for index in np.ndindex(keys.shape[:-1]):
            own = jax.device_put(jax.tree.map(lambda x, index=index: x[index], params))
            noise = iter(np.asarray(jax.random.split(jax.random.PRNGKey(0), 200)))
            yield lambda obs, own=own, noise=noise: np.asarray(act(own, obs, next(noise)))

    return train, policies


def sbx_agents(job):
    """One agent at a time. SBX compiles 20 updates into one call, which is still one a step."""
    import torch
    from sbx import SAC

    torch.set_num_threads(1)
    models = [
        SAC(
            "MlpPolicy",
            "Pendulum-v1",
            learning_rate=job.lr,
            buffer_size=job.buffer_size,
            learning_starts=job.warmup,
            batch_size=job.batch_size,
            tau=job.tau,
            gamma=job.gamma,
            train_freq=20,
            gradient_steps=20,
            ent_coef=job.epsilon,
            policy_kwargs={"net_arch": [job.hidden, job.hidden]},
            seed=seed,
        )
        for seed in job.seeds
    ]

    def train(steps):
        for model in models:
            model.learn(steps, reset_num_timesteps=False)

    def policies():
        return (lambda obs, model=model: model.predict(obs)[0][:, 0] for model in models)

    return train, policies


def rltools_agents(job):
    """One agent at a time. RLtools compiles into TMPDIR, and without a BLAS this fails."""
    from rltools import SAC

    module = SAC(
        {"path": Path(__file__).parent, "action_dim": 1, "observation_dim": 3},
        enable_evaluation=False,
        force_blas=True,
        GAMMA=job.gamma,
        ACTOR_BATCH_SIZE=job.batch_size,
        CRITIC_BATCH_SIZE=job.batch_size,
        ACTOR_HIDDEN_DIM=job.hidden,
        CRITIC_HIDDEN_DIM=job.hidden,
        ACTOR_TRAINING_INTERVAL=job.actor_every,
        CRITIC_POLYAK=1 - job.tau,
        N_ENVIRONMENTS=job.envs,
        N_WARMUP_STEPS=job.warmup,
        STEP_LIMIT=10**8,
        REPLAY_BUFFER_CAP=job.buffer_size,
        EPISODE_STEP_LIMIT=200,
        ALPHA=job.epsilon,
        ADAPTIVE_ALPHA=False,
        OPTIMIZER_ALPHA=job.lr,
    )
    states = [module.State(seed) for seed in job.seeds]

    def train(steps):
        for state in states:
            for _ in range(steps):
                state.step()

    def policies():
        return (lambda obs, state=state: 2 * np.concatenate([state.action(one) for one in obs]) for state in states)

    return train, policies


def rcai_agents(job):
    """Only timed: an agent in each lane, at the preset `fast`, which does the peers' work."""
    from experiments.benchmark.limits import updater
    from experiments.benchmark.runners import Work

    return updater(Work(job.hidden, len(job.seeds), job.batch_size), 1), None


AGENTS = {"rejax": rejax_agents, "sbx": sbx_agents, "rltools": rltools_agents, "rcai": rcai_agents}


def device_of(job):
    if job.peer == "rltools":
        return "cpu"
    import jax

    return jax.devices()[0].device_kind


def steps_within(seconds, train):
    began = time.perf_counter()
    train(2 * FIRST_UPDATES)
    return FIRST_UPDATES * max(2, round(2 * seconds / (time.perf_counter() - began)))


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # for what a peer prints
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    train, policies = AGENTS[job.peer](job)
    steps, began = job.warmup + FIRST_UPDATES, BEGAN
    for done in itertools.count():
        train(steps)
        line = {"seconds": time.perf_counter() - began, "updates": steps * len(job.seeds), "device": device_of(job)}
        line["cost"] = np.mean([mean_cost(act) for act in policies()]) if job.evaluate and done else None
        if not done:
            steps = job.steps or steps_within(job.seconds, train)
        print(json.dumps(line), file=answers, flush=True)
        if not sys.stdin.readline():
            return
        began = time.perf_counter()


main()
