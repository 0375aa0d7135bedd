"""The results folder: its format version and its variants. docs/results.md describes the layout."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from rcai.config import Config
from rcai.errors import InputError, RunError, unknown
from rcai.notices import Notice, from_records
from rcai.store import files, migrate
from rcai.store.agents import Agent
from rcai.store.sources import Source, load_source, save_source

MAX_NAME_LENGTH = 120
_TASK_SETTINGS = ("env", "env_hash", "env_args", "env_version", "env_data", "hazard")
_RESTORE = "Restore it from a backup, or use another --dir."


class NoAgents(InputError):
    """A command that needs agents was given a folder that has none."""


@dataclass(frozen=True)
class Parent:
    """The variant whose networks another one starts from. `training.lineage` says how it is used."""

    name: str | None
    """None if it is not known which of several variants it was."""
    etas: tuple[tuple[float, float], ...] = ()
    """(η of the child, η of the parent that it starts from)"""
    agents: tuple[str, ...] = ()
    """The fingerprints of the agents that it starts from."""

    def joined(self, other: "Parent | None") -> "Parent":
        """This record, with the starts of `other` too."""
        if other is None:
            return self
        etas = dict(other.etas) | dict(self.etas)
        return Parent(self.name, tuple(sorted(etas.items())), tuple(sorted({*self.agents, *other.agents})))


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
    parent: Parent | None = None
    """Where its agents start, if it was made with `--from`."""
    notices: tuple[Notice, ...] = ()
    """What rcai has found wrong with its task or its code. They are shown wherever its results are."""
    former_identities: tuple[str, ...] = ()
    """What its identity was in earlier formats. Its older batches and children still carry those."""
    renaming: tuple[str, ...] = ()
    """The old and the new name, while a `rename` is under way. The variant has the one that its home is named for."""

    @cached_property
    def config(self) -> Config:
        """Its settings, as typed attributes."""
        return Config.of(self.settings)

    @cached_property
    def identity(self) -> str:
        """A digest of its settings, which its batches carry. Two variants may share one."""
        return identity_of(self.settings)

    @property
    def identities(self) -> tuple[str, ...]:
        """All that a batch or a child may know it by, the oldest first."""
        return *self.former_identities, self.identity

    @cached_property
    def settings_key(self) -> str:
        """Equal for the variants that one command asks for, whichever rule trained them."""
        return identity_of(self.settings | {"rule": None})

    @property
    def requested_agents(self) -> list[Agent]:
        """Every (η, seed) that a request has asked for."""
        agents = [
            (eta, request["first_seed"] + i)
            for request in self.requested
            for eta in request["eta"]
            for i in range(request["seeds"])
        ]
        return list(dict.fromkeys(agents))

    @property
    def env(self) -> str:
        """The task's name."""
        return str(self.settings["env"])

    @cached_property
    def task_key(self) -> str:
        """Equal for the variants of one task, whatever its parameters and however they were trained."""
        return identity_of({key: self.settings.get(key) for key in _TASK_SETTINGS})

    @property
    def is_exact(self) -> bool:
        """Whether `solve` made it."""
        return bool(self.settings["algo"] == "exact")

    @property
    def is_trained(self) -> bool:
        """False for an exact policy, a controller, a constant action and results from elsewhere. They have no seed."""
        return self.settings["algo"] not in ("exact", "controller", "constant", "results")

    @property
    def is_results(self) -> bool:
        """Whether `add` read its costs from a file. It then has one evaluation, and no policy that could act."""
        return bool(self.settings["algo"] == "results")

    def record(self) -> dict[str, Any]:
        """The variant as variant.json holds it."""
        notices = [notice.record() for notice in self.notices]
        return {"format": migrate.FORMAT} | dataclasses.asdict(self) | {"notices": notices}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Variant":
        """The variant that `record` gave this record for."""
        fields = {key: value for key, value in record.items() if key != "format"}
        if parent := record.get("parent"):
            fields["parent"] = Parent(parent["name"], tuple(map(tuple, parent["etas"])), tuple(parent["agents"]))
        fields["notices"] = from_records(record.get("notices", ()))
        fields["former_identities"] = tuple(record.get("former_identities", ()))
        fields["renaming"] = tuple(record.get("renaming", ()))
        return cls(**fields)


def identity_of(settings: dict[str, Any]) -> str:
    """A digest of settings, in which 1 and 1.0 are the same.

    A setting that is off (None, false, 0 or empty) counts as absent. So a release can add a setting that is off by
    default, and every stored variant keeps its identity.
    """
    given = {key: value for key, value in settings.items() if value}
    return files.digest(json.loads(json.dumps(given), parse_int=float))


def check_name(name: str) -> None:
    """Refuse text that cannot name a variant."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"A variant's name is 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}.")


class Index:
    """The lists of a folder's variants and of its tables' parts. A command reads each list once, when it first asks.

    A sweep may have a thousand variants, and listing them again for each one would take quadratic time.
    rcai's writes keep the lists true. Taking the folder's lock reads the variants again, for other processes' sake.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget every list, so that it is read again."""
        self.variants: dict[str, dict[str, Variant]] | None = None
        """The variants by their `settings_key`, and then by name."""
        self.tables: list[str] | None = None
        """The names of the tables that evaluations wrote."""
        self.parts: dict[str, dict[str, set[str]]] = {}
        """The names of each table's files, by their variant's slug."""
        self.swept: set[str] = set()
        """The tables that have been cleared of what killed writers left."""
        self.aligned: set[str] = set()
        """The tables whose parts have been seen to have the same columns."""


_INDEXES: WeakValueDictionary[str, Index] = WeakValueDictionary()
"""The `Folder` objects of one path share an index, so that a study sees what the commands that it calls write."""


class Folder:
    """A results folder, which need not exist until `create`. Each command makes its own, and so reads a new index."""

    def __init__(self, path: files.StrPath) -> None:
        self.path = Path(path).expanduser()
        self._marker = self.path / "rcai.json"
        self.index = _INDEXES.setdefault(os.path.realpath(self.path), Index())
        self.index.clear()
        try:
            self.exists = self._marker.exists()
        except OSError as error:
            raise InputError(f"Cannot open {self.path}: {error.strerror}. Choose another --dir.") from error
        if self.exists and (version := self._version()) > migrate.FORMAT:
            raise InputError(
                f"{self.path} has results format {version}, and this rcai reads up to {migrate.FORMAT}. Upgrade rcai."
            )

    def _version(self) -> int:
        with files.reading(self._marker, f'Restore it; it holds {{"format_version": {migrate.FORMAT}}}.'):
            return int(json.loads(self._marker.read_bytes())["format_version"])

    @property
    def is_migrated(self) -> bool:
        """Whether it has today's format. If not, a command that only reads leaves it for the release that wrote it."""
        return self.exists and self._version() == migrate.FORMAT

    @classmethod
    def open(cls, path: files.StrPath) -> "Folder":
        """A folder that already holds a variant."""
        folder = cls(path)
        if not folder.exists or not any(folder._read_variants()):
            raise NoAgents(f"No agents in {folder.path}. Run `rcai train` first, or name another --dir.")
        return folder

    def create(self) -> None:
        """Get ready to write: make the folder or migrate it, and refuse one that cannot be written to."""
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
                if not self._marker.exists() or self._version() < migrate.FORMAT:
                    files.sweep(self._marker)
                    files.write_json(self._marker, {"format_version": migrate.FORMAT})
                migrate.migrate(self.path)
        except files.NoLocks as error:
            raise InputError(str(error)) from error
        self.exists = True

    @contextmanager
    def locked(self, name: str = "folder") -> Iterator[None]:
        """Wait for, and hold, one of the folder's short-lived locks."""
        files.try_lock(lock := files.lock_at(self.lock_path(name)), wait=True)
        if name == "folder":
            self.index.variants = None
        try:
            yield
        finally:
            lock.release()

    def lock_path(self, name: str) -> Path:
        """The file of one of its locks."""
        return self.path / "locks" / f"{name}.lock"

    def table(self, name: str) -> Path:
        """The folder that holds the parts of a table, such as "agents.parquet"."""
        return self.path / name

    def home(self, variant: str) -> Path:
        """The folder that holds a variant's record, batches and code."""
        return self.path / "variants" / files.slug(variant)

    def recorded(self, home: Path) -> Variant | None:
        """The variant that lives in `home`, if any."""
        with files.reading(home / "variant.json", _RESTORE):
            record = migrate.variant_record(home)
            variant = None if record is None else Variant.from_record(record)
        if variant and variant.renaming and home == self.home(variant.renaming[1]):
            return dataclasses.replace(variant, name=variant.renaming[1])
        return variant

    def _living_in(self, home: Path) -> Variant | None:
        variant = self.recorded(home)
        if variant is not None and home != self.home(variant.name):
            raise files.stray(home)
        return variant

    def _read_variants(self) -> Iterator[Variant]:
        for home in files.listing(self.path / "variants", ""):
            if (variant := self._living_in(home)) is not None:
                yield variant

    def _by_settings(self) -> dict[str, dict[str, Variant]]:
        if self.index.variants is None:
            found: dict[str, dict[str, Variant]] = {}
            for variant in self._read_variants():
                found.setdefault(variant.settings_key, {})[variant.name] = variant
            self.index.variants = found
        return self.index.variants

    def check_present(self, variant: Variant) -> None:
        """Refuse to write for a variant that was removed or renamed since it was read."""
        now = self.recorded(self.home(variant.name))
        if now is None or now.identity != variant.identity:
            raise RunError(f"The variant '{variant.name}' was removed or renamed meanwhile. Repeat the command.")

    def get(self, name: str) -> Variant | None:
        """One variant as it is now, without reading the others."""
        variant = self._living_in(self.home(name))
        return variant if variant is not None and variant.name == name else None

    def variants(self) -> dict[str, Variant]:
        """Every variant by its name, in the order of the names, with the exact policies last."""
        found = [variant for twins in self._by_settings().values() for variant in twins.values()]
        return {variant.name: variant for variant in sorted(found, key=lambda each: (each.is_exact, each.name))}

    def twins(self, variant: Variant) -> list[Variant]:
        """The variants that have the settings of this one, under any rule, by name."""
        twins = self._by_settings().get(variant.settings_key, {})
        return [twins[name] for name in sorted(twins)]

    def select(self, names: str | Sequence[str] | None) -> list[Variant]:
        """The named variants, or all. A name that is no variant's may be several, joined by commas."""
        if not names:
            return list(self.variants().values())
        found = {}
        for given in [names] if isinstance(names, str) else names:
            for name in [given] if self.get(given) else given.split(","):
                variant = self.get(name) or self.get(name.strip())
                if variant is None:
                    raise unknown("variant", name.strip(), self.variants())
                found[variant.name] = variant
        return list(found.values())

    def acting(self, names: str | Sequence[str] | None) -> list[Variant]:
        """`select`, for a command that needs a policy. It passes over results from elsewhere, or refuses them."""
        selected = self.select(names)
        if selected and all(each.is_results for each in selected):
            raise InputError(
                f"{selected[0].name} holds results from {selected[0].config.controller}, and no policy that could act. "
                "`rcai report` compares it with the others. For this command, choose another variant."
            )
        return [each for each in selected if not each.is_results]

    def register(self, variant: Variant, source: Source | None = None) -> Variant:
        """Record a new variant, or add what is new in it to the one of that name. Hold `locked()` for this."""
        known = self.get(variant.name)
        if known is None and source is not None:
            save_source(self.home(variant.name), source)
        if known is not None:
            variant = dataclasses.replace(
                known,
                parameters=variant.parameters | known.parameters,
                requested=known.requested + [each for each in variant.requested if each not in known.requested],
                parent=known.parent.joined(variant.parent) if known.parent else variant.parent,
                notices=tuple(dict.fromkeys([*known.notices, *variant.notices])),
                former_identities=tuple(dict.fromkeys([*known.former_identities, *variant.former_identities])),
            )
        if variant != known:
            self.write_record(variant)
        return variant

    def add_notices(self, name: str, notices: Iterable[Notice]) -> None:
        """Keep these notices with the variant of that name."""
        with self.locked():
            if (variant := self.get(name)) is not None:
                self.register(dataclasses.replace(variant, notices=tuple(notices)))

    def write_record(self, variant: Variant) -> None:
        """Replace the variant's variant.json."""
        path = self.home(variant.name) / "variant.json"
        files.sweep(path)
        files.write_json(path, variant.record())
        if self.index.variants is not None:
            self.index.variants.setdefault(variant.settings_key, {})[variant.name] = variant

    def source(self, variant: Variant) -> Source | None:
        """The copy of a user's task."""
        expected = variant.settings.get("env_hash")
        return None if expected is None else load_source(self.home(variant.name), expected)
