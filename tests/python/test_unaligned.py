"""DLPack memory at an address that is no multiple of its elements' size."""

import numpy as np
import pytest

import pullback
from calls import assert_same_bits
from forms import Foreign, Legacy, filled, unaligned
from operands import as_out, invocations
from samples import random

CALLS = invocations("float32")


def reversed_and_gapped(array):
    room = unaligned(np.zeros((*array.shape, 3), array.dtype))
    return filled(room[(*[slice(None, None, -1)] * array.ndim, ..., 1)], array)


@pytest.mark.parametrize("form", [unaligned, reversed_and_gapped])
@pytest.mark.parametrize("op", CALLS)
def test_every_operand(op, form):
    call = CALLS[op]
    clean = call()
    for library in (Foreign, Legacy):
        inputs = {name: library(form(array)) for name, array in call.arrays.items()}
        out = [form(np.zeros_like(array)) for array in clean]
        call(**inputs, out=as_out([library(array) for array in out]))
        call.assert_clean(out, clean)


@pytest.mark.parametrize("dtype", ["int16", "float16", "int64", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (2,) * 16], ids=len)
def test_in_place(dtype, shape):
    values = random(shape, dtype)
    x = unaligned(values)
    pullback.add(Foreign(x), values, out=Foreign(x))
    assert_same_bits(x, np.asarray(values + values))


def test_a_result_has_the_strides_that_it_would_have_otherwise():
    x, y = np.broadcast_to(unaligned(random((3,))), (2, 3)), np.asfortranarray(random((2, 3)))
    result = np.from_dlpack(pullback.add(Foreign(x), y))
    assert result.flags.f_contiguous
    assert_same_bits(result, x + y)


def test_outputs_that_interleave_keep_each_other_and_their_gaps():
    call = CALLS["swiglu_grad"]
    room = unaligned(np.ones((4, 6, 3), "float32"))
    call(out=(Foreign(room[..., 0]), Foreign(room[..., 2])), accumulate=(True, False))
    dx, dy = call()
    np.testing.assert_allclose(room, np.stack([dx + 1, np.ones_like(dx), dy], -1), atol=1e-6)


def test_outputs_that_overlap_or_are_read_only_are_refused():
    memory = np.zeros(200, "uint8")

    def at(offset, strides=None):
        return Foreign(np.ndarray((4, 6), "float32", memory, offset, strides))

    for out in [(at(1), at(1)), (at(1), at(96)), (at(0), at(95)), (at(1, (0, 4)), None)]:
        with pytest.raises(ValueError, match="overlap"):
            CALLS["swiglu_grad"](out=out)
    frozen = at(1)
    frozen.array.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        CALLS["swiglu_grad"](out=(frozen, None))
    assert not memory.any()
    CALLS["swiglu_grad"](out=(at(1), at(97)))
    assert_same_bits([at(1).array, at(97).array], CALLS["swiglu_grad"]())
