"""`animate`: chosen agents side by side, from the same start and with the same noise."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rcai.errors import InputError
from rcai.evaluation.evaluator import EpisodeSet, Job
from rcai.evaluation.export.replacing import check_replaceable, marked_gif
from rcai.evaluation.held_out import task_of
from rcai.evaluation.jax_episodes import JaxEvaluator
from rcai.evaluation.rollouts import check_episodes, variant_evaluator
from rcai.evaluation.saved import find_policy
from rcai.inputs import distinct_etas
from rcai.reporting.figures.animation import Clip, gif
from rcai.stats.formatting import setting_label
from rcai.store import files
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder, Variant
from rcai.tasks import BUILT_IN, built_in
from rcai.tasks.builtin.spec import Scene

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

    All the panels show one episode: the first that `robustness` gives the lowest of their training seeds.

    Args:
        dir: The results folder.
        eta: Draw a panel for each of these. By default, all.
        seed: The training seed to show. By default, the lowest.
        variant: Only these variants. By default, all.
        env_params: Change these parameters of the task.
        eval_seed: The seed of the episode's start and noise.
        deterministic: Take each policy's most likely action, and do not sample.
        output: The GIF to write. By default, it goes into the folder's figures/.
    """
    check_episodes(1, eval_seed)
    given = None if output is None else files.output_path(output, ".gif")
    folder = Folder.open(dir)
    variants = [each for each in folder.select(variant) if variant or each.is_trained or each.is_exact]
    scene = _scene(variants)
    default = folder.path / "figures" / f"{variants[0].env}.gif"
    path = given or default
    if path != default:
        check_replaceable(path)

    chosen = []
    for each in variants:
        held = sorted(BatchStore(folder, each).statuses())
        for value in dict.fromkeys(e for e, _ in held) if eta is None else distinct_etas(eta):
            lowest = next((s for e, s in held if e == value), 0)
            chosen.append((value, lowest if seed is None or each.is_exact else seed, each.name))
    if not 0 < len(chosen) <= MAX_PANELS:
        raise InputError(f"A GIF has 1 to {MAX_PANELS} panels, not {len(chosen)}. Choose with --eta and --variant.")
    found = [find_policy(folder, *choice) for choice in chosen]
    shared_seed = min((agent[1] for each, agent, _ in found if each.is_trained), default=0)
    episodes = EpisodeSet(eval_seed, shared_seed)

    clips = []
    for each, (value, trained_seed), policy in found:
        evaluator = variant_evaluator(BatchStore(folder, each), task_of(each, None), env_params or {}, deterministic)
        assert isinstance(evaluator, JaxEvaluator)  # the task is built in
        obs = evaluator.trace(Job(policy.weights, episodes), 1).obs[0]
        title = each.name if each.is_exact else f"{each.name}, seed {trained_seed}"
        clips.append(Clip(title, value, obs, evaluator.task_params))
    setting = setting_label(dict(env_params or {}))
    label = f"{setting}; episode 0 of training seed {shared_seed}, evaluation seed {eval_seed}"
    files.write_bytes(path, marked_gif(gif(*scene, clips, label)))
    return path


def _scene(variants: Sequence[Variant]) -> Scene:
    if not variants or not all(each.is_trained or each.is_exact for each in variants):
        raise InputError("A GIF shows trained and exact policies, and no controller. Choose those with --variant.")
    envs = sorted({each.env for each in variants})
    if len(envs) == 1 and (known := built_in(envs[0])) and known.scene:
        return known.scene
    drawn = [name for name in BUILT_IN if (known := built_in(name)) and known.scene]
    cure = "Use --variant." if {*envs} & {*drawn} else "`rcai plot` draws figures of any task."
    raise InputError(f"One GIF shows one of the tasks {', '.join(drawn)}, not {' and '.join(envs)}. {cure}")
