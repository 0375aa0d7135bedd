"""The learners' settings and presets. They need no JAX, so `rcai --help` can read them."""

import math
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from rcai.declared import MAIN, shared, static, traced
from rcai.errors import InputError, exactly
from rcai.learning.timetable import STAGES, shares
from rcai.limits import Limit, parse_limits
from rcai.simulation.observations import MAX_HISTORY
from rcai.simulation.task_settings import TaskSettings

MAX_STEPS = 1_000_000_000
AUTO_ENVS = 32
AUTO_UPDATES = 20_000
BATCH_STEPS = 2**14
MAX_LIMITS = 8
HELD_BACK = 0.2
MAX_EPISODIC_HORIZON = 100
"""Under `auto`, a task with no longer episodes is trained as episodic."""
_SHORT_EPISODE = 250
_CHEAP_STEPS = 2**19
_MOST_EPISODES = 1_000_000
_MOST_STRETCH = 4
_LEAST_ROWS = 2**16
_WHOLE_RUN = 2**19
_EPISODE_UPDATES = 1500
_TRIAL_STEPS = 2**19
_ON_EPISODES = {"steps": 4_800_000, "activation": "tanh", "batch_size": 16, "lr_decay": 0.1}
_OBJECTIVE = "The objective"
_CONTROLS = "Other ways to be robust, for a fair comparison"

Values = Mapping[str, Any]
"""Settings by name, each of its own type."""
Forced = tuple[object, str]
"""A value, and the reason for it."""
AUTO: Values = {"auto": True, "precision": "tensorfloat32"}
"""What a learner's preset `auto` starts from."""


class Soap(Enum):
    """What RSAC's critics gain on a task by learning with SOAP in place of Adam."""

    NOTHING = 0
    ACCURACY = 1
    SPEED = 2
    """They are more accurate after half the updates, and can fit nearly all of a run's steps."""


class Rules(NamedTuple):
    """The numbers of a learner's rule. Agents of two rules are never pooled.

    When a change alters a learner's results, raise its number by hand, by giving its settings their own `rules`.
    """

    plain: int
    """Under the presets `fast` and `paper`."""
    auto: int
    """Under the presets `auto` and `quick`."""


GYM_RULE_CHANGES = 1
"""Added to every learner's rule on a Gym task. Raise it when training plays such tasks in another way."""


class Settings(TaskSettings):
    """Everything that defines a variant."""

    presets: ClassVar[Mapping[str, Values]] = {"auto": AUTO}
    """Each preset's values. A task that prefers presets which the learner lacks gets `auto`."""
    rules: ClassVar[Rules] = Rules(plain=1, auto=3)
    takes_eta: ClassVar[bool] = True
    named: ClassVar[tuple[str, ...]] = ()
    """Settings that a derived name shows even at their defaults."""
    family: ClassVar[str] = ""
    """The learner whose defaults on a built-in task it takes."""

    algo: str = static(None)
    algo_hash: str | None = static(None, None)
    """A hash of the code of a user's learner."""
    steps: int = shared("Environment steps that each agent trains for.", 10_000, panel=MAIN, ge=1, le=MAX_STEPS)
    hidden: tuple[Annotated[int, Field(ge=1, le=65_536)], ...] = static(
        "Sizes of the hidden layers.", (64, 64), min_length=1, max_length=16
    )
    activation: Literal["relu", "tanh"] = static("The activation of the hidden layers.", "relu")
    batch_size: int = static("Transitions per update; episodes for rspg, ppo and pathwise.", 128, ge=1, le=1_000_000)
    lr: float = traced("Adam's learning rate at the start.", 3e-3, gt=0)
    lr_decay: float = traced("The last learning rate, as a share of the first.", 0.02, ge=0, le=1)
    gamma: float = traced("The discount γ.", 0.99, panel=_OBJECTIVE, ge=0, le=1)
    epsilon: float | None = traced("The entropy weight ε. auto and quick choose it.", None, panel=_OBJECTIVE, gt=0)
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = static(
        "The arithmetic between hidden layers: float32, tensorfloat32 or bfloat16.", "float32", metavar="TYPE"
    )
    episodic: bool = static(
        "Minimise the risk of the whole episode's cost: no discount, and the networks see the time.",
        False,
        panel=MAIN,
        negatable=True,
    )
    history: int = static("Also show the policy the last N observations and actions.", 0, ge=0, le=MAX_HISTORY)
    hold_back: float | None = static(
        f"The share of a task's scenarios that training never meets. By default {HELD_BACK:g} under auto and quick.",
        None,
        metavar="SHARE",
        ge=0,
        lt=1,
    )
    action_noise: float = traced("Add noise to the actions in training.", 0.0, metavar="STD", panel=_CONTROLS, ge=0)
    randomize: dict[str, tuple[float, float]] = static("Draw a parameter afresh for each episode.", {}, panel=_CONTROLS)
    redraw_every: int = static("Also draw those parameters every N steps.", 0, panel=_CONTROLS, ge=0, le=MAX_STEPS)
    auto: bool = static(None, False)
    """Whether the preset is `auto` or `quick`, which add to the paper's algorithm. See `learning.auto`."""
    rule: int = static(None, 1)
    """The number of the rule that trained the variant. It switches nothing: a release trains only by its own rule."""
    started_from: str | None = static(None, None)
    """The identity of the variant whose networks these agents start from."""

    @property
    def held_share(self) -> float:
        """The share of the scenarios that is held back, if the task names any."""
        return HELD_BACK * self.auto if self.hold_back is None else self.hold_back

    @classmethod
    def rule_for(cls, values: Values) -> int:
        """The number of the rule by which this release trains the learner with these settings."""
        rule = cls.rules.auto if values.get("auto") else cls.rules.plain
        return rule + GYM_RULE_CHANGES if values.get("host") else rule

    @classmethod
    def dependent(cls, preset: str, values: Values, given: Set[str], horizon: int) -> Values:
        """Defaults that follow from the other `values`, of which the user has `given` some.

        The values also hold `soap`, a function that says how SOAP suits the task.
        """
        return {}

    @classmethod
    def forced(cls, values: Values) -> Mapping[str, Forced]:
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
                f"eta must be above −1/ε = {-1 / self.epsilon:g}, not {exactly(min(etas))}. "
                "Raise it, or lower --epsilon."
            )

    def fixed(self) -> dict[str, object]:
        """What shapes the learner's program, beside its simulator. A task's code may hold rules for gradients."""
        in_simulator = {*TaskSettings.model_fields, "randomize", "redraw_every", "hold_back"} - {
            "env_hash",
            "env_version",
        }
        return {
            name: getattr(self, name)
            for name, declaration in self.declarations().items()
            if declaration.role == "static" and name not in in_simulator
        }


class ReplaySettings(Settings):
    """For a learner that takes batches from a replay buffer."""

    # A buffer that forgets lets the critics spend themselves on the states that the policy now visits.
    presets: ClassVar[Mapping[str, Values]] = {
        "auto": {**AUTO, "envs": AUTO_ENVS, "steps": AUTO_ENVS * AUTO_UPDATES, "buffer_size": 2**17, "lr": 3e-3},
        "quick": {**AUTO, "envs": 16, "steps": 64_000, "buffer_size": 2**16, "lr": 6e-3, "tau": 0.03, "gamma": 0.98},
    }

    envs: int = static("Environments per agent. Each takes one step per update.", 1, ge=1, le=65_536)
    tau: float = traced("The Polyak step of the target networks.", 0.02, gt=0, le=1)
    warmup: int = shared("Random steps before the first update.", 100, ge=0, le=MAX_STEPS)
    buffer_size: int = static("The most transitions that the replay buffer keeps.", 1_000_000, ge=1, le=MAX_STEPS)
    preconditioned: bool = static(None, False)
    """Whether RSAC's critics learn by SOAP, and not by Adam."""

    @classmethod
    def dependent(cls, preset: str, values: Values, given: Set[str], horizon: int) -> Values:
        if not values["auto"]:
            return {"warmup": _warmup(values["steps"])} if preset == "fast" else {}
        of_soap = {} if preset != "auto" or is_long(horizon) or values["algo_hash"] else cls._with_soap(values)
        gain = values["soap"]() if of_soap else Soap.NOTHING
        pace = 2 if gain is Soap.SPEED else 1
        if pace > 1 and "steps" in given and _is_short(values, given):
            of_soap = dict.fromkeys(of_soap, False)  # stated, so that `--like` with few steps goes back to Adam
        of_soap = {} if gain is Soap.NOTHING else of_soap
        if "steps" in given:
            envs = min(max(pace * values["steps"] // AUTO_UPDATES, 1), pace * AUTO_ENVS, values["buffer_size"])
            chosen = {"steps": values["steps"], "envs": envs}
        else:
            chosen = dict(cls._length(preset, values["envs"] * (1 if "envs" in given else pace), horizon))
            chosen["steps"] //= pace
        if pace > 1:
            chosen["buffer_size"] = _WHOLE_RUN
        return {**chosen, **of_soap, "warmup": max(_warmup(chosen["steps"]), chosen["steps"] // 50)}

    @classmethod
    def _with_soap(cls, values: Values) -> Values:
        """Return the settings that go with SOAP, if this learner takes it."""
        return {}

    @classmethod
    def _length(cls, preset: str, envs: int, horizon: int) -> Values:
        """The preset's number of updates, which `auto` stretches."""
        usual = cls.presets[preset]
        stretch = _stretch(horizon) if preset == "auto" else 1
        chosen = {"steps": envs * stretch * (usual["steps"] // usual["envs"]), "envs": envs}
        if stretch > 1:
            chosen |= {"buffer_size": stretch * usual["buffer_size"], "lr": round(usual["lr"] / stretch**0.5, 4)}
        return chosen

    def check(self, etas: Sequence[float]) -> None:
        super().check(etas)
        if self.buffer_size < self.envs:
            raise InputError(f"A buffer of {self.buffer_size} cannot hold one step of {self.envs} environments.")

    def fixed(self) -> dict[str, object]:
        """A buffer that never fills is allocated in few sizes, so that most new `steps` compile nothing."""
        needed = self.steps + 2 * self.envs
        rows = _LEAST_ROWS * 4 ** max(0, math.ceil(math.log(needed / _LEAST_ROWS, 4)))
        return super().fixed() | {"buffer_size": min(self.buffer_size, rows) // self.envs * self.envs}


def _is_short(values: Values, given: Set[str]) -> bool:
    """Say whether a run has too few updates for SOAP, which is slower than Adam to find a rare cost's risk."""
    return values["steps"] // (values["envs"] if "envs" in given else 1) < AUTO_UPDATES // 2


def _stretch(horizon: int) -> int:
    """Return the factor by which a run grows where episodes are long, so that it still holds many of them."""
    return min(max(round(horizon / _SHORT_EPISODE), 1), _MOST_STRETCH)


def is_long(horizon: int) -> bool:
    """Say whether episodes are so long that a run is stretched for them."""
    return _stretch(horizon) > 1


def _warmup(steps: int) -> int:
    """With fewer random steps, a few seeds in a hundred settle on a poor policy."""
    return min(max(steps // 10, 100), 1000)


class ActorCriticSettings(ReplaySettings):
    """For an actor-critic that has all four of RSAC's presets."""

    presets: ClassVar[Mapping[str, Values]] = {
        **ReplaySettings.presets,
        "fast": {"steps": 10_000, "gamma": 0.98, "epsilon": 0.1},
        "paper": {
            "steps": 50_000,
            "hidden": (256, 256),
            "batch_size": 256,
            "lr": 1e-3,
            "lr_decay": 1.0,
            "tau": 0.005,
            "epsilon": 0.1,
        },
    }
    family = "rsac"


class LossSettings(ActorCriticSettings):
    """For an actor-critic whose losses the user can choose."""

    named: ClassVar[tuple[str, ...]] = ("loss",)

    loss: Literal["stable", "paper", "released"] = static(
        "The losses: stable (the default) or paper; for rsac also released.", "stable", metavar="LOSS"
    )
    value_network: bool = static("Learn V with a network of its own, as the paper does.", False)
    delay_actor: bool = static("Update the actor half as often as the critics.", False, negatable=True)

    @classmethod
    def _with_soap(cls, values: Values) -> Values:
        is_plain = values["loss"] == "stable" and not (values["value_network"] or values.get("limit"))
        return {"preconditioned": True, "delay_actor": True} if is_plain else {}


class RSACSettings(LossSettings):
    """For RSAC, which alone can train under limits."""

    presets: ClassVar[Mapping[str, Values]] = {
        **LossSettings.presets,
        "quick": {**LossSettings.presets["quick"], "delay_actor": True},
    }

    limit: tuple[str, ...] = static(
        "Minimise the mean cost within these limits on risk, such as 'chance(cost > 500) <= 0.01'.",
        (),
        panel=_OBJECTIVE,
        max_length=MAX_LIMITS,
    )
    certifying: int = static(None, 0)
    """Under limits, the episodes of the certificate that training aims for."""
    trying: int = static(None, 0)
    """Under limits, the episodes on which a Lagrange multiplier is tried."""

    @classmethod
    def dependent(cls, preset: str, values: Values, given: Set[str], horizon: int) -> Values:
        chosen = dict(super().dependent(preset, values, given, horizon))
        if not (limits := parse_limits(values["limit"])) or not values["auto"]:
            return chosen
        if "steps" not in given:  # the episodes that a limit is about are few
            chosen |= {name: 2 * chosen[name] for name in ("steps", "envs")}
            chosen |= {"buffer_size": 4 * {**values, **chosen}["buffer_size"], "batch_size": 256}
        is_short = not is_long(horizon)
        if is_short and not {"episodic", "gamma"} & given:
            chosen |= {"episodic": True, "gamma": 1.0}
        # The more episodes, the narrower the margin that the limits need.
        cheap = _CHEAP_STEPS // horizon if is_short and not values["host"] else 0
        certifying = min(max(cheap, *(limit.usual_episodes for limit in limits)), _MOST_EPISODES)
        trying = min(max(cheap, *map(_fewest_episodes, limits)), _MOST_EPISODES)
        return chosen | {"certifying": certifying, "trying": 64 * math.ceil(trying / 64)}

    @classmethod
    def forced(cls, values: Values) -> Mapping[str, Forced]:
        if all(limit.is_a_mean for limit in parse_limits(values["limit"])):
            return super().forced(values)
        return _whole_episode("A limit on a chance or a CVaR is on the whole episode")

    def check(self, etas: Sequence[float]) -> None:
        super().check(etas)
        if self.limit and any(etas):
            raise InputError("Under a --limit the objective is the mean cost. Leave --eta out.")
        if self.limit and not self.auto:
            raise InputError("A --limit needs the scales of the preset auto. Give --preset auto.")


def _whole_episode(reason: str) -> Mapping[str, Forced]:
    return {"episodic": (True, reason), "gamma": (1.0, reason)}


def _fewest_episodes(limit: Limit) -> int:
    """Return enough episodes to meet about 20 of those that a limit is about, and at least 64."""
    return max(64, math.ceil(20 / (limit.bound if limit.measure == "chance" else limit.tail)))


class TailSettings(ReplaySettings):
    """For a learner that minimises a CVaR, and so has no η."""

    takes_eta = False
    named = ("tail",)

    tail: float = traced(
        "For dsac, cvar and pathwise: minimise the CVaR, which is the mean cost of this worst share of cases.",
        0.05,
        panel=_OBJECTIVE,
        several=True,
        gt=0,
        le=1,
    )


class CVaRSettings(TailSettings):
    """For static CVaR, which is RSAC on a cost that depends on a budget."""

    loss: ClassVar[str] = "stable"
    value_network: ClassVar[bool] = False

    @property
    def delay_actor(self) -> bool:
        return self.preconditioned

    @classmethod
    def _with_soap(cls, values: Values) -> Values:
        return {"preconditioned": True}

    @classmethod
    def forced(cls, values: Values) -> Mapping[str, Forced]:
        return _whole_episode("cvar minimises the risk of the whole episode's cost")


class EpisodeSettings(Settings):
    """For a learner that takes batches of whole episodes."""

    presets: ClassVar[Mapping[str, Values]] = {
        "auto": {**AUTO, **_ON_EPISODES},
        "fast": _ON_EPISODES | {"epsilon": 0.1, "gamma": 0.97},
    }
    family = "rspg"

    @classmethod
    def dependent(cls, preset: str, values: Values, given: Set[str], horizon: int) -> Values:
        """Under `auto`, short episodes come in larger batches."""
        episodes = values["steps"] // _EPISODE_UPDATES // horizon
        return {"batch_size": min(max(episodes, 16), 256)} if preset == "auto" else {}


class RSPGSettings(EpisodeSettings):
    """For the paper's risk-sensitive policy gradient."""

    named = ("loss",)

    loss: Literal["stable", "paper"] = static("The loss: stable (the default) or paper.", "stable")

    @classmethod
    def forced(cls, values: Values) -> Mapping[str, Forced]:
        if values.get("loss") == "paper":
            return {"gamma": (1.0, "rspg with --loss paper minimises the undiscounted objective")}
        return super().forced(values)


class LargeBatchSettings(EpisodeSettings):
    """For a learner that takes about the same number of steps for each update, however long an episode is."""

    family = ""

    @classmethod
    def episodes(cls, horizon: int, is_gym: bool, steps: int = BATCH_STEPS) -> int:
        """Return the episodes in a batch of about so many steps. A Gym task's steps are dear, so it gets fewer."""
        return min(max(BATCH_STEPS // 4 // horizon, 8), 64) if is_gym else max(steps // horizon, 16)

    @classmethod
    def dependent(cls, preset: str, values: Values, given: Set[str], horizon: int) -> Values:
        return {"batch_size": cls.episodes(horizon, bool(values["host"])), "steps": values["steps"] * _stretch(horizon)}


class PPOSettings(LargeBatchSettings):
    """For risk-sensitive PPO."""

    presets: ClassVar[Mapping[str, Values]] = {"auto": {**AUTO, "steps": 5_120_000, "lr": 2e-3}}


class PathwiseSettings(LargeBatchSettings):
    """For the learner that differentiates through the task."""

    presets: ClassVar[Mapping[str, Values]] = {"auto": {**AUTO, "steps": 15_360_000, "lr": 5e-3}}

    tail: float | None = static("α, to minimise a CVaR in place of ρ_η.", None, several=True, gt=0, le=1)

    @classmethod
    def forced(cls, values: Values) -> Mapping[str, Forced]:
        return _whole_episode("pathwise minimises the risk of the whole episode's cost")

    def check(self, etas: Sequence[float]) -> None:
        super().check(etas)
        if self.tail is not None and any(etas):
            raise InputError("pathwise minimises either ρ_η or a CVaR. Leave --eta or --tail out.")


class BestSettings(LossSettings):
    """For `best`. Its stages share the layers, γ and ε, and the other settings apply to RSAC's stage alone."""

    presets: ClassVar[Mapping[str, Values]] = {"auto": RSACSettings.presets["auto"]}
    named = ()
    family = ""

    stages: tuple[str, ...] = static(None, tuple(STAGES))
    trial_steps: int = static(None, 256)
    """Each policy is tried for about this many steps."""

    @classmethod
    def dependent(cls, preset: str, values: Values, given: Set[str], horizon: int) -> Values:
        factor = shares(values["stages"], values["host"])
        of_rsac = super().dependent(preset, {**values, "steps": max(values["steps"] // factor, 1)}, given, horizon)
        steps = of_rsac["steps"] // (8 if values["host"] else 1)
        one_of_few = min(4 ** math.ceil(math.log(max(steps, 256), 4)), _TRIAL_STEPS)  # to spare compilations
        return {**of_rsac, "steps": of_rsac["steps"] * factor, "trial_steps": steps if values["host"] else one_of_few}

    def fixed(self) -> dict[str, object]:
        """Only RSAC's steps fill the buffer."""
        of_rsac = math.ceil(self.steps / shares(self.stages, self.host))
        return LossSettings.fixed(self.model_copy(update={"steps": of_rsac}))
