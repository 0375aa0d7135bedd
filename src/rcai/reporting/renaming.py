"""Let the tables that another command keeps in report/ follow a variant to its new name."""

import pandas as pd

from rcai.reporting import outputs
from rcai.store import files
from rcai.store.folder import Folder


def follow_rename(folder: Folder, old: str, new: str) -> None:
    """Rename a variant in the kept tables. The next report would otherwise find their rows gone, and delete them."""
    directory = folder.path / "report"
    with folder.locked("report"):
        record = outputs.read_record(directory) or {}
        contents = {}
        for name, entry in record.items():
            if old in entry.get("rows", ()) and (directory / name).exists():
                entry["rows"][new] = entry["rows"].pop(old)
                with files.reading(directory / name, "Delete it, and repeat the command that made it."):
                    table = pd.read_parquet(directory / name)
                contents[name] = table.replace({"variant": {old: new}}).to_parquet(compression="zstd")
        if contents:
            outputs.replace(directory, contents, (), record)
