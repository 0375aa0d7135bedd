"""Give a new variant's copy of a user's code its fingerprint, and hold a known variant's copy to the original."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from rcai.envs.fingerprinting import Control, behaviour, take_fingerprint
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.evaluation.controllers import control_of, controller_source
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Bundle, Source, proof_of, with_proof
from rcai.tasks import load_task
from rcai.training.variants import place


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
        return known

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
    is_same = all(
        behaviour(known.task(), kept) == behaviour(wanted.task(), named)
        for kept, named in {(None, None), (known.control(), wanted.control())}
    )
    if not is_same:
        return "its copy of the code does not behave here as the original does, and may miss a file that it looks for"
    return None
