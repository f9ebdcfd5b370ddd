"""Each argument of each function, in each form, gives the clean result or says why it cannot."""

import numpy as np
import pytest

import pullback
from calls import assert_same_bits
from forms import READABLE, WRITABLE, Foreign, Legacy, read_only, read_only_file
from operands import as_out, invocations

CALLS = invocations("float32")
OPERANDS = [(op, name) for op, call in CALLS.items() for name in call.arrays]
SHAPE_ONLY = [("expand_as", "y"), ("expand_grad", "x"), ("expand_as_grad", "x")]


def test_every_op_is_here():
    assert CALLS.keys() == {name for name, _, _ in pullback.kernels()} & set(pullback.__all__)


@pytest.mark.parametrize(("op", "name"), OPERANDS)
def test_forms_of_an_input(op, name):
    for form in [*READABLE, memoryview]:
        CALLS[op].check_input(name, form)


@pytest.mark.parametrize("op", CALLS)
def test_forms_of_the_outputs(op):
    for form in WRITABLE:
        CALLS[op].check_output(form)


@pytest.mark.parametrize("op", CALLS)
def test_outputs_through_dlpack(op):
    clean = CALLS[op]()
    for form in (Foreign, Legacy):
        out = [np.zeros_like(array) for array in clean]
        CALLS[op](out=as_out([form(array) for array in out]))
        assert_same_bits(out, clean)


@pytest.mark.parametrize(("op", "name"), OPERANDS)
def test_an_input_of_zero_strides(op, name):
    array = CALLS[op].arrays[name]
    repeated = np.broadcast_to(array.flat[0], array.shape)
    CALLS[op].assert_clean(CALLS[op](**{name: repeated}), CALLS[op](**{name: repeated.copy()}))


def spellings(value):
    if isinstance(value, tuple):
        sequences = [list(value), tuple(np.array(value))]
        return sequences if isinstance(value[0], bool) else [*sequences, np.array(value)]
    if isinstance(value, str):
        return [np.str_(value)]
    kinds = {bool: ["?"], int: ["int8", "int64"], float: ["float16", "bfloat16", "longdouble"]}
    arrays = [np.array(value, dtype) for dtype in kinds[type(value)]]
    return arrays + [array[()] for array in arrays]


@pytest.mark.parametrize("op", [op for op, call in CALLS.items() if call.attributes])
def test_numpy_values_as_attributes(op):
    for name, value in CALLS[op].attributes.items():
        for spelling in spellings(value):
            assert_same_bits(CALLS[op](**{name: spelling}), CALLS[op]())


UNREADABLE = {
    "masked": (np.ma.masked_array, TypeError, "masked"),
    "uint16": (lambda array: np.zeros(array.shape, "uint16"), TypeError, "uint16"),
    "objects": (lambda array: array.astype(object), TypeError, "object"),
    "text": (lambda array: np.full(array.shape, "a"), TypeError, "<U1"),
    "dates": (lambda array: np.zeros(array.shape, "M8[D]"), TypeError, "datetime64"),
    "records": (lambda array: array.view([("field", array.dtype)]), TypeError, "field"),
    "generator": (lambda array: (value for value in array.flat), TypeError, "object"),
    "ragged": (lambda array: [[1], [1, 2]], ValueError, "inhomogeneous"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_an_unreadable_input_is_named(kind):
    spoil, error, reason = UNREADABLE[kind]
    for op, name in OPERANDS:
        if (op, name) not in SHAPE_ONLY:
            with pytest.raises(error, match=rf"^{op}: {name} .*{reason}"):
                CALLS[op](**{name: spoil(CALLS[op].arrays[name])})


UNWRITABLE = {
    "read-only": (read_only, ValueError, "writable"),
    "read-only file": (read_only_file, ValueError, "writable"),
    "read-only DLPack": (lambda array: Foreign(read_only(array)), ValueError, "read-only"),
    "masked": (np.ma.masked_array, TypeError, "masked"),
    "list": (lambda array: [array], TypeError, "must be an array"),
    "shape": (lambda array: np.stack([array, array]), ValueError, r"\(2, "),
    "dtype": (lambda array: array.astype("int16"), TypeError, "int16"),
}


@pytest.mark.parametrize("kind", UNWRITABLE)
@pytest.mark.parametrize("op", CALLS)
def test_a_bad_output_is_refused_and_the_others_left_alone(op, kind):
    spoil, error, reason = UNWRITABLE[kind]
    out = [np.zeros_like(array) for array in CALLS[op]()]
    for i, array in enumerate(out):
        with pytest.raises(error, match=rf"^{op}: .*{reason}"):
            CALLS[op](out=as_out([*out[:i], spoil(array), *out[i + 1 :]]))
        assert not any(array.any() for array in out)


@pytest.mark.parametrize("form", WRITABLE, ids=lambda form: form.__name__)
def test_in_place_in_any_form(form):
    call = CALLS["swiglu_grad"]
    x, y = form(call.arrays["x"]), form(call.arrays["y"])
    call.assert_clean(call(x=x, y=y, out=(x, y)), call())


@pytest.mark.parametrize("form", WRITABLE, ids=lambda form: form.__name__)
def test_outputs_that_overlap_are_refused_in_any_form(form):
    call = CALLS["swiglu_grad"]
    out = form(np.zeros_like(call.arrays["x"]))
    with pytest.raises(ValueError, match="overlap"):
        call(out=(out, out))
    repeated = np.lib.stride_tricks.as_strided(out, strides=(0, out.strides[1]))
    with pytest.raises(ValueError, match="overlap"):
        call(out=(repeated, None))
    assert not out.any()
