"""Checks a call and brings it to its canonical form."""

import itertools
from typing import Any

import jax.numpy as jnp
from jax import Array

from pullback._autodiff import composed, dtypes
from pullback._autodiff.checks import check, needs_composed_form
from pullback._autodiff.op import OPS, Op
from pullback._autodiff.promotion import conformed, is_mixed, shares_dtype, with_lengths
from pullback._autodiff.shapes import shapes_of, with_unit_axes
from pullback._types import Arrays
from pullback.jax._calls import JAX
from pullback.jax._primitive import broadcasting


@broadcasting
def apply(name: str, given: Arrays, attributes: dict[str, Any]) -> Any:
    """The op's one output, or a tuple of them."""
    kind = OPS[name]
    op = kind.of(JAX, attributes)
    inputs = promoted(kind, with_lengths(JAX, kind, given))
    dtype, shapes = dtypes.of_call(JAX, op, inputs), shapes_of(inputs)
    check(kind, op, shapes, [None if x is None else x.dtype for x in inputs], _hint)
    if needs_composed_form(kind, dtype):
        outputs = composed.forward(JAX, op, inputs)
    else:
        op, padded = op.canonical(shapes)
        outputs = JAX.forward(op, *map(with_unit_axes, inputs, padded))
        outputs = composed.rounded(JAX, op, outputs, dtype)
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def promoted(kind: type[Op], given: Arrays) -> Arrays:
    inputs = [_operand(kind, name, value) for name, value in zip(kind.inputs, given, strict=True)]
    if is_mixed(JAX, kind, inputs):
        return inputs
    dtype = jnp.result_type(*itertools.compress(inputs, shares_dtype(kind, inputs)))
    roles = kind.inputs.values()
    return [conformed(JAX, x, role, dtype) for x, role in zip(inputs, roles, strict=True)]


def _operand(kind: type[Op], name: str, value: Any) -> Array | None:
    if isinstance(value, Array) or (value is None and name in kind.optional_inputs):
        return value
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{kind.name}: {name} must be an array or a number ({error})") from None


def _hint(value: Any) -> Any:
    return None if isinstance(value, JAX.symbols) else value
