"""Checks a call and brings it to its canonical form."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pullback._autodiff.op import Op, check, reshaped, shape_of
from pullback.jax._derivatives import PARTITIONED
from pullback.jax._sharding import on_explicit_shards


def apply(op: Op, x: Any, y: Any = None) -> Sequence[Array]:
    """The op's outputs."""
    x, y = _operand(op, x), None if y is None else _operand(op, y)
    dtype = jnp.result_type(x, x if y is None else y)
    check(op, shape_of(x), shape_of(y), dtype)
    op, *shapes = op.canonical(shape_of(x), shape_of(y))
    return _apply_canonical(op, tuple(shapes), dtype, x, y)  # type: ignore[no-any-return]


def _operand(op: Op, value: Any) -> Array:
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{op.name}: an operand must be an array or a number ({error})") from None


@partial(jax.jit, static_argnums=(0, 1, 2))
def _apply_canonical(op: Op, shapes: Any, dtype: Any, *inputs: Any) -> Sequence[Array]:
    x, y = (
        a if a is None else reshaped(a.astype(dtype), s)
        for a, s in zip(inputs, shapes, strict=True)
    )
    result, *indices = on_explicit_shards(partial(_forward, op), op, x, y)
    return result.astype(dtype), *indices


def _forward(op: Op, x: Array, y: Array | None) -> Any:
    if y is not None:
        x, y = _varying_like(x, y), _varying_like(y, x)
    return PARTITIONED.forward(op, x, y)


def _varying_like(array: Array, other: Array) -> Array:
    """Inside shard_map, this is what sums the gradient of an operand that the shards share."""
    axes = jax.typeof(other).manual_axis_type.varying - jax.typeof(array).manual_axis_type.varying
    return jax.lax.pcast(array, tuple(axes), to="varying") if axes else array
