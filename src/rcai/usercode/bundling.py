"""From what a user's code was seen to ask for, to the files of its copy."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rcai.errors import InputError
from rcai.store import files
from rcai.store.sources import Bundle, Proof
from rcai.usercode.origins import is_installed
from rcai.usercode.watching import Paths, Seen

MAX_BYTES = 50_000_000
_MOST_LEFT_OUT = 1000
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
# These describe the machine, and differ on a cluster's nodes. The fingerprint shows if one of them matters.
_MACHINE_PREFIXES = ("SLURM_", "JAX_", "XLA_", "CUDA_", "TPU_", "TF_", "OMP_", "MKL_", "MUJOCO_", "XDG_", "LD_")
_MACHINE_NAMES = ("HOME", "USER", "HOSTNAME", "PATH", "PYTHONPATH", "PWD", "TMPDIR", "DISPLAY")


def of_the_machine(variable: str) -> bool:
    return variable.startswith(_MACHINE_PREFIXES) or variable in _MACHINE_NAMES


def real(path: Path) -> Path:
    """An absolute path through no linked folder. A linked file keeps its name."""
    absolute = path.absolute()
    return absolute.resolve() if absolute.name == ".." else absolute.parent.resolve() / absolute.name


@dataclass(frozen=True)
class Original:
    """A user's code, after one run where it lies."""

    name: str
    main: bytes
    file: Path
    package: str
    modules: dict[str, Path]
    seen: Seen
    environment: dict[str, str]
    """The environment variables before that run."""

    @cached_property
    def read(self) -> Paths:
        return {given: path for given, path in self._found(self.seen.read).items() if path.is_file()}

    @cached_property
    def needed(self) -> Paths:
        """What it read, and what it asked for by name and found.

        So too the like of a file that it read from a folder of data, since another parameter may choose one of them.
        """
        listed = set(self._listed.values())
        probed = {given: path for given, path in self._found(self.seen.probed).items() if path.parent not in listed}
        kinds = {(path.parent, path.suffix) for path in self.read.values() if path.parent not in self._homes}
        alike = {given: path for given, path in self._entries.items() if (path.parent, path.suffix) in kinds}
        named = self.read | {given: path for given, path in probed.items() if not self._holds_code(path)}
        return named | alike if total_size((named | alike).values()) <= MAX_BYTES else named

    @cached_property
    def optional(self) -> Paths:
        """What it came across in a listing, and the folders that it wrote to: the smallest, as far as they fit."""
        met = self._listed | self._entries | self._found(self.seen.probed)
        met |= self._found({os.path.dirname(given) or ".": path.parent for given, path in self.seen.written.items()})
        if self.misses_a_relative_path:
            met["."] = Path.cwd()
        room = MAX_BYTES - total_size(path for path in self.needed.values() if total_size([path]) <= MAX_BYTES)
        chosen = {}
        for given, path in sorted(met.items(), key=lambda item: (total_size([item[1]]), item[0])):
            if given not in self.needed and (room := room - total_size([path])) >= 0:
                chosen[given] = path
        return chosen

    @cached_property
    def variables(self) -> list[str]:
        """The environment variables that it asked for and did not set, other than the machine's."""
        return sorted(
            name
            for name in self.seen.variables
            if not of_the_machine(name) and os.environ.get(name) == self.environment.get(name)
        )

    @cached_property
    def _listed(self) -> Paths:
        return {given: path for given, path in self._found(self.seen.listed).items() if path.is_dir()}

    @cached_property
    def _entries(self) -> Paths:
        entries = {
            os.path.join(given, name): self.seen.listed[given] / name
            for given, folder in self._listed.items()
            if os.access(folder, os.R_OK)
            for name in os.listdir(folder)
        }
        return self._found(entries)

    @cached_property
    def _homes(self) -> list[Path]:
        """The folders that a path may start from, as the code knows them."""
        return [self.file.parent, Path.cwd(), *(path.parent for path in self.modules.values())]

    def _holds_code(self, folder: Path) -> bool:
        return any(real(path).is_relative_to(folder) for path in (self.file, *self.modules.values()))

    @cached_property
    def _written(self) -> set[Path]:
        return {real(path) for path in self.seen.written.values()}

    def _found(self, paths: Paths) -> Paths:
        """Those that are there, and are the user's own input, each at its place in the copy."""
        return {
            given: self._placed(path)
            for given, path in paths.items()
            if (os.path.isfile(path) or os.path.isdir(path)) and os.access(path, os.R_OK)
            if real(path) not in self._written and not is_installed(str(path)) and not _is_system(real(path))
        }

    def _placed(self, path: Path) -> Path:
        """A copy has no links, so a file that is reached through one below the code lies where the link does."""
        for link in self.seen.links.values():
            if link.is_symlink() and path.is_relative_to(target := link.resolve()) and not self._holds_code(target):
                return real(link) / path.relative_to(target)
        shared = max(len(Path(os.path.commonpath([path, home])).parts) for home in self._homes)
        climbs = max((i + 1 for i, part in enumerate(path.parts) if part == ".."), default=0)
        start = max(shared, climbs)
        return Path(*path.parts[:start]).resolve().joinpath(*path.parts[start:])

    def bundle(self, data: Paths) -> Bundle:
        """The code with `data`, which are among its `needed` and `optional`."""
        modules = {module: real(path) for module, path in self.modules.items()}
        others = sorted({*modules.values(), *(path for path in data.values() if path.is_file())} - {self.file})
        check_size(self.name, [self.file, *others])
        current = [Path.cwd()] if any(not Path(given).is_absolute() for given in data) else []
        homes = {self.file.parent, *(path.parent for path in others), *current}
        implied = homes | {parent for home in homes for parent in home.parents}
        folders = sorted({path for path in data.values() if path.is_dir()} - implied)
        base = Path(os.path.commonpath([*homes, *folders]))

        def relative(path: Path) -> str:
            return path.relative_to(base).as_posix()

        beside = {entry for home in (*homes, *folders) for entry in _some_entries(home)}
        left_out = beside - {self.file, *others, *folders} - implied - self._written
        return Bundle(
            main=self.main,
            main_path=relative(self.file),
            package=self.package if modules else "",
            modules=tuple(sorted((module, relative(path)) for module, path in modules.items())),
            others=tuple(sorted((relative(path), path.read_bytes()) for path in others)),
            start_in=relative(current[0]) if current else None,
            folders=tuple(map(relative, folders)),
            proof=Proof(
                starts_apart=self.misses_a_relative_path,
                unset=tuple(name for name in self.variables if name not in os.environ),
                left_out=tuple(sorted(files.digest(relative(path)) for path in left_out)),
            ),
        )

    @property
    def misses_a_relative_path(self) -> bool:
        """Whether it looks in the current folder for anything that it does not read or write."""
        relative = (given for given in self.seen.looked_for if not Path(given).is_absolute())
        return any(given not in self.read and given not in self.seen.written for given in relative)


def _some_entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir())[:_MOST_LEFT_OUT] if os.access(folder, os.R_OK) else []


def _is_system(path: Path) -> bool:
    return f"{path.as_posix()}/".startswith(_SYSTEM) and not path.as_posix().startswith("/dev/shm/")


def total_size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in set(paths) if path.is_file())


def check_size(name: str, paths: list[Path]) -> None:
    sizes = {path: path.stat().st_size for path in paths}
    if (total := sum(sizes.values())) > MAX_BYTES:
        raise InputError(
            f"{name} needs {total / 1e6:,.0f} MB of files, and a variant keeps at most {MAX_BYTES / 1e6:.0f} MB. "
            f"Have it open {max(sizes, key=sizes.__getitem__).name} by an absolute path, which is not copied."
        )
