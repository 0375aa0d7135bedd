"""Modules that are imported at their first use.

`rcai --help` and `plot` read what a task declares, and must not wait for JAX. So a task's files take it from
here, and use it only inside functions.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any


class Deferred:
    __spec__ = None  # `import` reads these two, of what it finds in `sys.modules`
    __path__ = ()

    def __init__(self, module: str, submodules: tuple[str, ...] = ()) -> None:
        self._module = module
        vars(self).update({name: Deferred(f"{module}.{name}") for name in submodules})

    def __getattr__(self, name: str) -> Any:
        self.step_aside()
        return getattr(import_module(self._module), name)

    def step_aside(self) -> None:
        if sys.modules.get(self._module) is self:
            del sys.modules[self._module]


def import_gymnax() -> Any:
    """gymnax imports matplotlib and seaborn to draw a few of its tasks, and they would take most of its time."""
    matplotlib = Deferred("matplotlib", ("colors", "pyplot"))
    drawing = {"matplotlib": matplotlib, "matplotlib.pyplot": matplotlib.pyplot, "seaborn": Deferred("seaborn")}
    stand_ins: dict[str, Any] = {name: each for name, each in drawing.items() if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        return import_module("gymnax")
    finally:
        for each in stand_ins.values():
            each.step_aside()


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    from scipy import special
else:
    jax = Deferred("jax")
    jnp = Deferred("jax.numpy")
    special = Deferred("scipy.special")

__all__ = ["Deferred", "import_gymnax", "jax", "jnp", "special"]
