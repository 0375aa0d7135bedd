"""`animate`: chosen agents side by side, from the same start and with the same noise."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from rcai.analysis.summary import setting_label
from rcai.envs.simulator import prepare
from rcai.errors import InputError
from rcai.evaluation.grids import task_of
from rcai.evaluation.rollouts import EpisodeSet, Rollout, check_episodes, traces
from rcai.evaluation.saved import find_policy
from rcai.inputs import distinct_etas
from rcai.render.animation import SCENES, Clip, gif
from rcai.store import files
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder
from rcai.tasks import cliff

MAX_PANELS = 12


def animate(
    dir: files.StrPath = "results",
    *,
    eta: float | Iterable[float] | None = None,
    seed: int | None = None,
    variant: str | Sequence[str] | None = None,
    env_params: Mapping[str, float] | None = None,
    eval_seed: int = 0,
    deterministic: bool = False,
    output: files.StrPath | None = None,
) -> Path:
    """Write a GIF with a panel for each variant and η, and return its path.

    Each panel shows the training seed `seed`, by default the lowest, in episode 0 of `eval_seed`.
    """
    check_episodes(1, eval_seed)
    folder = Folder.open(dir)
    variants = folder.select(variant)
    envs = sorted({v.env for v in variants})
    if len(envs) > 1 or envs[0] not in SCENES:
        raise InputError(
            f"One GIF shows one of the tasks {', '.join(SCENES)}, not {' and '.join(envs)}. Use --variant."
        )
    path = folder.path / "figures" / f"{envs[0]}.gif" if output is None else files.output_path(output, ".gif")

    chosen = []
    for each in variants:
        held = sorted(agent for batch in BatchStore(folder, each).all() for agent in batch.agents)
        for value in dict.fromkeys(e for e, _ in held) if eta is None else distinct_etas(eta):
            lowest = next((s for e, s in held if e == value), 0)
            chosen.append((value, lowest if seed is None or each.is_exact else seed, each.name))
    if not 0 < len(chosen) <= MAX_PANELS:
        raise InputError(f"A GIF has 1 to {MAX_PANELS} panels, not {len(chosen)}. Choose with --eta and --variant.")

    clips = []
    for each, (value, trained_seed), policy in [find_policy(folder, *choice) for choice in chosen]:
        simulator, physics = prepare(task_of(each, None), env_params or {})
        rollout = Rollout(simulator, policy.actor, not deterministic)
        obs = traces(rollout, policy.weights, EpisodeSet(np.uint32(eval_seed)), physics, 1).obs[0]
        states = np.asarray(cliff.locate(obs) if each.env == "cliff" else obs)
        clips.append(Clip(each.name if each.is_exact else f"{each.name}, seed {trained_seed}", value, states, physics))
    caption = f"{setting_label(dict(env_params or {}))}; evaluation seed {eval_seed}"
    files.write_bytes(path, gif(envs[0], clips, caption))
    return path
