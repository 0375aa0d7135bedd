"""A study's [[merge]], [[rename]] and [[remove]]. Each is skipped once done, so that the study can be repeated."""

from collections.abc import Collection

from rcai.errors import InputError, unknown
from rcai.notices import Notice
from rcai.store import moving
from rcai.store.folder import Folder, check_name
from rcai.studies import variants
from rcai.studies.sections import Merge, Remove, Rename, StudyFile


class Tidying:
    """The checked sections. Nothing changes before `carry_out`."""

    def __init__(self, study: StudyFile, folder: Folder) -> None:
        self.folder = folder
        self.merges, self.renames, self.removals = study.sections(Merge), study.sections(Rename), study.sections(Remove)
        self.merged = [name for each in self.merges for name in Folder.open(each.other).variants()]
        for rename in self.renames:
            check_name(rename.new)
            if bool(folder.get(rename.old)) == bool(folder.get(rename.new)):
                if not folder.get(rename.old):
                    raise unknown("variant to rename", rename.old, folder.variants())
                raise InputError(f"The variant '{rename.new}' exists. Choose another name, or remove it first.")
        for removal in self.removals:
            check_name(removal.name)
            if not removal.yes:
                raise InputError(f"[[remove]] deletes '{removal.name}' for good, without asking. Add yes = true to it.")

    def __bool__(self) -> bool:
        return bool(self.merges or self.renames or self.removals)

    def check_apart(self, made: Collection[str]) -> None:
        """Refuse to rename or remove what the study makes, since each run would undo the last one's work."""
        kept = {*made, *self.merged, *(rename.new for rename in self.renames)}
        for name in (*(rename.old for rename in self.renames), *(removal.name for removal in self.removals)):
            if name in kept:
                raise InputError(f"The study both makes '{name}' and renames or removes it. Do that by command.")

    def carry_out(self) -> list[Notice]:
        """Rename, merge and remove. Removing comes last, so that a refusal before it loses nothing."""
        path, notes = self.folder.path, []
        for rename in self.renames:
            if self.folder.get(rename.old) or self.folder.renaming() == (rename.old, rename.new):
                variants.rename(path, rename.old, rename.new)
        for each in self.merges:
            notes += variants.merge(path, each.other).notes
        for removal in self.removals:
            if moving.belongings(self.folder, removal.name):
                variants.remove(path, removal.name)
                notes.append(Notice("removed", f"Removed '{removal.name}'."))
        return notes
