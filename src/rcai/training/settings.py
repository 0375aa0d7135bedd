"""A variant's settings: presets, defaults and their checks. Importing this needs no JAX."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from rcai.errors import InputError, unknown
from rcai.inputs import explained

MAX_STEPS = 1_000_000_000


class Settings(BaseModel):
    """Everything that defines a variant. A field added in a later release needs a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    algo: Literal["rsac", "rspg"] = "rsac"
    loss: str = "stable"
    env: str = "pendulum"
    env_hash: str | None = None
    env_params: dict[str, float] = {}
    steps: int = Field(ge=1, le=MAX_STEPS)
    hidden: tuple[Annotated[int, Field(ge=1, le=65_536)], ...] = Field(min_length=1, max_length=16)
    activation: Literal["relu", "tanh"] = "relu"
    batch_size: int = Field(ge=1, le=1_000_000)
    lr: float = Field(gt=0)
    lr_decay: float = Field(ge=0, le=1)
    gamma: float = Field(ge=0, le=1)
    epsilon: float = Field(0.1, gt=0)
    tau: float = Field(gt=0, le=1)
    warmup: int = Field(100, ge=0, le=MAX_STEPS)
    buffer_size: int = Field(1_000_000, ge=1, le=MAX_STEPS)
    value_network: bool = False
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"
    action_noise: float = Field(0.0, ge=0)
    randomize: dict[str, tuple[float, float]] = {}
    redraw_every: int = Field(0, ge=0, le=MAX_STEPS)


PRESETS: dict[str, dict[str, Any]] = {
    "fast": {
        "steps": 10_000,
        "hidden": (64, 64),
        "batch_size": 128,
        "lr": 3e-3,
        "lr_decay": 0.02,
        "gamma": 0.98,
        "tau": 0.02,
    },
    "paper": {
        "steps": 50_000,
        "hidden": (256, 256),
        "batch_size": 256,
        "lr": 1e-3,
        "lr_decay": 1.0,
        "gamma": 0.99,
        "tau": 0.005,
    },
}

ALGORITHM_DEFAULTS: dict[str, dict[str, Any]] = {
    "rsac": {},
    "rspg": {
        "steps": 4_800_000,
        "hidden": (64, 64),
        "activation": "tanh",
        "batch_size": 16,
        "lr": 3e-3,
        "lr_decay": 0.1,
        "gamma": 0.97,
    },
}

# A step count or a batch size means something else to each algorithm, so a task has defaults for each.
TASK_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("lqg", "rsac"): {"gamma": 0.9, "steps": 40_000, "batch_size": 64},
    ("lqg", "rspg"): {"gamma": 0.9, "steps": 1_280_000, "batch_size": 64},
    ("cliff", "rsac"): {"gamma": 0.95, "steps": 100_000, "batch_size": 64},
    ("cliff", "rspg"): {"gamma": 0.95, "steps": 2_880_000, "batch_size": 64},
}

OPTIONS = ("preset", *(name for name in Settings.model_fields if name != "env_hash"))
_RSAC_ONLY = ("tau", "warmup", "buffer_size", "value_network")


def defaults(preset: str, algo: str, env: str, loss: str) -> dict[str, Any]:
    """The preset, then the algorithm's defaults, then the task's; the later wins."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if algo not in ALGORITHM_DEFAULTS:
        raise unknown("algorithm", algo, ALGORITHM_DEFAULTS)
    values = PRESETS[preset] | ALGORITHM_DEFAULTS[algo] | TASK_DEFAULTS.get((env, algo), {})
    if (algo, loss) == ("rspg", "paper"):
        values["gamma"] = 1.0
    return values | {"algo": algo, "env": env, "loss": loss}


def resolve(options: Mapping[str, Any]) -> tuple[Settings, str]:
    """Apply `options` over the defaults. Returns the settings and a readable name for them."""
    given = dict(options)
    for key in given.keys() - {*OPTIONS, "env_hash"}:
        raise unknown("setting", key, OPTIONS)
    preset = str(given.pop("preset", "fast"))
    algo, env, loss = (str(given.get(k, Settings.model_fields[k].default)) for k in ("algo", "env", "loss"))
    usual = defaults(preset, algo, env, loss)
    with explained():
        settings = Settings(**usual | given)
        if (preset, algo) == ("fast", "rsac"):
            # With fewer random steps, a few seeds in a hundred settle on a poor policy.
            usual["warmup"] = min(max(settings.steps // 10, 100), 1000)
            settings = Settings(**usual | given)

    changed = {key: value for key, value in settings if value != getattr(Settings(**usual), key)}
    if algo == "rspg":
        _check_rspg(settings, preset, changed)
    if settings.redraw_every and not settings.randomize:
        raise InputError("redraw_every needs a parameter to draw. Add --randomize NAME=LOW,HIGH.")
    words = [env.rpartition(":")[2], algo, loss, *([f"{preset}-preset"] if preset != "fast" else [])]
    words += [describe(key, value) for key, value in changed.items() if key != "env_hash"]
    return settings, "-".join(words)


def _check_rspg(settings: Settings, preset: str, changed: Mapping[str, Any]) -> None:
    if settings.loss not in ("stable", "paper"):
        raise InputError(f"The loss '{settings.loss}' is RSAC's. With rspg, use --loss stable or paper.")
    if preset == "paper":
        raise InputError("The preset 'paper' holds the paper's RSAC settings. With rspg, leave --preset out.")
    if settings.loss == "paper" and "gamma" in changed:
        raise InputError("rspg with --loss paper minimises the undiscounted objective. Leave --gamma out.")
    for key in changed.keys() & _RSAC_ONLY:
        raise InputError(f"{key} is a setting of rsac. With rspg, leave --{key.replace('_', '-')} out.")


def describe(key: str, value: Any) -> str:
    if key == "env_params":
        return "-".join(f"{name}{number:g}" for name, number in value.items())
    if key == "randomize":
        return "-".join(f"{name}{low:g}to{high:g}" for name, (low, high) in value.items())
    if key == "hidden":
        return "x".join(map(str, value))
    if isinstance(value, bool | str):
        return key if value is True else str(value)
    return f"{key}{value:.10g}"
