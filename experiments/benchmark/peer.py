"""Train SAC agents with a peer, in that peer's environment, and print a line of JSON after each round.

The first round is the warm-up and a few updates, so it holds the compilation. `seconds` counts
from the start of this script and leaves out evaluation.
"""

import time

BEGAN = time.perf_counter()

import json  # noqa: E402
import sys  # noqa: E402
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


def gym_agents(job):
    """SBX and Stable-Baselines3 train one agent at a time."""
    import torch

    torch.set_num_threads(1)
    if job.peer == "sbx":
        from sbx import SAC
    else:
        from stable_baselines3 import SAC
    together = 20 if job.peer == "sbx" else 1  # SBX compiles several updates into one call: still one a step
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
            train_freq=together,
            gradient_steps=together,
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


def device_of(job):
    if job.peer == "sb3":
        return "cpu"
    import jax

    return jax.devices()[0].device_kind


def steps_within(seconds, train):
    began = time.perf_counter()
    train(2 * FIRST_UPDATES)
    return FIRST_UPDATES * max(2, round(2 * seconds / (time.perf_counter() - began)))


def main():
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    train, policies = (rejax_agents if job.peer == "rejax" else gym_agents)(job)
    steps, off_the_clock = job.warmup + FIRST_UPDATES, 0.0
    for done in range(1 + job.rounds):
        train(steps)
        now = time.perf_counter()
        cost = np.mean([mean_cost(act) for act in policies()]) if job.evaluate and done else None
        line = {"seconds": now - BEGAN - off_the_clock, "updates": steps * len(job.seeds), "cost": cost}
        print(json.dumps(line | {"device": device_of(job)}), flush=True)
        if not done:
            steps = job.steps or steps_within(job.seconds, train)
        off_the_clock += time.perf_counter() - now


main()
