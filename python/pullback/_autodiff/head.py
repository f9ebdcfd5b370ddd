"""What `linear_cross_entropy` is in every framework: its checks, its chunks and its mean."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pullback._autodiff.framework import Framework
from pullback._autodiff.promotion import conformed
from pullback._core import Abstract
from pullback._ops.cross_entropy import CrossEntropy
from pullback._types import Array, Arrays, DType

NAME = "linear_cross_entropy"

_FLOATS = ("float16", "bfloat16", "float32", "float64"), "float16, bfloat16, float32 or float64"
_INTEGERS = ("int32", "int64"), "integers"
_CHUNK_BYTES = 2**24

Options = dict[str, Any]


class Operands(NamedTuple):
    hidden: Array
    weight: Array
    bias: Array
    class_weight: Array
    labels: Array

    @property
    def trained(self) -> Arrays:
        """Those that can have a gradient."""
        return self[:-1]


OPTIONAL = ("bias", "class_weight")


def operands_of(fw: Framework, *arrays: Array) -> Operands:
    """Labels of any integer type become the kernel's."""
    given = Operands(*arrays)
    return given._replace(labels=conformed(fw, given.labels, "labels", None))


def options_of(fw: Framework, **given: Any) -> Options:
    """As plain values, in the order of `CrossEntropy`'s fields."""
    return dict(
        zip(CrossEntropy.field_types, CrossEntropy.of(fw, given).field_values(), strict=True)
    )


def check(operands: Operands, options: Options, wide: DType, hint: Callable[[Any], Any]) -> None:
    """`hint` gives a symbol's value, or None if it is not known."""
    present = {name: x for name, x in operands._asdict().items() if x is not None}
    for name, x in present.items():
        allowed, rule = _INTEGERS if name == "labels" else _FLOATS
        if (got := str(x.dtype).rpartition(".")[2]) not in allowed:
            raise TypeError(f"{NAME}: {name} must be {rule}, got {got}")

    shapes = {name: tuple(x.shape) for name, x in present.items()}
    hidden, weight = shapes["hidden"], shapes["weight"]
    if not hidden:
        raise ValueError(f"{NAME}: hidden must have at least one axis, got ()")

    def expect(name: str, rule: str, wanted: tuple[Any, ...]) -> None:
        got = shapes.get(name, wanted)
        pairs = zip(map(hint, got), map(hint, wanted), strict=False)
        if len(got) != len(wanted) or any(None not in p and p[0] != p[1] for p in pairs):
            raise ValueError(f"{NAME}: {name} must have {rule}, got {got}")

    expect("weight", f"the shape (classes, {hidden[-1]})", (*(weight[:1] or (1,)), hidden[-1]))
    expect("labels", f"the shape of hidden without its last axis, {hidden[:-1]}", hidden[:-1])
    for name in OPTIONAL:
        expect(name, f"an entry for each row of weight, {weight[:1]}", weight[:1])

    known = {name: hint(v) for name, v in options.items() if v is None or hint(v) is not None}
    try:
        CrossEntropy.kernel.run(
            (Abstract(NAME, (1,), wide), Abstract(NAME, (), "int64"), None), known, None, None
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise type(error)(str(error).replace("cross_entropy", NAME, 1)) from None


def check_labels(counted: Array, classes: int, ignore_index: int) -> None:
    """For the labels that are not ignored, where reading them needs no wait."""
    if len(wrong := counted[(counted < 0) | (counted >= classes)]):
        raise ValueError(
            f"{NAME}: labels must be ignore_index, {ignore_index}, or an index into the "
            f"{classes} classes, got {int(wrong[0])}"
        )


def chunk_rows(row_bytes: int, is_cpu: bool, adds_to_weight: bool = False) -> int:
    """Each chunk reads the whole weight and may add to its gradient, which its rows must pay for.

    A GPU does several times as much arithmetic as a CPU while it reads a byte.
    """
    fewest = (512 if adds_to_weight else 256) if is_cpu else 1024
    return max(fewest, _CHUNK_BYTES // max(row_bytes, 1))


def counted_rows(fw: Framework, labels: Array, options: Options) -> Array:
    return ~CrossEntropy(**options).is_ignored(fw, labels)


def with_wide_class_weight(fw: Framework, operands: Operands, wide: DType) -> Operands:
    """A mean gives it two gradients that nearly cancel, so their sum must be rounded once."""
    given = operands.class_weight
    return operands if given is None else operands._replace(class_weight=fw.cast(given, wide))


def totals(fw: Framework, operands: Operands, options: Options, wide: DType) -> tuple[Array, Array]:
    """The number of counted rows and the sum of their labels' weights. Both add up over shards."""
    labels, class_weight = operands.labels, operands.class_weight
    counted = counted_rows(fw, labels, options)
    count = fw.cast(counted.sum(), wide)
    if class_weight is None or class_weight.shape[0] == 0:
        return count, count
    weights = class_weight[labels.flatten().clip(0, class_weight.shape[0] - 1)]
    return count, fw.xp.where(counted.flatten(), weights, 0).sum()


def mean(fw: Framework, loss: Array, count: Array, weight: Array) -> Array:
    """The sum is divided last, so that float16's gradients are at full size until the backward."""
    return loss / fw.xp.where(count > 0, weight, 1)
