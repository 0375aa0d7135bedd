"""List the user's files that a results folder keeps, since whoever gets the folder gets those too."""

from collections.abc import Iterable
from pathlib import Path

from rcai.cli.output import say


def say_what_is_kept(dir: Path, variants: Iterable[str]) -> None:
    """Print the files that these variants keep, and those that they read in place."""
    from rcai.evaluation.controllers import controller_source
    from rcai.learning.users_learner import learner_source
    from rcai.store.folder import Folder
    from rcai.usercode.telling import contents, some_of

    folder = Folder(dir)
    kept: list[str] = []
    in_place: list[str] = []
    for variant in filter(None, map(folder.get, variants)):
        controller = controller_source(folder, variant) if variant.config.controller_hash else None
        pieces = {"env": folder.source(variant), "algo": learner_source(folder, variant), "controller": controller}
        for setting, source in pieces.items():
            if source is not None:
                copied, not_copied = contents(variant.settings[setting], source)
                kept += copied
                in_place += not_copied
    if kept:
        say(f"{dir} keeps a copy of {some_of(list(dict.fromkeys(kept)))}.")
    if in_place:
        say(f"Not copied, and read in place: {some_of(list(dict.fromkeys(in_place)))}.")
