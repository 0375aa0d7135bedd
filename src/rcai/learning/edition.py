"""Which code a built-in learner is, so that agents from before and after an edit are not pooled in silence."""

import hashlib
from pathlib import Path

import rcai
from rcai.learning import LEARNERS

_PACKAGE = Path(rcai.__file__).parent
_SHARED = (
    "simulation/player.py",
    "policies/arithmetic.py",
    "policies/distributions.py",
    "policies/networks.py",
    "risk.py",
)
_TEXTS = {
    ".".join(["rcai", *path.relative_to(_PACKAGE).with_suffix("").parts]): b"\n".join(path.read_bytes().splitlines())
    for path in sorted([*(_PACKAGE / "learning").rglob("*.py"), *(_PACKAGE / name for name in _SHARED)])
}
"""Each module's text. It is read on import, as the code itself is, since the files may be edited afterwards."""


def edition(learner: type) -> str:
    """Return VERSION:DIGEST of the source behind a learner. Other learners' modules count only if it builds on them."""
    learners = {each.where.partition(":")[0] for each in LEARNERS.values()}

    def with_imported(module: str) -> set[str]:
        imported = (other for other in learners if f"from {other} import".encode() in _TEXTS.get(module, b""))
        return {module}.union(*map(with_imported, imported))

    unused = learners.difference(*(with_imported(base.__module__) for base in learner.__mro__))
    digest = hashlib.sha256(b"".join(text for module, text in _TEXTS.items() if module not in unused))
    return f"{rcai.__version__}:{digest.hexdigest()[:10]}"
