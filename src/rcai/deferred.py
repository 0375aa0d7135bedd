"""Modules that are imported at their first use.

`rcai --help`, `plot` and `report` read what a task declares, and must not wait for JAX to load. So the files that
they import take JAX from here, and use it only inside functions.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any


class Deferred:
    """A stand-in that imports the real module when one of its attributes is first read."""

    __spec__ = None  # `import` reads these two attributes of whatever it finds in `sys.modules`
    __path__ = ()

    def __init__(self, module: str, submodules: tuple[str, ...] = ()) -> None:
        self._module = module
        vars(self).update({name: Deferred(f"{module}.{name}") for name in submodules})

    def __getattr__(self, name: str) -> Any:
        self.step_aside()
        return getattr(import_module(self._module), name)

    def step_aside(self) -> None:
        """Leave `sys.modules`, so that the real module can be imported."""
        if sys.modules.get(self._module) is self:
            del sys.modules[self._module]


def import_gymnax() -> Any:
    """Import gymnax without matplotlib and seaborn, which it needs only to draw a few of its tasks.

    Those two take about two seconds, and gymnax itself a tenth of that. The stand-ins are in `sys.modules` only
    during this call. A standard lazy module would not do, since any `import` statement that names it loads it.
    """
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
    from scipy import spatial, special
else:
    jax = Deferred("jax")
    jnp = Deferred("jax.numpy")
    spatial = Deferred("scipy.spatial")
    special = Deferred("scipy.special")

__all__ = ["Deferred", "import_gymnax", "jax", "jnp", "spatial", "special"]
