"""Take the fingerprint of a user's task, or of a controller on a task, and check the code against it later.

An equal program settles the question exactly, and needs no compilation. Only where the program is not
equal, as on another processor or release of JAX, are a few episodes run and compared.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcai import devices
from rcai.envs.acting import COST, Decision, Draw, Play, Player, View
from rcai.envs.check import check_dynamics
from rcai.envs.sealed import in_float64
from rcai.envs.simulator import Physics, Simulator, prepare
from rcai.envs.spaces import Actions, flatten_observation
from rcai.envs.task import HORIZON, Task
from rcai.errors import InputError
from rcai.store.fingerprints import Episodes, Fingerprint, Program
from rcai.usercode.origins import blame
from rcai.usercode.programs import program_of

Control = Callable[[Any, jax.Array, jax.Array, jax.Array], Any]
"""(obs, key, time, spent) → action. Where there is none, actions are random."""

_STEPS = 1000
_FEWEST_EPISODES = 8
_MOST_EPISODES = 16
_MOST_STRETCHES = 16
_EPSILON = float(np.finfo(np.float32).eps)
_NUDGE = 8
"""In units of the last bit: more than another processor's rounding changes a state in one step."""


def fixed_part(task: Task, values: Mapping[str, Any]) -> dict[str, float]:
    """Those parameters that Python code can branch on. All values of the others share one program.

    A faulty one is passed over, for whoever sets it to refuse.
    """
    fixed: dict[str, float] = {}
    for given, value in values.items():
        with suppress(InputError):
            task.with_parameters({given: value})
            fixed |= {name: number for name, number in task.named({given: value}).items() if not task.is_traced(name)}
    return fixed


def behaviour(task: Task, control: Control | None = None) -> Program:
    """Equal, within one process, for two tasks or controllers that act alike."""
    program = _program(task, control)
    if not program.calls_python:
        return program
    task = task if HORIZON in task.parameters else task.with_parameters({HORIZON: _STEPS // _MOST_EPISODES})
    results = hashlib.sha256(repr(_episodes(task, control).means).encode()).hexdigest()
    return dataclasses.replace(program, results=results)


def take_fingerprint(task: Task, env_args: Mapping[str, Any], control: Control | None = None) -> Fingerprint:
    parameters = dict(task.overrides) | {HORIZON: task.horizon}
    task = _bare(task).with_parameters(parameters)
    return Fingerprint(dict(env_args), parameters, _program(task, control), _episodes(task, control))


def difference(kept: Fingerprint, task: Task, control: Control | None = None) -> str | None:
    """How `task`, built with the fingerprint's `env_args`, now departs from it. None if rounding explains all."""
    task = _bare(task).with_parameters(kept.parameters)
    program = _program(task, control)
    if kept.program.is_same(program):
        return None
    return kept.program.difference(program) or kept.episodes.difference(_episodes(task, control))


def check_fingerprint(name: str, kept: Fingerprint, task: Task, control: Control | None = None) -> None:
    if how := difference(kept, task, control):
        raise InputError(
            f"{name} no longer behaves as it did when its variant was made: {how}. Its kept files are the same, so it "
            "depends on something else, such as an installed package, an environment variable, or a file that it "
            "lists, finds in the current folder or opens in compiled code. Put that back, or train under a new --name."
        )


def _bare(task: Task) -> Task:
    """Without what rcai's settings add to the user's code."""
    return dataclasses.replace(
        task, overrides=(), truncate_at_limit=False, one_hot=False, masked=False, horizon_is_measured=False
    )


def _program(task: Task, control: Control | None) -> Program:
    if task.on_host:
        return _host_program(task, control)
    own = _bare(task)
    fixed = fixed_part(task, dict(task.overrides))
    changed = {name: value for name, value in fixed.items() if value != own.parameters.get(name)}
    return _traced(own.with_parameters(changed), control)


@cache
def _traced(task: Task, control: Control | None) -> Program:
    check_dynamics(task, ())
    actions = task.actions
    # The defaults and the bounds are no inputs of a step, so they join its constants.
    defaults = [*task.parameters.values(), *getattr(actions, "low", ()), *getattr(actions, "high", ()), actions.size]

    def first_steps(key: jax.Array, physics: Physics, action: jax.Array, time: jax.Array, spent: jax.Array) -> Any:
        obs, state = task.reset(key, physics)
        if control is not None:
            return control(jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), obs), key, time, spent)
        step = task.step(key, jax.tree.map(jnp.asarray, state), action, physics)
        return obs, state, task.reset(key, physics, training=True), step, [np.float32(each) for each in defaults]

    key = jax.eval_shape(jax.random.key, 0)
    action = jax.eval_shape(actions.idle)
    with blame(task.name, "tracing it"), task.arithmetic() if task.float64 else nullcontext():
        return program_of(first_steps, key, task.physics, action, np.int32(0), np.float32(0))


@cache
def _episodes(task: Task, control: Control | None) -> Episodes:
    """Each episode has a twin whose state is nudged at every step, to show how far rounding can carry it."""
    if task.on_host:
        return _host_episodes(task, control)
    own = _bare(task)
    simulator, physics = prepare(own, {name: x for name, x in task.overrides if x != own.parameters.get(name)})
    with blame(task.name, "running an episode"):
        figures, parted = devices.interruptibly(lambda: jax.device_get(_compiled(simulator, control)(physics)))
    stretches = np.array_split(np.arange(task.horizon), min(task.horizon, _MOST_STRETCHES))
    means, slack = {}, {}
    for name, values in figures.items():
        measured = [_measure(values[:, steps].astype(float)) for steps in stretches]
        means[name] = [[float(f"{mean:.9g}") for mean in each] for each, _ in measured]
        slack[name] = [float(f"{each:.3g}") for _, each in measured]
    ends = [int(steps[-1]) + 1 for steps in stretches]
    generator = repr([jax.config.values.get(name) for name in ("jax_default_prng_impl", "jax_threefry_partitionable")])
    return Episodes(generator, ends, means, slack, [bool(parted[:, :end].any()) for end in ends])


def _host_program(task: Any, control: Control | None) -> Program:
    """Only episodes show what a host task does. One that does not repeat them is like no other build of itself."""
    with_length = task if HORIZON in task.parameters else task.with_parameters({HORIZON: _STEPS // _MOST_EPISODES})
    is_comparable = control is not None or with_length.findings.repeats
    spaces = repr((_bare(task).parameters, task.actions, is_comparable or id(task.env)))
    return Program("on the host", hashlib.sha256(spaces.encode()).hexdigest()[:20], (), calls_python=True)


def _host_episodes(task: Any, control: Control | None) -> Episodes:
    episodes = task.findings.episodes
    figures = {
        "the cost": [[now.cost for now in each] for each in episodes],
        "the observation": [[np.mean(np.abs(now.flat) + now.flat / 2) for now in each] for each in episodes],
    }
    if control is not None:
        figures["the action"] = [np.abs(each) + each / 2 for each in control()]
    if not task.findings.repeats:
        return Episodes("", [], {}, {}, [])
    means = {
        name: [[float(f"{np.mean(each, dtype=float):.9g}") for each in values]] for name, values in figures.items()
    }
    slack = {name: [float(f"{1e-5 * np.nan_to_num(np.abs(each)).max():.3g}")] for name, each in means.items()}
    return Episodes("", [max(map(len, episodes)) - 1], means, slack, [False])


def _measure(values: np.ndarray) -> tuple[np.ndarray, float]:
    """From [episode, step, twin]: each episode's mean, and how far rounding may move it."""
    with np.errstate(invalid="ignore"):
        means = values.mean(axis=1)
    finite = np.where(np.isfinite(values), values, 0.0)
    plain, nudged = finite[..., 0], finite[..., 1]
    from_the_state = 4 * np.abs(nudged - plain).mean(axis=1).max()
    # A large constant in a cost earns only the last bits of its float32, and what varies earns more.
    from_the_last_bits = 4 * _EPSILON * np.abs(plain).mean(axis=1).max()
    from_functions = 1e-3 * plain.std(axis=0).mean()
    return means[:, 0], float(from_the_state + from_the_last_bits + from_functions)


class _Draws(NamedTuple):
    """The chance in one episode. NumPy draws it, since JAX's generator would double the time to compile."""

    reset_seed: Any
    seeds: Any
    """[step, 2], for the controller and for the task."""
    actions: Any
    """[step, action], from −1 to 1."""
    nudges: Any
    """[step]"""


@cache
def _compiled(simulator: Simulator, control: Control | None) -> Callable[[Physics], Any]:
    horizon = simulator.task.horizon
    count = min(max(_STEPS // horizon, _FEWEST_EPISODES), _MOST_EPISODES)
    random = np.random.RandomState(0)  # unlike `default_rng`, it draws alike in every release of NumPy
    draws = _Draws(
        reset_seed=random.randint(2**31, size=count, dtype=np.int32),
        seeds=random.randint(2**31, size=(count, horizon, 2), dtype=np.int32),
        actions=random.uniform(-1, 1, (count, horizon, simulator.task.actions.size)).astype(np.float32),
        nudges=random.choice([-_NUDGE, _NUDGE], (count, horizon)).astype(np.float32),
    )
    options = devices.compiler_options(jax.local_devices()[0], brief=True)
    return partial(jax.jit(jax.vmap(partial(_twins, simulator, control), (0, None)), compiler_options=options), draws)


@dataclasses.dataclass(frozen=True)
class _Steering:
    """The policy of `control`, or else of the random actions that were drawn."""

    actions: Actions
    control: Control | None

    def start(self) -> tuple[()]:
        return ()

    def act(self, params: None, memory: tuple[()], view: View, noise: _Draws) -> Decision:
        if self.control is None:
            return Decision(self.actions.decode(noise.actions))
        return Decision(self.control(view.obs, jax.random.key(noise.seeds[0]), view.time, view.spent))


def _twins(simulator: Simulator, control: Control | None, draws: _Draws, physics: Physics) -> Any:
    """An episode and its twin: their figures [step, twin], and whether their states have parted [step]."""
    player = Player(simulator, _Steering(simulator.task.actions, control))
    nudged = partial(in_float64, _nudged) if simulator.task.float64 else _nudged

    def step(now: _Draws, nudge: jax.Array, play: Play) -> tuple[Play, Any]:
        play, taken = player.step(None, physics, play, Draw(jax.random.key(now.seeds[1]), now))
        figures = {"the cost" if name == COST else name: cost for name, cost in taken.costs.items()}
        figures["the observation"] = _one_number(taken.next_obs)
        figures["the share of steps before the end"] = jnp.float32(1)
        if control is not None:
            figures["the action"] = _one_number(taken.action)
        state, numbers = nudged(play.episode.state, nudge * taken.alive)
        play = play._replace(episode=play.episode._replace(state=state))
        return play, jax.tree.map(lambda value: jnp.where(taken.alive, value, 0.0), (figures, numbers))

    def both(plays: Play, now: _Draws) -> tuple[Play, Any]:
        plays, (figures, numbers) = jax.vmap(partial(step, now))(jnp.arange(2) * now.nudges, plays)
        gaps = [(jnp.abs(pair[1] - pair[0]).max(), jnp.abs(pair).max()) for pair in numbers]
        return plays, (figures, gaps)

    pair = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), player.start(jax.random.key(draws.reset_seed), physics))
    figures, gaps = jax.lax.scan(both, pair, draws._replace(reset_seed=None))[1]
    parted = jnp.zeros(simulator.task.horizon, bool)
    for gap, size in gaps:
        parted |= gap > 0.01 * jnp.nanmax(size)
    return figures, parted


def _one_number(values: Any) -> jax.Array:
    """A weighted mean of magnitudes, and half as much of signs, so that no two terms cancel."""
    flat = flatten_observation(values)
    return jnp.mean(np.linspace(1, 2, flat.size, dtype=np.float32) * (jnp.abs(flat) + flat / 2))


def _nudged(state: Any, last_bits: jax.Array) -> tuple[Any, list[jax.Array]]:
    """The state as rounding might have left it, and its arrays of numbers as float32."""

    def nudged(leaf: jax.Array) -> jax.Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        moved = leaf + leaf * last_bits * jnp.finfo(leaf.dtype).eps
        return jnp.where(leaf == jnp.round(leaf), leaf, moved).astype(leaf.dtype)  # every processor counts alike

    numbers = [leaf for leaf in jax.tree.leaves(state) if leaf.size and jnp.issubdtype(leaf.dtype, jnp.number)]
    return jax.tree.map(nudged, state), [jnp.real(leaf).astype(jnp.float32) for leaf in numbers]
