"""Tell the user what the copy of their code holds, what it lacks, and which originals have changed since."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from rcai.notices import Notice
from rcai.store.sources import File, Source, content_hash
from rcai.usercode.origins import where_of
from rcai.usercode.privacy import is_secret_file
from rcai.usercode.workspace import has_changed, original_folder, original_of

_MOST_NAMED = 8


def notices_on(name: str, source: Source) -> tuple[Notice, ...]:
    """The ways in which the copy of the code called `name` falls short."""
    notices = []
    not_copied = [file for file in source.first_read if file.where != "kept"]
    if lacking := [file.name for file in not_copied if not is_secret_file(Path(file.path))]:
        fact = f"{name} reads {some_of(lacking)} in place, and the results folder keeps no copy."
        notices.append(Notice("file-not-copied", fact, "Leave such a file where it is, and do not edit it."))
    if not source.repeatable:
        fact = (
            f"{name} differs from one run of its file to the next, so rcai cannot check its copy, and each command "
            "meets another version of it."
        )
        notices.append(Notice("differs-from-itself", fact, "Seed whatever the file draws when it runs."))
    return tuple(notices)


def data_in(source: Source) -> list[File]:
    """The data files that the code is known to read: all but its modules, and those that are named as secrets."""
    own = [file for file in source.files() if not (file.path.endswith(".py") or is_secret_file(Path(file.path)))]
    return [*own, *(File("outside", name, digest) for name, digest in source.packaged)]


def some_of(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def contents(name: str, source: Source) -> tuple[list[str], list[str]]:
    """The names of the files that the copy holds, and of those that it reads in place."""
    kept = sorted((file.name for file in source.files("kept")), key=lambda name: not name.endswith(".py"))
    main = [_main_file(name, source).name] if source.main else []
    return main + kept, [file.name for file in source.files("linked", "outside")]


def _main_file(name: str, source: Source) -> File:
    where = where_of(name)
    path = where if source.in_place and where.endswith(".py") else source.main_path
    return File("kept", path, content_hash(source.main))


def edited(name: str, source: Source, named: Source | None = None) -> list[str]:
    """The names of the originals that differ from the copy.

    With `named`, the originals are those of that code, as it was when the user named it. A missing one then counts too.
    """
    is_installed = source.in_place and not where_of(name).endswith(".py")
    files = source.files() if is_installed else [_main_file(name, source), *source.files()]
    if named is None:
        folder = Path.cwd() if source.in_place else original_folder(source)
    else:
        folder = folder_beside(source, named)
        unchanged = {_main_file(name, named), *named.files()}
        files = [file for file in files if file not in unchanged]
    originals = ((file, original_of(file, folder)) for file in files)
    return [file.name for file, path in originals if (has_changed(file, path) if path else named is not None)]


def folder_beside(stored: Source, named: Source) -> Path:
    """Where the files of a `stored` copy would lie, if its main file were the one that the user has just `named`."""
    if named.origin is None:
        return Path.cwd()
    above = Path(named.origin, named.main_path).parents
    return above[min(len(PurePosixPath(stored.main_path).parts), len(above)) - 1]
