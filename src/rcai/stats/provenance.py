"""Say when agents that are set side by side were trained by different code."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rcai.notices import Notice
from rcai.store.agents import Batch
from rcai.store.folder import Variant


def mixed_code(variant: Variant, batches: Iterable[Batch]) -> Notice | None:
    """A notice that names the seeds of each code, if one version of rcai trained these agents with several."""
    versions: dict[str, dict[str, set[tuple[float, int]]]] = {}
    for batch in batches:
        for code in batch.code:
            version, _, digest = code.rpartition(":")
            versions.setdefault(version, {}).setdefault(digest, set()).update(batch.agents)
    sources = [
        f"{_agents(agents, set.union(*digests.values()))} from {version}:{digest}"
        for version, digests in versions.items()
        if len(digests) > 1
        for digest, agents in digests.items()
    ]
    if not sources:
        return None
    fact = (
        f"The agents of {variant.name} came from different learner code under one version number, and are pooled: "
        f"{'; '.join(sources)}."
    )
    return Notice("mixed-code", fact, "If the edit changes learning, train them again under a new --name.")


def _agents(agents: set[tuple[float, int]], everyone: set[tuple[float, int]]) -> str:
    """Names agents by their seeds, and by their η too unless they are all the agents of those seeds."""
    seeds = {seed for _, seed in agents}
    if all(agent in agents for agent in everyone if agent[1] in seeds):
        return _seeds(sorted(seeds))
    etas = sorted({eta for eta, _ in agents})
    return " and ".join(f"{_seeds(sorted(s for e, s in agents if e == eta))} at η = {eta:g}" for eta in etas)


def _seeds(seeds: Sequence[int]) -> str:
    """Such as "seeds 0 to 9, 12"."""
    runs: list[list[int]] = []
    for seed in seeds:
        if runs and seed == runs[-1][-1] + 1:
            runs[-1].append(seed)
        else:
            runs.append([seed])
    words = [f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(words)}"


def edits(variants: Iterable[Variant]) -> list[list[Variant]]:
    """The groups of variants that differ only in an edit of a user's learner."""
    groups: dict[str, list[Variant]] = {}
    for variant in variants:
        if variant.settings.get("algo_hash"):
            unedited = replace(variant, settings=variant.settings | {"algo_hash": None})
            groups.setdefault(unedited.identity, []).append(variant)
    return [group for group in groups.values() if len({variant.identity for variant in group}) > 1]
