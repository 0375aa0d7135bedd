"""Run a function in float64, inside a program that is otherwise float32.

`jax.enable_x64` around the function is not enough. JAX traces its operations again when it maps or compiles the
program around it, and by then float64 is off: random numbers and `argmax` fail. So the function becomes one
operation of its own, whose rules switch float64 on again. Outside it, a 64-bit array travels as its `Bits`, which
`where`, `scan` and a checkpoint cannot round.

No gradient passes through it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir

from rcai.errors import InputError


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bits:
    """An array of 64-bit numbers, as pairs of uint32 along a last axis."""

    bits: Any
    dtype: str = field(metadata={"static": True})

    @classmethod
    def of_float(cls, value: float) -> "Bits":
        """The bits of one Python float."""
        return cls(np.array([value], np.float64).view(np.uint32), "float64")


def is_wide(leaf: Any) -> bool:
    """Whether an array holds 64-bit numbers."""
    return str(leaf.dtype) in ("float64", "int64", "uint64", "complex128")


def in_float64(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in float64. It gets arrays in place of `Bits`, and its 64-bit results come back as `Bits`."""

    def on_bits(*arguments: Any) -> Any:
        arrays = jax.tree.map(_unpacked, arguments, is_leaf=lambda node: isinstance(node, Bits))
        return jax.tree.map(_packed, function(*arrays))

    return _as_one_operation(on_bits, *jax.tree.map(jnp.asarray, arguments))


def _packed(leaf: jax.Array) -> Any:
    if leaf.dtype == jnp.complex128:
        return Bits(_packed(jnp.stack([leaf.real, leaf.imag], -1)).bits, "complex128")
    return Bits(jax.lax.bitcast_convert_type(leaf, jnp.uint32), str(leaf.dtype)) if is_wide(leaf) else leaf


def _unpacked(node: Any) -> jax.Array:
    if not isinstance(node, Bits):
        return node
    if node.dtype == "complex128":
        parts = jax.lax.bitcast_convert_type(node.bits, jnp.float64)
        return jax.lax.complex(parts[..., 0], parts[..., 1])
    return jax.lax.bitcast_convert_type(node.bits, node.dtype)


def _as_one_operation(function: Callable[..., Any], *arguments: Any) -> Any:
    with jax.enable_x64(True):
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = _operation.bind(*jax.tree.leaves(arguments), jaxpr=program)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _run(*arrays: Any, jaxpr: ClosedJaxpr) -> Any:
    with jax.enable_x64(True):
        return jaxpr_as_fun(jaxpr)(*arrays)


def _mapped(arrays: Sequence[Any], axes: Sequence[int | None], jaxpr: ClosedJaxpr) -> tuple[Any, list[int]]:
    results = _as_one_operation(jax.vmap(jaxpr_as_fun(jaxpr), tuple(axes)), *arrays)
    return results, [0] * len(results)


def _refused_on_tpu(context: Any, *arrays: Any, jaxpr: ClosedJaxpr) -> NoReturn:
    raise InputError(
        "This task computes in float64, which a TPU cannot do exactly. "
        "Write the task in float32, or run it on the CPU with JAX_PLATFORMS=cpu."
    )


def _lowered(context: Any, *arrays: Any, jaxpr: ClosedJaxpr) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(jaxpr_as_fun(jaxpr))(context, *arrays)


_operation = Primitive("rcai_float64")
_operation.multiple_results = True
_operation.def_impl(_run)
_operation.def_abstract_eval(lambda *arrays, jaxpr: jaxpr.out_avals)
batching.primitive_batchers[_operation] = _mapped
mlir.register_lowering(_operation, _lowered)
mlir.register_lowering(_operation, _refused_on_tpu, platform="tpu")
