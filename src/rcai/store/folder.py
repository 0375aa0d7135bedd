"""The results folder: its format version and its variants. docs/results.md describes the layout."""

import dataclasses
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rcai.errors import InputError, unknown
from rcai.store import files
from rcai.store.sources import Source, load_source, save_source

FORMAT_VERSION = 3
MAX_NAME_LENGTH = 120
_TASK_SETTINGS = ("env", "env_hash", "env_args", "env_version", "hazard")
_RESTORE = "Restore it from a backup, or use another --dir."


@dataclass(frozen=True)
class Variant:
    """One set of all settings but η and the seed."""

    name: str
    settings: dict[str, Any]
    parameters: dict[str, float]
    """The nominal value of each of the task's numeric parameters."""
    policy: dict[str, Any]
    """What it takes to act with this variant's weights, without the task."""
    packages: dict[str, str]
    device: str
    requested: list[dict[str, Any]] = field(default_factory=list)
    """Each distinct request so far, as {"eta": [...], "first_seed": ..., "seeds": ...}."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """What rcai measured on the task before training, and chose from that. It is no part of the identity."""
    format: int = field(default=FORMAT_VERSION, compare=False)
    """1 until its batches and rows are tied to it."""

    @property
    def identity(self) -> str:
        """A digest of its settings, which its batches and rows carry."""
        return _digest(self.settings)

    @property
    def env(self) -> str:
        return str(self.settings["env"])

    @property
    def task_key(self) -> str:
        """Equal for the variants of one task, whatever its parameters and however they were trained."""
        return _digest({key: self.settings.get(key) for key in _TASK_SETTINGS})

    @property
    def is_exact(self) -> bool:
        return bool(self.settings["algo"] == "exact")

    @property
    def is_trained(self) -> bool:
        """False for an exact policy or a user's controller, which has no training seed."""
        return self.settings["algo"] not in ("exact", "controller")

    @property
    def is_from_first_release(self) -> bool:
        """Every later variant is measured before it trains."""
        return self.is_trained and not self.chosen


def _digest(settings: dict[str, Any]) -> str:
    """A setting that is absent, None or empty is the same, and so are 1 and 1.0."""
    given = {key: value for key, value in settings.items() if value not in (None, {})}
    return files.digest(json.loads(json.dumps(given), parse_int=float))


def check_name(name: str) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"A variant's name is 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}.")


class Folder:
    """A results folder, which need not exist until `create`."""

    def __init__(self, path: files.StrPath) -> None:
        self.path = Path(path).expanduser()
        self._marker = self.path / "rcai.json"
        try:
            self.exists = self._marker.exists()
        except OSError as error:
            raise InputError(f"Cannot open {self.path}: {error.strerror}. Choose another --dir.") from error
        if self.exists and (version := self._version()) > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has results format {version}, and this rcai reads up to {FORMAT_VERSION}. Upgrade rcai."
            )

    def _version(self) -> int:
        with files.reading(self._marker, f'Restore it; it holds {{"format_version": {FORMAT_VERSION}}}.'):
            return int(json.loads(self._marker.read_bytes())["format_version"])

    @classmethod
    def open(cls, path: files.StrPath) -> "Folder":
        """A folder that already holds a variant."""
        folder = cls(path)
        if not folder.exists or not folder.variants():
            raise InputError(f"No agents in {folder.path}. Run `rcai train` first, or name another --dir.")
        return folder

    def create(self) -> None:
        """Get ready to write: make the folder or raise its format, and refuse one that cannot be written to."""
        tables = ("agents.parquet", "training.parquet", "robustness.parquet")
        if any(self.table(name).exists() for name in tables) and not self._marker.exists():
            raise InputError(f"{self.path} holds tables but no rcai.json. Restore it, or use another --dir.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Make it a writable folder, or use another --dir."
            ) from error
        try:
            with self.locked():
                # First, so that an earlier release refuses the folder before it holds anything new.
                if not self._marker.exists() or self._version() < FORMAT_VERSION:
                    files.write_json(self._marker, {"format_version": FORMAT_VERSION})
        except files.NoLocks as error:
            raise InputError(str(error)) from error
        self.exists = True

    @contextmanager
    def locked(self, name: str = "folder") -> Iterator[None]:
        """Wait for, and hold, one of the folder's short-lived locks."""
        files.try_lock(lock := files.lock_at(self.lock_path(name)), wait=True)
        try:
            yield
        finally:
            lock.release()

    def lock_path(self, name: str) -> Path:
        return self.path / "locks" / f"{name}.lock"

    def table(self, name: str) -> Path:
        return self.path / name

    def home(self, variant: str) -> Path:
        return self.path / "variants" / files.slug(variant)

    def recorded(self, home: Path) -> Variant | None:
        """The variant that lives in `home`, if any."""
        path = home / "variant.json"
        with files.reading(path, _RESTORE):
            try:
                return Variant(**{"format": 1} | json.loads(path.read_bytes()))
            except (FileNotFoundError, NotADirectoryError):
                return None

    def variants(self) -> dict[str, Variant]:
        found = []
        for home in files.listing(self.path / "variants", ""):
            if (variant := self.recorded(home)) is not None:
                if home != self.home(variant.name):
                    raise files.stray(home)
                found.append(variant)
        return {variant.name: variant for variant in sorted(found, key=lambda v: (v.is_exact, v.name))}

    def select(self, names: str | Sequence[str] | None) -> list[Variant]:
        """The named variants, or all. A name that is no variant's may be several, joined by commas."""
        variants = self.variants()
        if not names:
            return list(variants.values())
        given = [names] if isinstance(names, str) else names
        wanted = [part for name in given for part in ([name] if name in variants else name.split(","))]
        wanted = [name if name in variants else name.strip() for name in wanted]
        for name in wanted:
            if name not in variants:
                raise unknown("variant", name, variants)
        return [variants[name] for name in dict.fromkeys(wanted)]

    def register(self, variant: Variant, source: Source | None = None) -> None:
        """Record a new variant, or add its requests to the one of that name. Hold `locked()` for this."""
        known = self.variants().get(variant.name)
        if known is None and source is not None:
            save_source(self.home(variant.name), source)
        if known is not None:
            new = [request for request in variant.requested if request not in known.requested]
            if not new:
                return
            variant = dataclasses.replace(known, requested=known.requested + new)
        self.write_record(variant)

    def write_record(self, variant: Variant) -> None:
        path = self.home(variant.name) / "variant.json"
        files.sweep(path)
        files.write_json(path, dataclasses.asdict(variant))

    def source(self, variant: Variant) -> Source | None:
        """The copy of a user's task."""
        expected = variant.settings.get("env_hash")
        return None if expected is None else load_source(self.home(variant.name), expected)
