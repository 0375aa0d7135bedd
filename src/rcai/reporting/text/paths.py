"""Keep the folders of the user's machine out of a document that is handed to others."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from rcai.notices import Notice

_FOLDERS = re.compile(r"""(?:^|(?<=[\s"'`=(\[])|(?<=gym:))(?:/|[A-Za-z]:\\)(?:[^\s/\\"']+[/\\]+)+""")
"""The folders of an absolute path in a sentence or a command."""

Text = TypeVar("Text")


class PathShortener:
    """Shortens every absolute path to its last part: /home/ann/task.py becomes task.py.

    Only a path that is known can be told from its sentence if it has spaces. So `sources` are the settings and
    arguments from which a document's paths come, at any depth of dictionaries and lists.
    """

    def __init__(self, *sources: Any) -> None:
        paths = [Path(text.removeprefix("gym:")) for text in _texts(sources)]
        folders = {f"{path.parent}{os.sep}" for path in paths if path.is_absolute() and len(path.parts) > 2}
        self._folders = sorted(folders, key=len, reverse=True)

    def __call__(self, value: Text) -> Text:
        """Text, a notice, or lists and named tuples of those, without the folders of any absolute path."""
        shortened: Any = value
        if isinstance(value, Notice):
            shortened = Notice(value.kind, self(value.fact), self(value.cure), self(value.subject))
        elif isinstance(value, str):
            shortened = self._in_text(value)
        elif isinstance(value, list):
            shortened = [self(each) for each in value]
        elif isinstance(value, tuple):
            shortened = type(value)(*map(self, value))
        return shortened  # type: ignore[no-any-return]

    def _in_text(self, text: str) -> str:
        for folder in self._folders:
            text = re.sub(rf"(?<![\w./]){re.escape(folder)}", "", text)
        return _FOLDERS.sub("", text)


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, Mapping):
            yield from _texts(value.values())
        elif isinstance(value, list | tuple):
            yield from _texts(value)
        elif isinstance(value, str | Path):
            yield str(value)
