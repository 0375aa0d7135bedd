"""Which cell is compared with which baseline, and whether over seeds or as fixed policies."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rcai.stats.comparisons import FixedPair, Pair, seeds_suffice
from rcai.stats.summary import Cell
from rcai.stats.variants import grouped, is_neutral, task_of
from rcai.store.folder import Variant


class Unmatched(NamedTuple):
    """A row without a baseline."""

    cell: Cell
    baseline: Variant
    reason: str
    """"task", "eta", "conditions" or "episodes": the first thing in which the baseline's rows differ."""
    baseline_episodes: int = 0


def match(
    cells: Sequence[Cell], certified: Sequence[Cell], baseline: Variant | None, eta: float
) -> tuple[list[Pair], list[Unmatched]]:
    """Each of the `cells` and `certified` agents, with the cell at `eta` of `baseline`.

    Without a `baseline`, a trained cell meets `eta` of its own variant, and every cell meets the usual baseline of its
    task. An exact policy is never judged.
    """
    references = [cell for cell in cells if cell.eta == eta]
    evaluated = {cell.variant.name for cell in references}
    by_task_and_name = grouped(references, lambda cell: (cell.task, cell.variant.name))
    by_task = {} if baseline or eta else grouped(references, lambda cell: cell.task)
    usual = {task: _usual_baselines(group) for task, group in by_task.items()}

    pairs: list[Pair] = []
    unmatched = []
    for cell in (*cells, *certified):
        found: list[Pair] = []
        missed = []
        for variant in _baselines(cell, baseline, usual.get(cell.task, [])):
            if (variant.name, eta) == (cell.variant.name, cell.eta):
                continue
            others = [other for other in by_task_and_name.get((cell.task, variant.name), []) if cell.meets(other)]
            # A variant may have played a task twice: with and without arguments that change nothing.
            others.sort(key=lambda other: other.arguments == cell.arguments)
            for other in {other.way: other for other in others}.values():
                found += _pairs(cell, other)
            if others:
                missed.append(Unmatched(cell, variant, "episodes", others[-1].evaluation.episodes))
            elif task_of(variant) != task_of(cell.variant):
                missed.append(Unmatched(cell, variant, "task"))
            else:
                missed.append(Unmatched(cell, variant, "conditions" if variant.name in evaluated else "eta"))
        pairs += found
        if not found and cell.agent is None:
            unmatched += missed[:1]
    return pairs, unmatched


def _usual_baselines(cells: Sequence[Cell]) -> list[Cell]:
    """Those of a task's cells that may be the baseline where none is named, in order of preference.

    They are the controllers and then the added results, in the order in which they were added. Last comes a
    risk-neutral learner, if there is just one.
    """
    added = [cell for cell in cells if not (cell.variant.is_trained or cell.variant.is_exact)]
    added.sort(key=lambda cell: (cell.variant.is_results, cell.variant.chosen.get("order", 0), cell.variant.name))
    neutral = [cell for cell in cells if cell.variant.is_trained and is_neutral(cell.variant)]
    return added + (neutral if len({cell.variant.name for cell in neutral}) == 1 else [])


def _baselines(cell: Cell, named: Variant | None, usual: Sequence[Cell]) -> Iterator[Variant]:
    """The variants with which a cell is to be compared."""
    if cell.variant.is_exact:
        return
    if named:
        yield named
        return
    if cell.variant.is_trained:
        yield cell.variant
    first = next(filter(cell.meets, usual), None)
    if first and not (first.variant.is_trained and is_neutral(cell.variant)):  # that one has its own η = 0
        yield first.variant


def _pairs(cell: Cell, other: Cell) -> Iterator[Pair]:
    """The ways in which a cell is compared with its baseline.

    A learner is judged over its seeds. A fixed policy is judged over scenarios or episodes, and so are a learner's
    agents, where their seeds can give no verdict against a fixed policy.
    """
    pair = Pair(cell, other)
    has_same_episodes = cell.evaluation.episodes == other.evaluation.episodes and cell.way == other.way
    if not cell.is_one_policy and (has_same_episodes or pair.has_same_scenarios):
        yield pair
        can_be_paired = pair.names_scenarios or not pair.unpaired_episodes
        if other.is_one_policy and can_be_paired and not seeds_suffice(pair):
            yield FixedPair(cell, other)
    elif (cell.is_one_policy or other.is_one_policy) and (has_same_episodes or pair.names_scenarios):
        yield FixedPair(cell, other)
