"""What a user does not mean to share: private files and secret arguments."""

import json
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from rcai.errors import InputError

_SECRET_ENDINGS = (
    r"pass(word|wd|phrase)s?|pwd|secrets?|credentials?|creds|bearer|authori[sz]ation"
    r"|(api|access|secret|private|auth|app|account|license|licence|subscription|ssh|client|consumer)_?keys?(_id)?"
    r"|(api|access|auth|refresh|session|security)tokens?"
)
_SECRET = re.compile(rf"(^|_)({_SECRET_ENDINGS}|token)$|password$")
_INNOCENT = re.compile(r"(^|_)(n|num|max|min|use|has|is|per|pad|eos|bos|cls|sep|unk|mask|start|end|stop)_[a-z]+$")
"""Names such as `pad_token` and `cost_per_token` are about something else."""
_PASSWORD_IN_A_URL = re.compile(r"://[^/@\s:]*:[^/@\s]+@")
_SECRET_SUFFIXES = (".env", ".pem", ".key", ".p12", ".pfx", ".jks", ".kdbx", ".ppk", ".secret", ".token")
_SECRET_FILES = re.compile(r"^(id_(rsa|dsa|ecdsa|ed25519)|service_account.*|client_secret.*|netrc|kaggle|keys?|auth)$")


def _words(name: str) -> str:
    """The name in lower case, with underscores between its words."""
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()).strip("_")


def is_secret_name(name: str) -> bool:
    """Whether a name says that its value is a password, a token or a key."""
    return bool(_SECRET.search(_words(name)) and not _INNOCENT.search(_words(name)))


def refuse_secrets(arguments: Any, within: str = "") -> None:
    """Refuse an argument, at any depth, that is named as a secret or is an address with a password in it."""
    if isinstance(arguments, Mapping):
        for name, value in arguments.items():
            holds_something = value not in (None, "") if isinstance(value, str | None) else not isinstance(value, bool)
            if is_secret_name(str(name)) and holds_something:
                raise _refusal(f"{within}{name}", "is named as a password, a token or a key")
            refuse_secrets(value, f"{within}{name}.")
    elif isinstance(arguments, list | tuple):
        for each in arguments:
            refuse_secrets(each, within)
    elif isinstance(arguments, str) and "://" in arguments:
        in_the_query = re.findall(r"[?&]([\w-]+)=[^&]", arguments)
        if _PASSWORD_IN_A_URL.search(arguments) or any(map(is_secret_name, in_the_query)):
            raise _refusal(within.rstrip("."), "is an address with a password or a key in it")


def fit_to_store(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of these arguments that are brief in JSON, and hold neither a secret nor an absolute path."""
    fit = {}
    for name, value in arguments.items():
        with suppress(TypeError, ValueError):
            refuse_secrets({name: value})
            if len(text := json.dumps(value, allow_nan=False)) < 1000 and not re.search(r'"(/|\w:)', text):
                fit[name] = json.loads(text)
    return fit


def _refusal(name: str, fault: str) -> InputError:
    return InputError(
        f"The argument {name} {fault}. Arguments are stored, and shown in tables, pages and exports. "
        f'Have the task read it from the environment instead, as os.environ["{_words(name).upper()}"].'
    )


def is_secret_file(path: PurePath) -> bool:
    """Whether its name says that it holds a secret or a machine's settings, as `.env` and `credentials.json` do."""
    stem = path.name.partition(".")[0]
    is_named_so = is_secret_name(stem) or _SECRET_FILES.match(_words(stem)) or path.parent.name.lower() == "secrets"
    return bool(path.name.startswith(".") or path.suffix in _SECRET_SUFFIXES or is_named_so)


def is_private(file: Path, main: Path) -> bool:
    """Whether a file that the code in `main` reads must stay out of the copy.

    That is so if it is named as a secret, lies in a hidden folder, or only its owner may read it. Some users keep
    every file to themselves, so the last counts only if the main file is readable by others.
    """
    is_hidden = any(folder.name.startswith(".") for folder in set(file.parents) - set(main.parents))
    is_for_its_owner = not _others_may_read(file) and (not main.exists() or _others_may_read(main))
    return is_secret_file(file) or is_hidden or is_for_its_owner


def _others_may_read(file: Path) -> bool:
    return bool(file.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH))
