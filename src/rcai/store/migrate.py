"""Folders of earlier formats. Nothing else in rcai knows what an earlier release stored.

The store reads every record through `variant_record`, `batch_header` and `part_header`. They give it as today's format
would hold it, and write nothing. So a read-only folder opens, and so does any mixture of formats that a kill has left.

`migrate` writes those records down before a command adds to the folder. It never rewrites a batch file, a certificate
or a copy of users' code, and it never runs that code.
"""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import safe_open

from rcai.notices import Notice
from rcai.store import files
from rcai.store.agents import Agent, fingerprints

FORMAT = 4
Record = dict[str, Any]

_RESTORE = "Restore it from a backup, or use another --dir."
_UNKNOWN_RULE = 0
"""No release has this rule, so a variant of it gains no agents."""
_FIRST_TASKS = ("pendulum", "lqg", "cliff")
"""The built-in tasks of release 0.1.0."""

# Formats 1 to 3 left these settings out of a record where they had these values.
_OF_ANY_TASK: dict[str, Any] = {
    "env_version": None,
    "env_data": None,
    "float64": False,
    "host": False,
    "env_args": {},
    "horizon": None,
    "truncate_at_limit": False,
    "hazard": None,
}
_OF_ANY_LEARNER = {
    "algo_hash": None,
    "episodic": False,
    "history": 0,
    "hold_back": None,
    "auto": False,
    "rule": 1,
    "started_from": None,
}
_OF_ONE_LEARNER: dict[str, Record] = {
    "rsac": {"delay_actor": False, "limit": [], "certifying": 0, "trying": 0},
    "best": {"delay_actor": False},
}
_OF_A_REPLAY_BUFFER = {"tau", "warmup", "buffer_size"}

# They left these out of the header of an evaluation. In format 1, all seeds met the same episodes.
_OF_ANY_EVALUATION = {"own_episodes": False, "episode_rule": 1, "recorded": [], "packages": {}}


def migrate(folder: Path) -> None:
    """Bring each variant to today's format. Hold the folder's lock.

    A variant's record is written after its rows, so the next call goes on where a killed one stopped.
    A variant with a damaged file waits, and the command that needs that file names it.
    """
    for path in files.listing(folder / "variants", "/variant.json"):
        with suppress(files.Unreadable):
            if _format_of(_stored_record(path.parent)) < FORMAT:
                record = variant_record(path.parent)
                for part in sorted(folder.glob(f"*.parquet/{path.parent.name}.*parquet")):
                    _migrate_part(part)
                files.sweep(path)
                files.write_json(path, record)


# A variant's record


def variant_record(home: Path) -> Record | None:
    """The record of the variant that lives in `home`, if one does."""
    if (stored := _stored_record(home)) is None or _format_of(stored) >= FORMAT:
        return stored
    caveats = [Notice("misread", fact, _RETRAIN, stored["name"]) for fact in _misreadings(stored, home)]
    return stored | {
        "format": FORMAT,
        "settings": _complete_settings(stored),
        "policy": _complete_policy(stored),
        "former_identities": _former_identities(stored),
        "parent": stored.get("parent") or _parent(stored, home),
        "notices": [*stored.get("notices", ()), *(caveat.record() for caveat in caveats)],
    }


def _stored_record(home: Path) -> Record | None:
    with files.reading(path := home / "variant.json", _RESTORE):
        try:
            return dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None


def _format_of(record: Record | None) -> int:
    return FORMAT if record is None else int(record.get("format", 1))


def _former_identities(record: Record) -> list[str]:
    """The identity that the variant's batches, agents' fingerprints and children were stored under."""
    if _format_of(record) >= FORMAT:
        return list(record.get("former_identities", ()))
    given = {key: value for key, value in record["settings"].items() if value not in (None, {})}
    return [files.digest(json.loads(json.dumps(given), parse_int=float))]


def _is_trained(record: Record) -> bool:
    return record["settings"]["algo"] not in ("exact", "controller")


def _is_from_first_release(record: Record) -> bool:
    return bool(record["packages"].get("rcai") == "0.1.0")


def _complete_settings(record: Record) -> Record:
    settings = {key: value for key, value in record["settings"].items() if key != "reread"}
    algo = settings["algo"]
    if algo == "exact":
        return settings
    left_out = dict(_OF_ANY_TASK)
    if _is_trained(record):
        left_out |= _OF_ANY_LEARNER | _OF_ONE_LEARNER.get(algo, {})
        if algo == "rspg":  # its records held RSAC's settings too, which did nothing
            settings = {key: settings[key] for key in settings if key not in (*_OF_A_REPLAY_BUFFER, "value_network")}
        if settings.keys() >= _OF_A_REPLAY_BUFFER:
            left_out["envs"] = 1
        if _may_be_misread(record):
            left_out["rule"] = _UNKNOWN_RULE
    return settings | {key: value for key, value in left_out.items() if key not in settings}


def _complete_policy(record: Record) -> Record:
    """The record of a policy, which now spells out how it reads an observation."""
    policy = dict(record["policy"])
    if isinstance(count := policy.get("categories"), int):  # a lone category from 0 was just its count
        policy["categories"] = [[0, 0, count]] if count else []
    if policy.get("obs_shape") is None:  # a JAX task's OrderedDict was read in its own order
        policy["sorts_keys"] = bool(record["settings"].get("host"))
    return policy


# What releases 0.1.0 and 0.2.0 misread


_RETRAIN = "If so, its numbers are not those of your task: make it again under another --name, and remove this one."


def _may_be_misread(record: Record) -> bool:
    """Whether today's release may read the variant's task otherwise. To be sure, one would have to run the task."""
    settings = record["settings"]
    if _is_from_first_release(record):
        return bool(settings.get("env_params")) or settings["env"] not in _FIRST_TASKS
    return _format_of(record) <= 2 and ":" in settings["env"]


def _misreadings(record: Record, home: Path) -> Iterator[str]:
    settings = record["settings"]
    if _is_from_first_release(record):
        if _is_trained(record) and _may_be_misread(record):
            yield (
                "Release 0.1.0 trained it, and may have misread its task. That befell changed bounds of the actions, "
                "a Box of integers, an overridden step or reset, a task that states no length, and CartPole's "
                "changed masses or length."
            )
    elif _format_of(record) <= 2:
        if any(map(_returns_a_cost_before_done, [*home.glob("env.py"), *home.glob("env_files/**/*.py")])):
            yield (
                "Release 0.2.0 made it, and its task's step seems to return a cost before `done`. "
                "That release would have taken the cost for the end of the episode."
            )
        is_discrete = "size" in record["policy"].get("actions", ())
        if is_discrete and settings["algo"] == "rsac" and settings.get("auto") and settings["loss"] != "stable":
            yield (
                "Release 0.2.0 trained its discrete actor with SAC's loss. "
                f"You may have wanted that of --loss {settings['loss']}."
            )


def _returns_a_cost_before_done(code: Path) -> bool:
    """Whether the file returns six values anywhere. They are gymnax's own form if the fifth reads as `truncated`."""
    try:
        nodes = ast.walk(ast.parse(code.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return False
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    fifths = [each.elts[4] for each in returned if isinstance(each, ast.Tuple) and len(each.elts) == 6]
    return any("trunc" not in ast.unparse(fifth) for fifth in fifths)


# The parent of a variant that release 0.2.0 made with --from


def _parent(child: Record, home: Path) -> Record | None:
    """That release recorded only the parent's identity, and took the first variant by name that had it.

    The parent has no name here unless every variant that it may have taken gives the same starting networks.
    """
    if not (identity := child["settings"].get("started_from")):
        return None
    others = {other: _stored_record(other) for other in files.listing(home.parent, "")}
    twins = {each["name"]: other for other, each in others.items() if each and identity in _former_identities(each)}
    named = child["requested"][0].get("from", "") if child["requested"] else ""
    if named in twins:
        twins = {name: other for name, other in twins.items() if name <= named}
    elif len(twins) == 1:  # it was renamed
        (named,) = twins

    begun = [agent for batch in _batches(home) if batch["steps"] or batch["finished"] for agent in _agents(batch)]
    possible = {name: starts for name, other in twins.items() if (starts := _starts(other, begun)) is not None}
    if named in possible and all(starts["agents"] == possible[named]["agents"] for starts in possible.values()):
        return {"name": named} | possible[named]
    return {"name": None, "etas": [], "agents": []}


def _starts(parent_home: Path, agents: list[Agent]) -> Record | None:
    """The parent's agents of the same seeds and the nearest η. None if it lacks one, and so was not the parent."""
    held: dict[Agent, str] = {}
    for batch in _batches(parent_home):
        if batch["finished"]:
            held |= zip(_agents(batch), batch["fingerprints"], strict=True)
    etas = sorted({eta for eta, _ in held}) or [0.0]
    nearest = {eta: min(etas, key=lambda other: abs(other - eta)) for eta, _ in agents}
    wanted = {(nearest[eta], seed) for eta, seed in agents}
    if not wanted <= held.keys():
        return None
    return {"etas": sorted(nearest.items()), "agents": sorted(held[agent] for agent in wanted)}


# The header of a batch file


def batch_header(path: Path) -> Record:
    """The header of a batch. The training state that an earlier format kept is never resumed."""
    header = _stored_header(path)
    header.setdefault("can_resume", header["finished"] or not header["steps"])
    return header if header.get("identity") else header | _identity_of_first_format(path, header)


def _stored_header(path: Path) -> Record:
    with safe_open(path, "numpy") as file:
        return dict(json.loads(file.metadata()["batch"]))


def _identity_of_first_format(path: Path, header: Record) -> Record:
    """A batch of format 1 recorded no identity. It gets its variant's, if release 0.1.0 made that and the steps fit."""
    record = _stored_record(path.parent.parent)
    is_done = header["finished"] and not all(header["diverged_at"] or [0])
    if record is None or not _is_from_first_release(record):
        return {"identity": "unknown"}
    if is_done and header["steps"] != record["settings"].get("steps", 0):
        return {"identity": "unknown"}
    identity = _former_identities(record)[0]
    with safe_open(path, "numpy") as file:
        names = [name for name in file.keys() if name.startswith("policy/")]  # noqa: SIM118 - it is not a dict
        policy = {name: file.get_tensor(name) for name in names}
    each = fingerprints(identity, _agents(header), policy) if header["finished"] else ()
    return {"identity": identity, "fingerprints": each}


def _batch_files(home: Path) -> list[Path]:
    return files.listing(home / "batches", ".safetensors")


def _batches(home: Path) -> Iterator[Record]:
    for path in _batch_files(home):
        with files.reading(path, _RESTORE):
            header = batch_header(path)
        yield header


def _agents(header: Record) -> tuple[Agent, ...]:
    return tuple((float(eta), int(seed)) for eta, seed in header["agents"])


# A part of a table of evaluations


def part_header(path: Path, header: Record) -> Record:
    """The `header` of a part, with all that today's would record."""
    if "episodes" in header:
        header = _OF_ANY_EVALUATION | header
    return header if "agents" in header else header | {"agents": _makers(path)}


def _makers(path: Path) -> list[str]:
    """The fingerprints of the agents that made the rows of a part of format 1, which listed none."""
    home = path.parent.parent / "variants" / path.name.partition(".")[0]
    makers: dict[Agent, set[str]] = {}
    for batch_path in _batch_files(home):
        with files.reading(batch_path, _RESTORE):
            if not _stored_header(batch_path).get("identity") and (batch := batch_header(batch_path))["finished"]:
                for agent, fingerprint in zip(_agents(batch), batch.get("fingerprints", ()), strict=False):
                    makers.setdefault(agent, set()).add(fingerprint)

    with files.reading(path, _RESTORE):
        rows = pq.ParquetFile(path).read(["eta", "seed"]).group_by(["eta", "seed"]).aggregate([])
    with_rows = set(zip(rows["eta"].to_pylist(), rows["seed"].to_pylist(), strict=True))
    # Where two folders were copied together, one agent may have two sets of weights. Its rows are then nobody's.
    return sorted(min(each) for agent, each in makers.items() if agent in with_rows and len(each) == 1)


def _migrate_part(path: Path) -> None:
    """Fill the columns env_args and env_hash of episodes or steps. They were absent or null on training data."""
    table = path.parent.stem
    if table not in ("robustness", "steps"):
        return
    lock = files.lock_at(path.parent.parent / "locks" / f"{table}.lock")
    files.try_lock(lock, wait=True)
    try:
        with files.reading(path, _RESTORE):
            rows = pq.ParquetFile(path).read()
            header = part_header(path, json.loads((rows.schema.metadata or {})[b"rcai"]))
            held_out = header["way"][2:] or ["", ""]
        for name, value in zip(("env_args", "env_hash"), held_out, strict=True):
            rows = rows.drop_columns([name] if name in rows.schema.names else [])
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        files.sweep(path)
        files.write_table(path, rows.replace_schema_metadata({"rcai": json.dumps(header)}))
    finally:
        lock.release()
