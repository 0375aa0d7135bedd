"""The settings that every learner has. A learner's own class adds the rest, with its presets."""

from collections.abc import Mapping, Sequence, Set
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from rcai import parsing
from rcai.declared import shared, static, traced
from rcai.envs.task_settings import TaskSettings
from rcai.errors import InputError

MAX_STEPS = 1_000_000_000
_CONTROLS = "Controls: other ways to be robust"

Values = Mapping[str, Any]
AUTO: Values = {"auto": True, "precision": "tensorfloat32"}
"""What a learner's preset `auto` starts from."""
_sizes = partial(parsing.numbers, option="--hidden")
_ranges = partial(parsing.fixed_assignments, option="--randomize", form="NAME=LOW,HIGH")


class Settings(TaskSettings):
    """Everything that defines a variant."""

    presets: ClassVar[Mapping[str, Values]] = {"auto": AUTO}
    """Each preset's values. A task that prefers presets which the learner lacks gets `auto`."""
    unused: ClassVar[Values] = {}
    """Other learners' settings that this one's records hold, at these values, though they do nothing."""
    takes_eta: ClassVar[bool] = True
    named: ClassVar[tuple[str, ...]] = ()
    """Settings that a derived name shows even at their defaults."""

    algo: str = static(None)
    steps: int = shared("Environment steps an agent, over all its environments.", 10_000, ge=1, le=MAX_STEPS)
    hidden: tuple[Annotated[int, Field(ge=1, le=65_536)], ...] = static(
        "Sizes of the hidden layers.", (64, 64), metavar="N...", parse=_sizes, min_length=1, max_length=16
    )
    activation: Literal["relu", "tanh"] = static("Of the hidden layers.", "relu")
    batch_size: int = static("Transitions an update, or episodes for rspg.", 128, ge=1, le=1_000_000)
    lr: float = traced("Adam's first learning rate.", 3e-3, gt=0)
    lr_decay: float = traced("The last learning rate over the first.", 0.02, ge=0, le=1)
    gamma: float = traced("The discount.", 0.99, ge=0, le=1)
    epsilon: float | None = traced("ε, the weight of the log-probability. The preset auto chooses it.", None, gt=0)
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = static(
        "float32, tensorfloat32 or bfloat16, between hidden layers.", "float32", metavar="TYPE"
    )
    episodic: bool = static(
        "Minimise the risk of the whole episode's cost: no discount, and the networks see the time.",
        False,
        flag="--episodic/--no-episodic",
        added=True,
    )
    action_noise: float = traced("Noise on the actions in training.", 0.0, metavar="STD", panel=_CONTROLS, ge=0)
    randomize: dict[str, tuple[float, float]] = static(
        "Draw a parameter afresh each episode.", {}, metavar="NAME=LO,HI...", panel=_CONTROLS, parse=_ranges
    )
    redraw_every: int = static("Also draw it every so many steps.", 0, panel=_CONTROLS, ge=0, le=MAX_STEPS)
    auto: bool = static(None, False, added=True)
    """The preset `auto`: the learner finds the task's scales, and anneals ε."""
    started_from: str | None = static(None, None, added=True)
    """The identity of the variant whose networks these agents start from."""

    @classmethod
    def dependent(cls, preset: str, values: Values, given: Set[str], horizon: int) -> Values:
        """Defaults that follow from the other `values`, of which the user has `given` some."""
        return {}

    @classmethod
    def forced(cls, values: Values) -> Mapping[str, tuple[Any, str]]:
        """Settings that the other `values` leave no choice in, each with its value and the reason."""
        reason = "An episodic learner has no discount, unless you give --no-episodic"
        return {"gamma": (1.0, reason)} if values.get("episodic") else {}

    def check(self, etas: Sequence[float]) -> None:
        """Refuse what no single setting's bounds can."""
        if self.redraw_every and not self.randomize:
            raise InputError("redraw_every needs a parameter to draw. Add --randomize NAME=LOW,HIGH.")
        if not self.takes_eta and any(etas):
            raise InputError(f"{self.algo} has no η. Leave --eta out.")
        if self.epsilon is not None and min(etas) <= -1 / self.epsilon:
            raise InputError(
                f"eta must be above −1/ε = {-1 / self.epsilon:g}, not {min(etas):g}. Raise it, or lower --epsilon."
            )

    def record(self) -> dict[str, Any]:
        return super().record() | dict(self.unused)

    def fixed(self) -> dict[str, Any]:
        """What shapes the learner's program, beside its simulator."""
        in_simulator = {*TaskSettings.model_fields, "randomize", "redraw_every"}
        return {
            name: getattr(self, name)
            for name, declaration in self.declarations().items()
            if declaration.role == "static" and name not in in_simulator
        }
