"""Recognise a search that release 0.2.0 began. It goes on by that release's rule."""

from rcai.store.folder import Variant


def is_earlier_search(neutral: Variant | None, seeds: int) -> bool:
    """That release asked for η = 0 on all the `seeds`, and then for η = 0 and a ladder on the same.

    Today's search asks for neither, and a search that is repeated with more seeds is still the earlier one.
    """
    if neutral is None or neutral.format > 2:
        return False
    asked = [(request["eta"], request["seeds"]) for request in neutral.requested if not request.get("first_seed")]
    alone = {count for etas, count in asked if etas == [0]}
    with_ladder = {count for etas, count in asked if len(etas) == 5 and etas[0] == 0 and min(etas) == 0}
    return bool(alone & {seeds, *with_ladder})
