"""Explain why an import in a user's code, or in a package that it uses, has failed."""

import re
import sys
import traceback
from importlib import metadata


def cure_for(error: ImportError) -> str:
    """What to do about `error`, in whole sentences that each start with a space. It may be empty."""
    package = (error.name or "").partition(".")[0]
    if package not in sys.modules:
        is_missing = package and isinstance(error, ModuleNotFoundError)
        return f" Install the package that provides {package}, with pip." if is_missing else ""

    providers = metadata.packages_distributions()
    if package not in providers:
        return ""
    provider = providers[package][0]
    installed = f"{provider} {metadata.version(provider)}"
    importers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for importer in reversed(importers):
        for distribution in providers.get(importer.partition(".")[0], ()):
            if importer.partition(".")[0] != "rcai" and (versions := _versions_wanted(distribution, provider)):
                return (
                    f" {distribution} asks for {provider}{versions}, and {installed} is installed. Put that version "
                    f"beside it, with `pip install --no-deps --target FOLDER '{provider}{versions}'`, and run rcai "
                    "with PYTHONPATH=FOLDER."
                )
    return f" {installed} is installed, so the code may have been written for another version of it."


def _versions_wanted(distribution: str, provider: str) -> str | None:
    """Such as "==0.28.1", if `distribution` sets an upper bound on the version of `provider`."""
    for requirement in metadata.requires(distribution) or ():
        found = re.match(rf"{re.escape(provider)}(?:\[.*\])?[ (]*([<>=!~][^;)]*)", requirement, re.IGNORECASE)
        if found and re.search("==|<|~=", found[1]):
            return found[1].replace(" ", "")
    return None
