"""The commands that would make a folder's rows again."""

import itertools
import json
from collections.abc import Mapping, Sequence

from rcai.hints import command, option_words
from rcai.limits import COST, SCENARIO
from rcai.stats.formatting import number
from rcai.stats.metrics import TAIL, Measures
from rcai.store.certificates import Attempt
from rcai.store.episodes import Evaluation, Way
from rcai.store.files import StrPath
from rcai.store.folder import Variant
from rcai.store.steps import Recording

_W = tuple[str, ...]
DEFAULT_DIR = "results"


def flag(name: str, value: str) -> _W:
    """An option and its value. A value that begins with a dash is joined on, or it would read as an option."""
    return (f"--{name}={value}",) if value.startswith("-") else (f"--{name}", value)


def solve_command(variant: Variant) -> str:
    """The command that makes an exact variant again."""
    settings = variant.settings
    etas = sorted({eta for request in variant.requested for eta in request["eta"]})
    words = ["--env", variant.env, "--eta", *map(number, etas)]
    for name in ("gamma", "epsilon", "tail"):
        words += () if settings.get(name) is None else flag(name, number(settings[name]))
    words += ["--limit", *settings["limit"]] if settings.get("limit") else []
    for name, value in (settings.get("env_params") or {}).items():
        words += flag("env-param", f"{name}={value}")
    return command(DEFAULT_DIR, "solve", *words, *flag("name", variant.name))


def train_like_command(dir: StrPath, variant: Variant, seeds: int, steps: int | None = None) -> str:
    """The command that trains a variant's values of η on so many seeds, and perhaps for other `steps`."""
    etas = sorted({eta for request in variant.requested for eta in request["eta"]})
    first = min(request["first_seed"] for request in variant.requested)
    words = [*flag("like", variant.name), "--eta", *map(number, etas), "--seeds", str(seeds)]
    words += ["--first-seed", str(first)] if first else []
    words += ["--steps", str(steps)] if steps else []
    return command(dir, "train", *words)


def report_command(variants: Sequence[Variant], baseline: str | None, baseline_eta: float, measures: Measures) -> str:
    """The command that writes this report again."""
    words = [word for variant in variants for word in flag("variant", variant.name)]
    words += flag("baseline", baseline) if baseline else ()
    words += flag("baseline-eta", number(baseline_eta)) if baseline_eta else ()
    words += ["--metric", *measures.asked] if list(measures.asked) != ["mean", "cvar"] else ()
    words += flag("tail", number(measures.tail)) if measures.tail != TAIL else ()
    words += flag("risk-eta", number(measures.risk_eta)) if measures.risk_eta is not None else ()
    words += flag("threshold", number(measures.threshold)) if measures.threshold is not None else ()
    words += flag("signal", measures.signal) if measures.signal != COST else ()
    words += ["--rewards"] if measures.words.rewards else []
    words += flag("unit", measures.words.unit) if measures.words.unit else ()
    return command(DEFAULT_DIR, "report", *words)


def episodes_command(recording: Recording) -> str:
    """The command that makes a recording again."""
    selection, evaluation = recording.selection, recording.tracks[0].evaluation
    words: list[object] = []
    for track, (name, eta) in zip(recording.tracks, [("variant", "eta"), ("baseline", "baseline-eta")], strict=False):
        words += [*flag(name, track.evaluation.variant.name), *flag(eta, str(track.eta))]
    way, first = evaluation.way, 1 + selection.usual[-1][1]
    words += option_words({"seed": selection.seeds if selection.has_given_seeds else None, "episodes": first})
    words += option_words({"worst": len(selection.worst), "episode": sorted({n for _, n in selection.named}) or None})
    words += option_words({"vary": evaluation.departures, "eval_seed": way.eval_seed or None})
    words += option_words({"deterministic": way.deterministic, "env_args": way.arguments})
    return command(DEFAULT_DIR, "episodes", *words)


def certify_commands(attempts: Sequence[Attempt], names: Mapping[str, str]) -> list[str]:
    """A command for each attempt whose agent is still there. `names` gives its variant, by its fingerprint."""
    lines = []
    for attempt in attempts:
        if attempt.fingerprint in names:
            words = ["--limit", *attempt.limits, *flag("variant", names[attempt.fingerprint])]
            words += ["--episodes", str(attempt.episodes)]
            words += ["--confidence", number(attempt.confidence)] if attempt.confidence != 0.95 else []
            words += ["--eval-seed", str(attempt.eval_seed)] if attempt.eval_seed else []
            for name, value in attempt.test_args.items():
                words += ["--test-arg", f"{name}={json.dumps(value)}"]
            lines.append(command(DEFAULT_DIR, "certify", *words))
    return list(dict.fromkeys(lines))


def robustness_commands(dir: StrPath, evaluations: Sequence[Evaluation]) -> list[str]:
    """One command for each grid of settings, naming all the variants that met it in the same way."""
    points: dict[tuple[str, Way, int, _W, _W], list[tuple[float, ...]]] = {}
    for part in evaluations:
        names = tuple(sorted(part.varied))
        signals = tuple(name for name in part.recorded if name not in (SCENARIO, "info.cost"))
        key = part.variant.name, part.way, part.episodes, signals, names
        points.setdefault(key, []).append(tuple(part.varied[name] for name in names))

    variants: dict[_W, list[str]] = {}
    for (variant, way, episodes, signals, names), own in points.items():
        manner: _W = ("--episodes", str(episodes))
        manner += ("--eval-seed", str(way.eval_seed)) if way.eval_seed else ()
        manner += ("--deterministic",) if way.deterministic else ()
        manner += tuple(map(str, option_words({"env_args": way.arguments})))
        manner += ("--signal", *signals) if signals else ()
        for grid in _grids(names, own):
            variants.setdefault(grid + manner, []).extend(flag("variant", variant))
    return [command(dir, "robustness", *words, *chosen) for words, chosen in variants.items()]


def _grids(names: _W, points: list[tuple[float, ...]]) -> list[_W]:
    """The `--vary` flags of one grid if the points fill it, and else those of each point."""
    axes = [sorted(set(values)) for values in zip(*points, strict=True)]
    if any(point not in points for point in itertools.product(*axes)):
        return [words for point in points for words in _grids(names, [point])]
    varied = [f"{name}={','.join(map(number, values))}" for name, values in zip(names, axes, strict=True)]
    return [tuple(word for axis in varied for word in ("--vary", axis))]
