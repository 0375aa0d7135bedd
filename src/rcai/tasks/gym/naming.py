"""Tell a Gym task from a task in JAX."""

import inspect

from rcai.tasks.gym.wrappers import LIBRARIES


def is_host_class(kind: type) -> bool:
    """Whether a class derives from Gym's or Gymnasium's, or has a `step` that takes an action alone."""
    if any(base.__module__.partition(".")[0] in LIBRARIES for base in kind.__mro__):
        return True
    step = inspect.getattr_static(kind, "step", None)
    if not (inspect.isfunction(step) and hasattr(kind, "reset")) or hasattr(kind, "step_env"):
        return False
    required = [p for p in inspect.signature(step).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    return len([p for p in required if p.default is p.empty]) == 2
