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

    try:
        installed = f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return ""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for importer in (module.partition(".")[0] for module in reversed(modules)):
        if importer not in ("", "rcai") and (versions := _versions_wanted(importer, package)):
            return (
                f" {importer} asks for {package}{versions}, and {installed} is installed. Put that version beside "
                f"it, with `pip install --no-deps --target FOLDER '{package}{versions}'`, and run rcai with "
                "PYTHONPATH=FOLDER."
            )
    return f" {installed} is installed, so the code may have been written for another version of it."


def _versions_wanted(importer: str, package: str) -> str | None:
    """Such as "==0.28.1", if `importer` is installed and sets an upper bound on the version of `package`."""
    try:
        requirements = metadata.requires(importer) or []
    except metadata.PackageNotFoundError:
        return None
    for requirement in requirements:
        found = re.match(rf"{re.escape(package)}(?:\[.*\])?[ (]*([<>=!~][^;)]*)", requirement, re.IGNORECASE)
        if found and re.search("==|<|~=", found[1]):
            return found[1].replace(" ", "")
    return None
