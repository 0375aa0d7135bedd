"""Choose the smallest copy of a user's code that behaves as the original does, or refuse."""

import dataclasses
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rcai.errors import InputError
from rcai.store.fingerprints import Program
from rcai.store.sources import Bundle, Source, source_hash, with_proof
from rcai.usercode import bundling
from rcai.usercode.bundling import Original, of_the_machine, real, total_size
from rcai.usercode.origins import is_installed
from rcai.usercode.running import Code, file_hash, forget, is_in_a_copy, run_afresh, run_source, variable_hash
from rcai.usercode.watching import Paths, Seen, watching

Exercise = Callable[[Code], object]

_MOST_TRIED_SINGLY = 12
_REPEATS = 3


@dataclass(frozen=True)
class Trial:
    """One run of some code, and of its exercise."""

    seen: Seen
    has_run: bool
    """Whether the file itself ran to its end."""
    program: Program | None
    failure: InputError | None

    def is_like(self, other: "Trial") -> bool:
        return self.program == other.program and (self.failure is None) == (other.failure is None)


def try_out(run: Callable[[], Code], exercise: Exercise) -> Trial:
    code = None
    with watching() as seen:
        try:
            code = run()
            result = exercise(code)
        except InputError as failure:
            return Trial(seen, code is not None, None, failure)
    return Trial(seen, True, result if isinstance(result, Program) else None, None)


def proven_copy(original: Original, first: Trial, run_again: Callable[[], Trial], exercise: Exercise) -> Bundle:
    """`first` is the original's run, and `run_again` makes another."""
    copies = _Copies(original, first, exercise)
    bundle = copies.bundle(original.needed)

    if first.program is not None and copies.is_right(bundle, run_source):
        bundle = copies.with_variables_that_matter(bundle)
    elif first.program is not None and not all(run_again().is_like(first) for _ in range(_REPEATS)):
        bundle = with_proof(copies.with_all_that_may_matter(), repeatable=False)
    elif first.program is not None:
        bundle = copies.with_variables_that_matter(copies.mended(bundle))
    else:
        bundle = copies.with_all_that_may_matter()

    if first.program is None and not copies.is_right(bundle, run_source):
        raise first.failure or copies.refusal(bundle)
    return with_proof(bundle, earlier_hash=copies.earlier_hash(bundle))


def remarks_on(name: str, source: Source) -> tuple[str, ...]:
    """What its user should know of the ways in which a copy falls short."""
    if not isinstance(source, Bundle):
        return ()
    remarks = [
        f"{name} reads {path}, of which the folder keeps no copy, so that file must stay as it is. "
        "To have it kept, open it as Path(__file__).parent / NAME."
        for path, _ in source.outside
    ]
    remarks += [
        f"{name} depends on the environment variable {variable}, so each later command needs it set as it is now."
        for variable, _ in source.variables
    ]
    if source.proof and source.proof.in_place and name.rpartition(":")[0].endswith(".py"):
        remarks.append(
            f"{name} needs something beside it that rcai cannot see, such as a file that compiled code opens, so "
            "run each later command from its folder. To have a file kept, read it once with Path.read_bytes()."
        )
    if source.proof and not source.proof.repeatable:
        remarks.append(
            f"{name} differs from one run of its file to the next, so rcai cannot check its copy, and each command "
            "meets another version of it. Seed whatever it draws outside JAX."
        )
    return tuple(remarks)


def remarks_on_earlier(name: str, source: Source, exercise: Exercise) -> tuple[str, ...]:
    """For a copy that release 0.2.0 or an earlier one kept: what it takes from its surroundings unchecked."""
    seen = try_out(lambda: run_afresh(name, source), exercise).seen
    checked = dict(source.outside) if isinstance(source, Bundle) else {}
    here = Path.cwd()
    taken = [
        f"looks in the current folder for {path.relative_to(here).as_posix() if path != here else 'files'}"
        for given, path in seen.looked_for.items()
        if path.is_relative_to(here) and given not in checked and not is_in_a_copy(path) and not is_installed(str(path))
    ]
    taken += [f"reads the environment variable {each}" for each in sorted(seen.variables) if not of_the_machine(each)]
    return tuple(
        f"An earlier release kept {name}, and that copy {what}, which rcai cannot check. "
        "If that is not as it was in training, this is another task."
        for what in taken[:1]
    )


class _Copies:
    """Makes copies of one original, and tries them."""

    def __init__(self, original: Original, first: Trial, exercise: Exercise) -> None:
        self._original = original
        self._first = first
        self._exercise = exercise
        self._outside = self._find_outside()
        self._digests = {
            given: file_hash(path)
            for given, path in self._outside.items()
            if given in original.needed and given in original.seen.looked_for and path.is_file()
        }

    def _try(self, bundle: Bundle, run: Callable[[str, Bundle], Code] = run_afresh) -> Trial:
        return try_out(lambda: run(self._original.name, bundle), self._exercise)

    def is_right(self, bundle: Bundle, run: Callable[[str, Bundle], Code] = run_afresh) -> bool:
        if self._try(bundle, run).is_like(self._first):
            return True
        if run is run_afresh:
            return False
        forget(self._original.name, bundle)  # an earlier call may have run it in other surroundings
        return self._try(bundle, run).is_like(self._first)

    def _find_outside(self) -> Paths:
        """What the code reaches where it lies. Only a trial of the copy shows which paths follow it when it moves."""
        original = self._original
        everything = original.needed | original.optional
        if not everything:
            return {}
        small = {given: path for given, path in original.needed.items() if total_size([path]) <= bundling.MAX_BYTES}

        def trial_with(data: Paths) -> Trial:
            return try_out(lambda: run_afresh(original.name, original.bundle(data)), self._exercise)

        trial = trial_with(small)
        reached = trial.seen.looked_for
        if original.optional and not trial.is_like(self._first):
            reached |= trial_with(small | original.optional).seen.looked_for
        same = {given for given in reached if _stays(given, reached)}
        listed = {given for given in same if given in original.seen.listed}
        return {
            given: path
            for given, path in everything.items()
            if given in same or (given not in original.seen.looked_for and os.path.dirname(given) in listed)
        }

    def bundle(self, data: Paths) -> Bundle:
        kept = {given: path for given, path in data.items() if given not in self._outside}
        outside = tuple(sorted((given, digest) for given, digest in self._digests.items() if given in data))
        return dataclasses.replace(self._original.bundle(kept), outside=outside)

    def mended(self, plain: Bundle) -> Bundle:
        """A copy that is right, where the one with only the needed files is not."""
        original = self._original
        full = self.bundle(original.needed | original.optional)
        if original.optional and self.is_right(full):
            bundle = self.bundle(original.needed | self._fewest(original.optional))
        else:  # compiled code may open a file beside the code unseen, which works from the code's own folder
            bundle = with_proof(plain, in_place=plain.is_one_file and original.file.parent == Path.cwd())
        if not self.is_right(bundle, run_source):
            raise self.refusal(full)
        return bundle

    def _fewest(self, optional: Paths) -> Paths:
        """Drop each kind of file that makes no difference, and then each file, so that a new log makes no variant."""

        def without(kept: Paths, group: set[Path]) -> Paths:
            rest = {given: path for given, path in kept.items() if path not in group}
            is_spare = len(rest) < len(kept) and self.is_right(self.bundle(self._original.needed | rest))
            return rest if is_spare else kept

        def suffix(path: Path) -> str:
            return path.suffix

        kept = without(optional, set(filter(_is_litter, optional.values())))
        for _, group in itertools.groupby(sorted(set(kept.values()), key=suffix), suffix):
            kept = without(kept, set(group))
        for _, group in itertools.groupby(sorted(sorted(set(kept.values())), key=suffix), suffix):
            if len(paths := list(group)) <= _MOST_TRIED_SINGLY:
                for path in paths:
                    kept = without(kept, {path})
        return kept

    def with_variables_that_matter(self, bundle: Bundle) -> Bundle:
        unset = bundle.proof.unset if bundle.proof else ()
        names = [name for name in self._original.variables if name not in unset]
        hidden = {name: with_proof(bundle, unset=(*unset, name), in_place=False) for name in names}
        needed = [name for name in names if not self.is_right(hidden[name])]
        spare = [name for name in names if name not in needed]
        if len(spare) > 1 and not self.is_right(with_proof(bundle, unset=(*unset, *spare))):
            needed = names  # one stands in for another
        return _with_variables(bundle, needed)

    def with_all_that_may_matter(self) -> Bundle:
        """For code whose behaviour cannot be compared."""
        original = self._original
        optional = {given: path for given, path in original.optional.items() if not _is_litter(path)}
        return _with_variables(self.bundle(original.needed | optional), [*filter(os.getenv, original.variables)])

    def earlier_hash(self, bundle: Bundle) -> str | None:
        """The hash of the copy that release 0.2.0 made, if that may have been other code than `bundle`."""
        original = self._original
        earlier = self.bundle(original.read)
        if original.misses_a_relative_path and original.read:  # it stayed in the current folder, and so read more there
            again = self._try(dataclasses.replace(earlier, proof=None)).seen.read
            outside = {given: file_hash(path) for given, path in original.read.items() if _stays(given, again)}
            kept = {given: path for given, path in original.read.items() if given not in outside}
            earlier = dataclasses.replace(original.bundle(kept), outside=tuple(sorted(outside.items())))
        looks_around = bool(original.seen.looked_for.keys() - original.read.keys())
        # One file ran with a bare `__file__`, so whatever it looked for, it looked for in the current folder.
        was_exposed = (earlier.is_one_file and looks_around) or original.misses_a_relative_path or original.variables
        return source_hash(earlier) if was_exposed or source_hash(earlier) != source_hash(bundle) else None

    def refusal(self, bundle: Bundle) -> InputError:
        trial = self._try(bundle)
        name = self._original.name
        if trial.failure is not None:
            how = f"fails where the original runs ({str(trial.failure).removeprefix(f'{name}: ')})"
        else:
            how = "does not behave as the original does"
            if self._first.program and trial.program and (detail := self._first.program.difference(trial.program)):
                how += f" ({detail})"
        cure = (
            "It may open a file in compiled code, which rcai cannot see, or use its own folder's name or a file's "
            "date. Read each such file once with Path.read_bytes(), or name it by a fixed absolute path."
        )
        if self._original.seen.listed:
            cure = f"A copy lists its files in another order, so put sorted() around each listing. Or else: {cure}"
        return InputError(f"rcai runs a copy of {name}, and that {how}. {cure}")


def _stays(given: str, reached: Paths) -> bool:
    """Whether a copy that `reached` these paths meant by `given` what the original did."""
    return given in reached and real(reached[given]) == real(Path(given))


def _with_variables(bundle: Bundle, names: list[str]) -> Bundle:
    return dataclasses.replace(bundle, variables=tuple((name, str(variable_hash(name))) for name in names))


def _is_litter(path: Path) -> bool:
    """Hidden files, bytecode and rcai's own results, which come and go beside the code."""
    is_result = any(os.path.isfile(folder / "rcai.json") for folder in (path, *path.parents))
    return path.name.startswith(".") or "__pycache__" in path.parts or is_result
