"""Give a new variant's copy of a user's code its fingerprint, and hold a known variant's copy to the original."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from rcai.adapters.loading import doubts
from rcai.envs.fingerprinting import Control, behaviour, take_fingerprint
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.evaluation.controllers import control_of, controller_source
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Bundle, Source, proof_of, with_proof
from rcai.tasks import load_task
from rcai.training.algorithms import Algorithm
from rcai.training.calibration import calibrate
from rcai.training.variants import place
from rcai.training.worker import trainer_of


@dataclass(frozen=True)
class Placed:
    """A variant under the name by which it joins a folder, with the code that it will run."""

    variant: Variant
    source: Source | None
    controller: Source | None = None
    notes: tuple[str, ...] = ()

    def task(self) -> Task:
        settings = self.variant.settings
        return load_task(settings, self.source).with_parameters(settings["env_params"])

    def control(self) -> Control | None:
        if self.controller is None:
            return None
        return control_of(self.variant.settings["controller"], self.controller, self.task())

    @property
    def code(self) -> dict[str, Source]:
        """Each piece of a user's code, under the setting that holds its hash."""
        pieces = {"env_hash": self.source, "controller_hash": self.controller}
        return {key: source for key, source in pieces.items() if source is not None}


def place_with_code(folder: Folder, wanted: Placed, name_is_derived: bool) -> Placed:
    """`place`, for a variant whose code was just found or comes from another variant."""
    if not wanted.code:
        return dataclasses.replace(wanted, variant=place(folder, wanted.variant, name_is_derived))

    if known := _known(folder, wanted.variant, name_is_derived):
        if fault := _fault(folder, known, wanted):
            raise InputError(
                f"{known.variant.name} cannot be continued: {fault}. Run the command from the folder and with the "
                "files that it had then, or use a new --name."
            )
        return _continued(known, wanted)

    earlier = _earlier_hashes(wanted)
    as_before = dataclasses.replace(wanted.variant, settings=wanted.variant.settings | earlier)
    known = _known(folder, as_before, name_is_derived) if earlier else None
    if known and _is_old(known) and not _fault(folder, known, wanted):
        return _continued(known, wanted)

    variant = place(folder, wanted.variant, name_is_derived)
    source = _fingerprinted(wanted.source, wanted, lambda: None)
    return Placed(variant, source, _fingerprinted(wanted.controller, wanted, wanted.control))


def _fingerprinted(source: Source | None, wanted: Placed, control: Callable[[], Control | None]) -> Source | None:
    if not isinstance(source, Bundle) or source.proof is None or not source.proof.repeatable:
        return source
    env_args = wanted.variant.settings.get("env_args") or {}
    return with_proof(source, fingerprint=take_fingerprint(wanted.task(), env_args, control()))


def _known(folder: Folder, variant: Variant, name_is_derived: bool) -> Placed | None:
    """`variant` with the code that the folder keeps for it, if the folder has it."""
    with suppress(InputError):  # its name is another's
        variant = place(folder, variant, name_is_derived)
        if folder.recorded(folder.home(variant.name)) is not None:
            controller = controller_source(folder, variant) if "controller" in variant.settings else None
            return Placed(variant, folder.source(variant), controller)
    return None


def _fault(folder: Folder, known: Placed, wanted: Placed) -> str | None:
    """Why the code that the folder keeps cannot stand for the code that was named."""
    proofs = [proof_of(source) for source in (*known.code.values(), *wanted.code.values())]
    if not all(proof.repeatable for proof in proofs if proof):
        return None
    try:
        is_same = all(
            behaviour(known.task(), kept) == behaviour(wanted.task(), named)
            for kept, named in {(None, None), (known.control(), wanted.control())}
        )
    except InputError as error:
        if not _is_old(known):
            raise
        return f"its copy, which an earlier release kept, fails here ({error})"
    if not is_same:
        return "its copy of the code does not behave here as the original does, and may miss a file that it looks for"
    if _is_old(known) and (_earlier_hashes(wanted) or doubts(known.variant.settings, known.source)):
        return _change_of_random_cost(folder.select(known.variant.name)[0], wanted.source)
    return None


# Release 0.2.0 and earlier kept no fingerprint, nor what the code looked for without reading it.


def _is_old(known: Placed) -> bool:
    return not all(map(proof_of, known.code.values()))


def _earlier_hashes(wanted: Placed) -> dict[str, str]:
    """For each piece of code that looks for more than it reads, the hash that it had then."""
    proofs = {key: proof_of(source) for key, source in wanted.code.items()}
    return {key: proof.earlier_hash for key, proof in proofs.items() if proof and proof.earlier_hash}


def _change_of_random_cost(old: Variant, source: Source | None) -> str | None:
    """The mean cost of random actions is all that such a variant recorded of its task's behaviour."""
    if not {"random_cost", "random_cost_std"} <= old.chosen.keys():
        return None
    before = old.chosen["random_cost"]
    now = calibrate(*trainer_of(old, source, Algorithm(old.settings["algo"]))).get("random_cost", math.nan)
    error = old.chosen["random_cost_std"] * math.sqrt(2 / old.chosen["random_episodes"])
    if abs(now - before) <= 4 * error + 1e-5 * abs(before):  # it was recorded to six digits
        return None
    return f"random actions cost {before:g} an episode when it was trained and cost {now:g} now, so it is another task"


def _continued(known: Placed, wanted: Placed) -> Placed:
    """A task's old copy makes its own remark when it loads."""
    if proof_of(known.controller) or "controller_hash" not in _earlier_hashes(wanted):
        return known
    note = (
        f"{known.variant.name} is from an earlier release, which did not keep the files or environment variables that "
        "its controller looks for. If those have changed, add it under a new --name."
    )
    return dataclasses.replace(known, notes=(note,))
