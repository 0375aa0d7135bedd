"""What a JAX function computes, read from its traced program. Nothing is compiled or run."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from rcai.deferred import jax
from rcai.store.fingerprints import Program


def program_of(function: Callable[..., Any], *arguments: Any) -> Program:
    reader = _Reader()
    reader.read(jax.make_jaxpr(function)(*arguments))
    return Program(
        operations=reader.operations.hexdigest()[:20],
        constants=reader.constants.hexdigest()[:20],
        sizes=tuple(reader.sizes),
        calls_python=reader.calls_python,
    )


class _Reader:
    """JAX's own text of a program leaves out its arrays, so this walks it."""

    def __init__(self) -> None:
        self.operations = hashlib.sha256()
        self.constants = hashlib.sha256()
        self.sizes: list[float] = []
        self.calls_python = False

    def read(self, value: Any) -> None:
        if isinstance(value, tuple | list):
            for item in value:
                self.read(item)
        elif hasattr(value, "eqns"):
            for constant in getattr(value, "consts", ()):
                self._constant(constant)
            self._equations(getattr(value, "jaxpr", value))
        elif not callable(value) or isinstance(value, type):
            self._word(re.sub(r"0x[0-9a-f]+", "", repr(value)))

    def _equations(self, jaxpr: Any) -> None:
        numbers = {variable: i for i, variable in enumerate((*jaxpr.constvars, *jaxpr.invars))}

        def operands(variables: Any) -> None:
            for variable in variables:
                if hasattr(variable, "val"):
                    self._constant(variable.val)
                else:
                    self._word(f"{numbers[variable]}:{variable.aval}")

        for equation in jaxpr.eqns:
            self._word(equation.primitive.name)
            self.calls_python |= equation.primitive.name in ("pure_callback", "io_callback")
            operands(equation.invars)
            self.read(sorted(equation.params.items()))
            for variable in equation.outvars:
                numbers[variable] = len(numbers)
        operands(jaxpr.outvars)

    def _word(self, text: str) -> None:
        self.operations.update(f"{text} ".encode())

    def _constant(self, value: Any) -> None:
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            with jax.ensure_compile_time_eval():
                value = jax.random.key_data(value)
        array = np.asarray(value)
        self._word(f"constant{array.shape}")
        self.constants.update(array.tobytes())
        if array.size and array.dtype.kind != "V":
            magnitudes = np.abs(array).astype(float)
            self.sizes.append(float(f"{magnitudes[np.isfinite(magnitudes)].sum() / array.size:.6g}"))
