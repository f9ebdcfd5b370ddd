"""Runs an op's composed form."""

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._types import Array, Arrays, DType


def widened(fw: Framework, arrays: Arrays) -> list[Array]:
    return [fw.cast(a, fw.xp.float32) if a is not None and fw.is_16_bit(a) else a for a in arrays]


def forward(fw: Framework, op: Op, inputs: Arrays) -> Arrays:
    """An op on floats computes in the wide type, and leaves the rounding to the caller."""
    if op.adds_residual:  # That sum is rounded first.
        inputs = inputs[0] + inputs[1], None, *inputs[2:]
    return op.composed(fw, *(widened(fw, inputs) if op.takes_only_floats else inputs))


def rounded(fw: Framework, op: Op, outputs: Arrays, dtype: DType) -> Arrays:
    """Gives only the public outputs."""
    dtype = fw.wide_type(dtype) if op.stays_wide() else dtype
    pairs = zip(outputs[: op.public_outputs], op.outputs.values(), strict=False)
    return [fw.cast(output, dtype) if role == "values" else output for output, role in pairs]
