"""Calls a kernel of the registry through XLA's foreign function interface."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from pullback import _core
from pullback._autodiff.op import (
    Extents,
    Flags,
    Kernel,
    Op,
    input_shapes,
    shape_of,
    with_stand_ins,
)

_TARGET = "pullback"

if not hasattr(_core, "xla_handlers"):
    raise ImportError("pullback.jax needs a build of pullback without PULLBACK_JAX=OFF")
for _platform, _handler in _core.xla_handlers().items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)


def typed_like(array: Any, shape: Extents, dtype: Any) -> Any:
    """The type of another array that varies over the same mesh axes. `array` may be a type too."""
    model = array if isinstance(array, jax.core.ShapedArray) else jax.typeof(array)
    sharding = model.sharding.update(spec=jax.P())
    return model.update(shape=shape, dtype=np.dtype(dtype), weak_type=False, sharding=sharding)


def _attribute(value: Any) -> Any:
    if isinstance(value, str):
        return value
    return np.float64(value) if isinstance(value, float) else np.array(value, np.int64)[()]


def _call(kernel: Kernel, types: Sequence[Any]) -> tuple[Any, ...]:
    """XLA passes only arrays, so strings say which inputs and outputs they are: see xla.cpp."""
    name, inputs, attributes = kernel
    shapes = {str(i): v.shape for i, v in enumerate(inputs) if isinstance(v, _core.Shape)}
    kinds = ["-" if v is None else "s" if str(i) in shapes else "a" for i, v in enumerate(inputs)]
    given = {key: v for key, v in attributes.items() if v is not None and v is not False}
    outputs = iter(
        jax.ffi.ffi_call(_TARGET, [kind for kind in types if kind is not None])(
            *(value for value, kind in zip(inputs, kinds, strict=True) if kind == "a"),
            _op=name,
            _inputs="".join(kinds),
            _outputs="".join("-" if kind is None else "a" for kind in types),
            **{f"_shape{index}": _attribute(shape) for index, shape in shapes.items()},
            **{key: _attribute(value) for key, value in given.items()},
        )
    )
    return tuple(kind and next(outputs) for kind in types)


def forward(op: Op, x: Array, y: Array | None) -> tuple[Array, ...]:
    shape = op.result_shape(shape_of(x), shape_of(y))
    dtypes = [
        "float32" if op.wide_result and x.itemsize == 2 else x.dtype,
        jax.dtypes.canonicalize_dtype("int64"),
    ]
    return _call(op.forward(x, y), [typed_like(x, shape, d) for d in dtypes[: op.output_count]])


def backward(op: Op, needs: Flags, x: Any, y: Any, kept: Any, grad: Array) -> tuple[Any, ...]:
    shapes = input_shapes(op, x, y, grad)
    dtype = (grad if x is None else x).dtype
    types = [
        typed_like(grad, s, dtype) if needed else None
        for s, needed in zip(shapes, needs, strict=True)
    ]
    kernel = op.backward(*with_stand_ins(x, y, shapes), kept, grad)
    return (*_call(kernel, types[:1]), None) if op.unary else _call(kernel, types)
