"""The dtypes of a kernel's outputs, which follow from their roles."""

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._types import Arrays, DType


def of_call(fw: Framework, op: Op, inputs: Arrays) -> DType:
    """For inputs that are promoted."""
    is_mixed = op.mixes_dtypes and inputs[0].dtype != inputs[1].dtype
    return fw.xp.float32 if is_mixed else inputs[0].dtype


def of_outputs(fw: Framework, op: Op, inputs: Arrays) -> list[DType]:
    dtype = of_call(fw, op, inputs)
    wide = fw.wide_type(dtype)
    by_role = {"values": wide if op.wide_result or op.stays_wide() else dtype, "wide": wide}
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
