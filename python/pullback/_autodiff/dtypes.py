"""The dtypes of a kernel's outputs, which follow from their roles."""

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._types import Arrays, DType


def of_outputs(fw: Framework, op: Op, dtype: DType) -> list[DType]:
    """For a call in this dtype."""
    wide = fw.wide_type(dtype)
    by_role = {"values": wide if op.wide_result else dtype, "wide": wide}
    return [by_role[role] if role in by_role else fw.index_type() for role in op.outputs.values()]


def of_gradients(fw: Framework, op: Op, saved: Arrays, grads: Arrays) -> list[DType]:
    """That of a weight that is not saved is wide, as the weight may be. The caller rounds it."""
    pairs = list(zip(saved, op.inputs.values(), strict=False))
    dtype = next((x for x, role in pairs if x is not None and role == "values"), grads[0]).dtype
    unsaved = {"wide or same": fw.wide_type(dtype)}
    return [unsaved.get(role, dtype) if x is None else x.dtype for x, role in pairs]


def cast(fw: Framework, arrays: Arrays, dtypes: list[DType]) -> Arrays:
    pairs = zip(arrays, dtypes, strict=True)
    return [None if array is None else fw.cast(array, dtype) for array, dtype in pairs]
