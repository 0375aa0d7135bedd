"""What earlier releases left unrecorded about the figures and conclusions that they wrote."""

import re

from rcai.store import files
from rcai.store.folder import Variant


def drawn_by_first_release(variant: Variant, names: list[str]) -> list[str]:
    """Those of these files that 0.1.0 may have drawn of the variant's task. It kept no record of its figures."""
    parameter = f"({'|'.join(map(files.slug, variant.parameters))})"
    kind = f"(cost-vs-eta|cost-distribution|training|gains|paths|sweep-{parameter}|heatmap-{parameter}-{parameter})"
    pattern = rf"{files.slug(variant.env.lower())}-{kind}(-deterministic)?(-seed\d+)?(-\d{{1,2}})?\.(png|pdf|svg)"
    return [name for name in names if re.fullmatch(pattern, name)]


def tail_percent(conclusion: str) -> str:
    """0.2.0 recorded a search's tail only in its conclusion."""
    found = re.search(r"worst (\S+)% of", conclusion)
    return found[1] if found else ""
