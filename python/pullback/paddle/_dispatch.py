"""Checks a call, and gives it to the kernel or to its composed form."""

from numbers import Number
from typing import Any

import paddle
from paddle import Tensor
from paddle.jit.marker import unified
from paddle.pir import Value
from paddle.static.nn.control_flow import Assert

from pullback._autodiff import composed
from pullback._autodiff.arguments import check_operands, shape_argument
from pullback._autodiff.checks import check, needs_composed_form
from pullback._autodiff.op import OPS, Op
from pullback._autodiff.promotion import (
    conformed,
    fits_16_bits,
    is_mixed,
    shares_dtype,
    with_lengths,
)
from pullback._autodiff.shapes import rank_of, shapes_of, with_unit_axes
from pullback._types import Arrays, Extents
from pullback.paddle._autograd import PADDLE


@unified  # `to_static` then calls it as it is, like a function of Paddle's own.
def apply(name: str, given: Arrays, attributes: dict[str, Any]) -> Any:
    """The op's one output, or a tuple of them."""
    kind = OPS[name]
    if not paddle.in_dynamic_mode() and not any(isinstance(x, Tensor | Value) for x in given):
        raise RuntimeError(f"{name}: outside dynamic mode, an operand must be a value of the graph")
    given = with_lengths(PADDLE, kind, given)
    check_operands(kind, given, Tensor | Value | Number)
    _check_layouts(kind, given)
    op = kind.of(PADDLE, {key: _unpacked(value) for key, value in attributes.items()})
    inputs, rounded = _promoted(kind, given)
    shapes = shapes_of(inputs)
    _check(kind, op, shapes, inputs)

    if needs_composed_form(kind, _dtype_name(inputs[0])) or not all(map(_has_kernel, inputs)):
        outputs = composed.forward(PADDLE, op, inputs)
    else:
        op, padded = op.canonical(shapes)
        outputs = PADDLE.forward(op, *map(with_unit_axes, inputs, padded))
    outputs = outputs[: op.public_outputs]
    if rounded is not None:
        outputs = composed.rounded(PADDLE, op, outputs, rounded)
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def shape_of(op: str, name: str, array: Any) -> Extents:
    """Where a static graph gives -1 for an extent that it does not know, this gives a value."""
    shape = shape_argument(op, name, array)
    return [paddle.shape(array)[axis] if n == -1 else n for axis, n in enumerate(shape)]


def _unpacked(value: Any) -> Any:
    """In a static graph, `paddle.shape` gives one value for all the extents."""
    is_shape = isinstance(value, Value) and value.ndim == 1
    return [value[i] for i in range(value.shape[0])] if is_shape else value


def _dtype_name(x: Any) -> str:
    return str(paddle.base.data_feeder.convert_dtype(x.dtype)).replace("uint16", "bfloat16")


def _check(kind: type[Op], op: Op, shapes: list[Extents], inputs: Arrays) -> None:
    unknown = object()
    shapes = [shape and tuple(unknown if n == -1 else n for n in shape) for shape in shapes]
    dtypes = [None if x is None else _dtype_name(x) for x in inputs]
    check(kind, op, shapes, dtypes, lambda n: None if n is unknown or isinstance(n, Value) else n)
    _check_when_run(op, inputs)


def _check_when_run(op: Op, inputs: Arrays) -> None:
    """What the composed form would broadcast or clamp, and is not known yet."""
    for x, lengths in zip(inputs, inputs[len(inputs) - len(op.lengths) :], strict=False):
        if isinstance(lengths, Value) and paddle.get_device() == "cpu":
            counts = PADDLE.cast(lengths, paddle.int64)
            Assert(((counts >= 0) & (counts <= PADDLE.extent(x, -2))).all(), [counts])
    rank = rank_of(shapes_of(inputs))
    for label in op.matched_labels(rank):
        pairs = zip(inputs, op.subscripts(rank).inputs, strict=True)
        axes = [(x, i.index(label) - len(i)) for x, i in pairs if x is not None and label in i]
        if len(axes) > 1 and any(x.shape[axis] == -1 for x, axis in axes):
            extents = paddle.stack([paddle.shape(x)[axis] for x, axis in axes])
            Assert(extents.min() == extents.max(), [extents])


def _check_layouts(kind: type[Op], inputs: Arrays) -> None:
    for name, x in zip(kind.inputs, inputs, strict=True):
        if isinstance(x, Tensor) and x.is_sparse():
            raise TypeError(f"{kind.name}: {name} must be dense, got a sparse tensor")


def _has_kernel(x: Any) -> bool:
    if x is None:
        return True
    if not paddle.in_dynamic_mode() or x.is_dist():
        return False
    return bool(x.place.is_cpu_place() or x.place.is_gpu_place())


def _promoted(kind: type[Op], given: Arrays) -> tuple[Arrays, Any]:
    """The operands, and the 16-bit dtype that the results are then rounded to, if any."""
    if is_mixed(PADDLE, kind, given):
        return given, None
    sharing = shares_dtype(kind, given)
    values = [value for value, shares in zip(given, sharing, strict=True) if shares]
    dtype = _result_type(values)
    if paddle.is_autocast_enabled():  # Its lists can change with each call.
        probe = paddle.ones((1, 1), dtype)
        if kind.counterpart is not None:
            dtype = kind.counterpart(paddle, probe).dtype
        elif "wide or same" not in kind.inputs.values():  # Such an op keeps the dtype of x.
            dtype = (probe + probe).dtype

    rounded = None
    if kind.takes_only_floats and dtype in (paddle.float16, paddle.bfloat16):
        rounded = dtype
        if not all(fits_16_bits(value) for value in values if isinstance(value, Number)):
            dtype = paddle.float32
    place = next((value.place for value in given if isinstance(value, Tensor)), None)

    def convert(value: Any, role: str) -> Any:
        if isinstance(value, Number):
            return paddle.to_tensor(value, None if role == "labels" else dtype, place)
        return conformed(PADDLE, value, role, dtype)

    return list(map(convert, given, kind.inputs.values())), rounded


def _result_type(values: Arrays) -> Any:
    """Asks Paddle's own addition, on as few elements as can be."""
    if all(not isinstance(value, Number) and value.dtype == values[0].dtype for value in values):
        return values[0].dtype
    terms: list[Any] = [
        value if isinstance(value, Number) else paddle.zeros([0] * min(value.ndim, 1), value.dtype)
        for value in values
    ]
    total: Any = sum(terms[1:], terms[0])
    return total.dtype if hasattr(total, "dtype") else paddle.to_tensor(total).dtype
