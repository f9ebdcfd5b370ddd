"""Calls a kernel of the registry through XLA's foreign function interface."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from pullback import _core
from pullback._autodiff.derivatives import Type
from pullback._types import Arrays
from pullback.jax._handlers import TARGET, register_handlers

register_handlers()


class Kernel(NamedTuple):
    name: str
    inputs: Sequence[Any]  # Each is an array, a shape or None.
    attributes: dict[str, Any]
    places: Sequence[int]  # Of its outputs, among the results of the call.


def as_operand(reals: Sequence[float]) -> np.ndarray[Any, Any]:
    """Their bits, since JAX has no float64 unless it is asked to."""
    return np.array(reals, np.float64).view(np.uint32)


def _attribute(value: Any) -> Any:
    if isinstance(value, str):
        return value
    return np.float64(value) if isinstance(value, float) else np.array(value, np.int64)[()]


def call(kernel: Kernel, types: Sequence[Type | None], reals: tuple[Sequence[str], Any]) -> Arrays:
    """`reals` names attributes whose values are an operand.

    XLA passes only arrays, so strings say which inputs and outputs they are: see xla.cpp.
    """
    name, inputs, attributes, places = kernel
    kinds = ["-" if v is None else "s" if isinstance(v, tuple) else "a" for v in inputs]
    arrays = [value for value, kind in zip(inputs, kinds, strict=True) if kind == "a"]
    declared = _core.kernel(name).attributes
    given = {key: v for key, v in attributes.items() if key in declared and v is not None}
    given |= {f"_shape{i}": inputs[i] for i, kind in enumerate(kinds) if kind == "s"}
    if reals[0]:
        given["_reals"] = ",".join(reals[0])
        arrays.append(reals[1])

    model = jax.typeof(arrays[0])  # The results vary over the same mesh axes.
    sharding = model.sharding.update(spec=jax.P())
    results = [
        model.update(shape=shape, dtype=np.dtype(dtype), weak_type=False, sharding=sharding)
        for shape, dtype in filter(None, types)
    ]
    outputs = iter(
        jax.ffi.ffi_call(TARGET, results)(
            *arrays,
            _op=name,
            _inputs="".join(kinds),
            _outputs="".join("a" if types[i] else "-" for i in places),
            **{key: _attribute(value) for key, value in given.items()},
        )
    )
    return [kind and next(outputs) for kind in types]
