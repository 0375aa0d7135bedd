"""What `--like` and `--from` take over from another variant."""

from dataclasses import dataclass

from rcai import learning
from rcai.errors import InputError, unknown
from rcai.store.folder import Folder, Parent, Variant
from rcai.training.algorithms import Algorithm
from rcai.training.copies import Copies
from rcai.training.defaults import TABLES, Options, overlay, preset_of, recorded

CHOICES = ("preset", "algo", "env")
"""What a command chooses before any setting."""


@dataclass(frozen=True)
class Origin:
    """The variant that a command is `like`, or the `parent` that it starts from, or neither."""

    like: Variant | None
    parent: Variant | None

    @classmethod
    def named(cls, folder: Folder, given: Options) -> "Origin":
        origin = cls(_trained(folder, given.get("like")), _trained(folder, given.get("from_variant")))
        if origin.like and (origin.parent or given.keys() & CHOICES):
            raise InputError("--like sets the algorithm, the task, the preset and the start. Leave those options out.")
        return origin

    @property
    def variant(self) -> Variant | None:
        return self.like or self.parent

    def algorithm(self, folder: Folder, given: Options, copies: Copies) -> Algorithm:
        """A user's learner is the variant's copy, unless its file is named again."""
        if self.variant is None:
            return copies.learner(str(given.get("algo", learning.DEFAULT)))
        algorithm = copies.learner(str(given["algo"])) if "algo" in given else Algorithm.of(folder, self.variant)
        preset = preset_of(self.variant.settings)
        if algorithm.name != self.variant.settings["algo"] or given.get("preset", preset) != preset:
            raise InputError("--from sets the algorithm and the preset. Leave those options out.")
        return algorithm

    def settings(self, algorithm: Algorithm) -> Options:
        if self.variant is None:
            return {}
        inherited = recorded(self.variant.settings, algorithm.model).record()
        return inherited | ({"started_from": self.parent.identities[0]} if self.parent else {})

    def start(self) -> Parent | None:
        """Whose networks the new agents start from."""
        if self.like is not None:
            return self.like.parent
        return Parent(self.parent.name) if self.parent else None

    def with_tables(self, given: Options) -> tuple[Options, list[str]]:
        """`given`, whose tables gain the variant's other keys; and notes."""
        if self.variant is None:
            return given, []
        theirs = self.variant.settings
        merged = overlay({key: theirs[key] for key in TABLES if key in given and key in theirs}, given)
        env = str(given.get("env", self.variant.env))
        if env.rpartition(":")[2] == self.variant.env.rpartition(":")[2]:
            return merged, []
        return given, [
            f"This is another task than that of {self.variant.name}, so none of its {key} are inherited."
            for key in TABLES
            if given.get(key) and len(merged[key]) > len(given[key])
        ]


def _trained(folder: Folder, name: object) -> Variant | None:
    if name is None:
        return None
    variant = folder.get(str(name))
    if variant is None or not variant.is_trained:
        raise unknown("trained variant", str(name), [v.name for v in folder.variants().values() if v.is_trained])
    return variant
