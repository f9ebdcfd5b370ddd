"""Every op, dtype and operand, in every form of array, beside every form of output."""

import pytest

from forms import READABLE, WRITABLE
from operands import invocations
from samples import ALL_DTYPES

CASES = [(op, dtype) for dtype in ALL_DTYPES for op in invocations(dtype)]


@pytest.mark.parametrize(("op", "dtype"), CASES)
@pytest.mark.parametrize("size", [(4, 6), (131, 67)], ids=["small", "several tiles"])
def test_each_operand(size, op, dtype):
    call = invocations(dtype, *size)[op]
    for name in call.arrays:
        for form in READABLE:
            call.check_input(name, form)
    for form in WRITABLE:
        call.check_output(form)


@pytest.mark.parametrize(("op", "dtype"), CASES)
def test_inputs_and_outputs_together(op, dtype):
    call = invocations(dtype, 5, 35)[op]
    for input_form in READABLE:
        inputs = {name: input_form(array) for name, array in call.arrays.items()}
        for form in WRITABLE:
            call.check_output(form, **inputs)
