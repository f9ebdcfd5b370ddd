"""What the frameworks' rules of promotion have in common."""

from typing import Any

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._autodiff.shapes import is_known_as
from pullback._types import Array, Arrays, DType


def shares_dtype(kind: type[Op], inputs: Arrays) -> list[bool]:
    """Whether each input is present and must have the call's one dtype."""
    roles = list(kind.inputs.values())
    return [x is not None and role == "values" for x, role in zip(inputs, roles, strict=True)]


def is_mixed(fw: Framework, kind: type[Op], inputs: Arrays) -> bool:
    """Whether a 16-bit input stands beside a float32 one, and the kernel takes both as they are."""
    if not (kind.mixes_dtypes and hasattr(inputs[0], "dtype") and hasattr(inputs[1], "dtype")):
        return False
    x, y = inputs[:2]
    return any(fw.is_16_bit(a) and b.dtype == fw.xp.float32 for a, b in ((x, y), (y, x)))


def with_lengths(fw: Framework, kind: type[Op], inputs: Arrays) -> Arrays:
    """Makes each of the op's lengths an array of int32 or int64, on the first input's device."""
    first = len(inputs) - len(kind.lengths)

    def converted(name: str, given: Any) -> Array:
        try:
            lengths = fw.beside(given, inputs[0])
        except (TypeError, ValueError, RuntimeError, OverflowError) as error:
            raise TypeError(f"{kind.name}: {name} must be integers ({error})") from None
        if fw.is_integer(lengths):
            return conformed(fw, lengths, "labels", None)
        if any(is_known_as(extent, 0) for extent in lengths.shape):  # An empty list is of floats.
            return fw.cast(lengths, fw.index_type())
        raise TypeError(f"{kind.name}: {name} must be integers, got {lengths.dtype}")

    pairs = zip(kind.lengths, inputs[first:], strict=True)
    return [*inputs[:first], *[None if v is None else converted(name, v) for name, v in pairs]]


def conformed(fw: Framework, array: Array, role: str, dtype: DType) -> Array:
    """As a call in this dtype takes it. What no cast can mend is left for the kernel to refuse."""
    if array is None:
        return None
    if role == "labels":
        is_odd = fw.is_integer(array) and array.dtype not in (fw.xp.int32, fw.xp.int64)
        labels = fw.cast(array, fw.index_type()) if is_odd else array
        if str(array.dtype).endswith(("uint32", "uint64")):  # None may wrap to ignore_index.
            return fw.xp.where(labels < 0, fw.xp.iinfo(labels.dtype).max, labels)
        return labels
    if role == "wide or same":  # A weight is never a reason to widen the rest.
        is_kept = array.dtype == dtype or fw.is_complex(array)
        return array if is_kept else fw.cast(array, fw.wide_type(dtype))
    return fw.cast(array, dtype)


def fits_16_bits(number: object) -> bool:
    """True only of numbers that both 16-bit floats hold exactly, such as 0, 1 and 0.5."""
    return isinstance(number, (int, float)) and -16 <= number <= 16 and number * 16 % 1 == 0
