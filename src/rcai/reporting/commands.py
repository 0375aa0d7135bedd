"""The commands that a report gives: those that repeat its work, and those that its advice suggests."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rcai import learning
from rcai.hints import command
from rcai.limits import COST, SCENARIO
from rcai.stats.metrics import Measures
from rcai.store.batches import parent_store
from rcai.store.certificates import Attempt
from rcai.store.episodes import Evaluation, EvaluationProtocol
from rcai.store.files import StrPath
from rcai.store.folder import Folder, Variant
from rcai.store.steps import Recording

_NEW_FOLDER = "results"
"""The work is repeated in a folder of the default name, so that no command shows where this one lies."""


def making(folder: Folder, variant: Variant) -> Iterator[str]:
    """The commands that make a variant again, after those of the variant that it started from."""
    config = variant.config
    if variant.is_exact:
        problem = {name: variant.settings.get(name) for name in ("gamma", "epsilon", "tail", "limit", "env_params")}
        yield command(_NEW_FOLDER, "solve", env=config.env, eta=_etas(variant), **problem, name=variant.name)
        return
    options = {
        name: _as_option(name, value) for name, value in variant.settings.items() if name not in learning.FILLED_IN
    }
    if config.algo == "constant":  # only a search makes it
        return
    if not variant.is_trained:
        of_the_task = {
            name: options[name] for name in options if not name.startswith(("algo", "controller", "results"))
        }
        yield command(_NEW_FOLDER, "add", config.controller, **of_the_task, name=variant.name)
        return

    if (parent := parent_store(folder, variant)) is not None:
        yield from making(folder, parent.variant)
    options |= {
        "episodic": config.episodic,
        "from_variant": (variant.parent and variant.parent.name) or variant.requested[0].get("from"),
        "name": variant.name,
    }
    for request in variant.requested:
        if not any(_agents(request) < _agents(other) for other in variant.requested):
            agents = {
                "eta": sorted(request["eta"]),
                "seeds": request["seeds"],
                "first_seed": request["first_seed"] or None,
            }
            yield command(_NEW_FOLDER, "train", **agents, preset="auto" if config.auto else "fast", **options)


def _etas(variant: Variant) -> list[float]:
    return sorted({eta for eta, _ in variant.requested_agents})


def _agents(request: Mapping[str, Any]) -> set[tuple[float, int]]:
    first = request["first_seed"]
    return set(itertools.product(request["eta"], range(first, first + request["seeds"])))


def _as_option(name: str, value: Any) -> Any:
    """A truth value of a user's learner has no flag of its own, and may be true by default, so it is spelled out."""
    if not isinstance(value, bool):
        return value
    is_built_in = any(name in learning.LEARNERS[algo].Settings.model_fields for algo in learning.LEARNERS)
    return value if is_built_in else str(value).lower()


def training_more(dir: StrPath, variant: Variant, seeds: int, steps: int | None = None) -> str:
    """The command that trains a variant's values of η on so many seeds, and perhaps for other `steps`."""
    first_seed = min(seed for _, seed in variant.requested_agents) or None
    return command(dir, "train", like=variant.name, eta=_etas(variant), seeds=seeds, first_seed=first_seed, steps=steps)


def evaluating(evaluations: Sequence[Evaluation], dir: StrPath = _NEW_FOLDER) -> list[str]:
    """A `robustness` command for each grid of parameters, which names all the variants that met that grid."""
    points: dict[tuple[str, EvaluationProtocol, int, tuple[str, ...], tuple[str, ...]], list[tuple[float, ...]]] = {}
    for each in evaluations:
        if each.variant.is_results:
            continue
        signals = tuple(name for name in each.recorded if name not in (SCENARIO, "info.cost"))
        varied = tuple(sorted(each.varied))
        key = each.variant.name, each.protocol, each.episodes, signals, varied
        points.setdefault(key, []).append(tuple(each.varied[name] for name in varied))

    requests: dict[str, dict[str, Any]] = {}
    for (variant, protocol, episodes, signals, varied), values in points.items():
        for vary in _grids(varied, values):
            options = {"vary": vary, "episodes": episodes, **_protocol_options(protocol), "signal": signals}
            requests.setdefault(repr(options), options | {"variant": []})["variant"].append(variant)
    return [command(dir, "robustness", **options) for options in requests.values()]


def _grids(names: Sequence[str], points: list[tuple[float, ...]]) -> list[dict[str, list[float]]]:
    """One grid if the points fill it, and otherwise a grid for each point."""
    axes = [sorted(set(values)) for values in zip(*points, strict=True)]
    if all(point in points for point in itertools.product(*axes)):
        return [dict(zip(names, axes, strict=True))]
    return [grid for point in points for grid in _grids(names, [point])]


def _protocol_options(protocol: EvaluationProtocol) -> dict[str, Any]:
    return {
        "eval_seed": protocol.eval_seed or None,
        "deterministic": protocol.deterministic,
        "env_args": protocol.arguments,
    }


def data_argument(variant: Variant) -> str:
    """Guess which argument chooses a task's data: its only one that is text, or else its only one, or else "NAME"."""
    given = variant.config.env_args or variant.policy.get("default_args", {})
    names = [name for name, value in given.items() if isinstance(value, str)] or list(given)
    return str(names[0]) if len(names) == 1 else "NAME"


def certifying(attempt: Attempt, variant: str) -> str:
    """The command that repeats an attempt at a certificate, for the variant that now holds its agent."""
    options = {"limit": attempt.limits, "variant": variant, "episodes": attempt.episodes}
    options |= {"confidence": attempt.confidence, "eval_seed": attempt.eval_seed or None}
    return command(_NEW_FOLDER, "certify", **options, test_args=attempt.test_args)


def recording_again(recording: Recording) -> str:
    """The `episodes` command that records the same steps."""
    selection, (policy, *baseline) = recording.selection, recording.tracks
    options: dict[str, Any] = {"variant": policy.evaluation.variant.name, "eta": policy.eta}
    for track in baseline:
        options |= {"baseline": track.evaluation.variant.name, "baseline_eta": track.eta}
    options |= {
        "seed": selection.seeds if selection.has_given_seeds else None,
        "episodes": 1 + selection.usual[-1][1],
        "worst": len(selection.worst),
        "episode": sorted({episode for _, episode in selection.named}),
        "vary": policy.evaluation.departures,
    }
    return command(_NEW_FOLDER, "episodes", **options, **_protocol_options(policy.evaluation.protocol))


def reporting(variants: Sequence[Variant], baseline: str | None, baseline_eta: float, measures: Measures) -> str:
    """The command that writes the same report."""
    return command(
        _NEW_FOLDER,
        "report",
        variant=[variant.name for variant in variants],
        baseline=baseline,
        baseline_eta=baseline_eta or None,
        metric=measures.asked,
        tail=measures.tail,
        risk_eta=measures.risk_eta,
        threshold=measures.threshold,
        signal=None if measures.signal == COST else measures.signal,
        rewards=measures.words.rewards,
        unit=measures.words.unit,
    )
