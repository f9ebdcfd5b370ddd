"""Runs a kernel's checks on shapes and dtypes alone."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pullback._autodiff.op import Op
from pullback._core import Abstract
from pullback._types import DType, Extents

_DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "complex64", "complex128"} | {
    "float16",
    "bfloat16",
    "float32",
    "float64",
}


def needs_composed_form(kind: type[Op], dtype: DType) -> bool:
    """Whether the op takes a dtype that its kernel does not."""
    if kind.takes_only_floats:
        return kind.takes_complex and "complex" in str(dtype)
    return str(dtype).rpartition(".")[2] not in _DTYPES


def _concrete(value: Any, hint: Callable[[Any], Any], unknown: list[Any]) -> Any:
    if isinstance(value, tuple):
        return tuple(_concrete(item, hint, unknown) for item in value)
    if value is None or (known := hint(value)) is not None:
        return value if value is None else known
    unknown.append(value)
    return 2


def check(
    kind: type[Op],
    op: Op,
    shapes: Sequence[Extents],
    dtypes: Sequence[DType],
    hint: Callable[[Any], Any],
) -> None:
    """Raises what the kernel would. `hint` gives a symbol's value, or None if it is not known."""
    unknown: list[Any] = []
    concrete = partial(_concrete, hint=hint, unknown=unknown)
    attributes = {name: concrete(value) for name, value in vars(op).items()}
    inputs = tuple(
        None
        if shape is None
        else Abstract(
            kind.name, concrete(shape), "float32" if needs_composed_form(kind, dtype) else dtype
        )
        for shape, dtype in zip(shapes, dtypes, strict=True)
    )
    # A guess may break a rule that the true value keeps. The kernel checks again when it runs.
    with suppress(*[ValueError] * bool(unknown)):
        kind.kernel.run(inputs, attributes, None, None)
