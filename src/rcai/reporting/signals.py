"""Which evaluations can be judged by a signal."""

from collections.abc import Sequence
from dataclasses import replace

from rcai.errors import InputError
from rcai.notices import Notice
from rcai.reporting.text.commands import robustness_commands
from rcai.stats.formatting import listed
from rcai.store.episodes import Evaluation
from rcai.store.folder import Folder


def with_signal(
    folder: Folder, evaluations: Sequence[Evaluation], signal: str
) -> tuple[list[Evaluation], list[Notice]]:
    """The evaluations that stored a signal, and a notice on the rest. It refuses if none did."""
    having = [each for each in evaluations if each.has(signal)]
    lacking = [replace(each, recorded=(signal,)) for each in evaluations if not each.has(signal)]
    if not lacking:
        return having, []
    cure = f"If the task has it, store it with {listed(robustness_commands(folder.path, lacking), 3, ' && ')}"
    if not having:
        raise InputError(f"No evaluation has the signal {signal}. {cure}")
    names = list(dict.fromkeys(each.variant.name for each in lacking))
    fact = f"Some evaluations of {listed(names)} lack the signal {signal}, and are left out."
    return having, [Notice("signal-not-stored", fact, cure)]
