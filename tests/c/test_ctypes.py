"""Every op through ctypes gives the bits of the Python package, or a status and a message."""

import re
import subprocess
import sys

import numpy as np
import pytest

import binding
import pullback
from binding import INVALID_ARGUMENT, INVALID_TYPE, OK, PARAMETERS, call, describe
from calls import FUSED, assert_same_bits
from operands import invocations
from samples import ALL_DTYPES, random

# C's outputs say these.
IMPLIED = {"shape", "dtype", "needs", "save_intermediate", "save_stats", "return_loss"}
SHAPES_ONLY = {("expand_as", "y"), ("expand_grad", "x"), ("expand_as_grad", "x")}
OPTIONAL = {"weight", "bias", "class_weight", "stats", "result", "intermediate", "grad_total"}


def output_names(op):
    """In the header's words, which do not come from the binding under test."""
    text = binding.installed("includedir", "pullback/c_api.h").read_text()
    parameters = re.search(rf"pullback_{op}\((.*?)\n\n", text, re.DOTALL)[1]
    return re.findall(r"(\w+)[,)];? +///< Written", parameters)


class Case:
    def __init__(self, op, dtype="float32"):
        """`tril_triu` has no Python function, and by default it is `tril`."""
        invocation = invocations(dtype)[op.replace("tril_triu", "tril")]
        self.op, self.inputs, self.expected = op, invocation.arrays, invocation()
        self.attributes = {k: v for k, v in invocation.attributes.items() if k not in IMPLIED}
        self.outputs = {
            name: np.full_like(array, 3)
            for name, array in zip(output_names(op), self.expected, strict=False)
        }

    def __call__(self, **changes):
        return call(self.op, **self.inputs | self.attributes | self.outputs | changes)

    def assert_refused(self, status, words="", **changes):
        found, message = self(**changes)
        assert (found, message.split(":")[0]) == (status, self.op), (changes, message)
        assert words in message
        assert all((array == 3).all() for array in self.outputs.values())

    def operands(self):
        every = self.inputs | self.outputs
        return [
            (name, array) for name, array in every.items() if (self.op, name) not in SHAPES_ONLY
        ]


def test_there_is_a_function_for_every_op():
    assert set(PARAMETERS) == {name for name, _, _ in pullback.kernels()}


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_every_op_gives_the_bits_of_the_python_function(dtype):
    ops = {name for name, backend, of in pullback.kernels() if (backend, of) == ("cpu", dtype)}
    for case in (Case(op, dtype) for op in ops):
        assert case() == (OK, "")
        assert_same_bits(list(case.outputs.values()), case.expected)


@pytest.mark.parametrize("op", [op for op in PARAMETERS if op.endswith("_grad")])
def test_each_bit_of_accumulate_adds_into_its_own_gradient(op):
    gradients = [name for name in output_names(op) if name != "loss"]
    for added in gradients:
        case = Case(op, "float64")
        bit = re.search(rf"PULLBACK_ADD_{added.upper()} = (\d)", binding.HEADER)[1]
        assert case(accumulate=int(bit)) == (OK, "")
        for (name, array), expected in zip(case.outputs.items(), case.expected, strict=True):
            np.testing.assert_allclose(array, expected + 3 * (name == added), atol=1e-13)
    Case(op).assert_refused(INVALID_ARGUMENT, "accumulate", accumulate=1 << len(gradients))


@pytest.mark.parametrize("op", PARAMETERS)
def test_null_pointers(op):
    case = Case(op)
    packs = op.startswith(("swiglu", "gated"))
    for name in case.inputs.keys() - OPTIONAL - ({"y"} if packs else set()):
        case.assert_refused(INVALID_ARGUMENT, f"{name} must not be NULL", **{name: None})
    case.assert_refused(INVALID_ARGUMENT, "must not be NULL", **dict.fromkeys(case.outputs))
    for name, array in case.operands():
        if array.ndim > 0:
            case.assert_refused(INVALID_ARGUMENT, name, **{name: describe(array, shape=None)})
        if op != f"{FUSED}_grad" or name not in "xy":  # There they stand for shapes.
            case.assert_refused(INVALID_ARGUMENT, name, **{name: describe(array, data=None)})
    for name in case.attributes.keys() & {"functors", "activation", "reduction"}:
        case.assert_refused(INVALID_ARGUMENT, f"{name} must not be NULL", **{name: None})


@pytest.mark.parametrize(
    "op", ["swiglu_grad", "gated_grad", "rms_norm_grad", "add_rms_norm_grad", "layer_norm_grad"]
)
def test_an_absent_input_has_no_gradient_to_write(op):
    case = Case(op)
    name = "y" if "y" in case.inputs else "weight"
    case.assert_refused(INVALID_ARGUMENT, f"d{name} must be NULL when {name} is", **{name: None})


def test_the_gradient_at_an_intermediate_does_not_need_that_saved():
    case = Case(f"{FUSED}_grad")
    assert case(intermediate=None) == (OK, "")
    assert_same_bits(list(case.outputs.values()), case.expected)


@pytest.mark.parametrize("op", PARAMETERS)
def test_wrong_dtypes(op):
    case = Case(op)
    for name, array in case.operands():
        for fields in ({"code": 1, "bits": 16}, {"lanes": 4}, {"code": 200}, {"bits": 0}):
            case.assert_refused(INVALID_TYPE, name, **{name: describe(array, **fields)})
        is_unread = op == f"{FUSED}_grad" and name in ("result", "intermediate")  # It has x and y.
        if op != "full" and not is_unread:
            case.assert_refused(INVALID_TYPE, **{name: np.ones(array.shape, "int16")})


@pytest.mark.parametrize("op", PARAMETERS)
def test_wrong_shapes(op):
    case = Case(op)
    for name, array in (case.inputs | case.outputs).items():
        if op != "full":
            # Of two inputs that disagree, either may be blamed.
            blamed = name if name in case.outputs else ""
            case.assert_refused(INVALID_ARGUMENT, blamed, **{name: np.ones((7, 11), array.dtype)})
        for shape in ([-1], [2**40, 2**40]):
            fields = {"ndim": len(shape), "shape": binding.extents(shape), "strides": None}
            case.assert_refused(INVALID_ARGUMENT, name, **{name: describe(array, **fields)})
        for ndim in (-1, 17):
            case.assert_refused(INVALID_ARGUMENT, "ndim", **{name: describe(array, ndim=ndim)})


def test_wrong_devices_alignments_axes_and_overlaps():
    case = Case("p_norm")
    x = case.inputs["x"]
    case.assert_refused(INVALID_ARGUMENT, "device_type", x=describe(x, device_type=0))
    case.assert_refused(INVALID_ARGUMENT, "device_type", x=describe(x, device_type=1000))
    case.assert_refused(binding.DEVICE_ERROR, "no GPU", x=describe(x, device_type=2))
    case.assert_refused(INVALID_ARGUMENT, "aligned", x=describe(x, byte_offset=1))
    case.assert_refused(INVALID_ARGUMENT, "axis->values", axis=binding.Axes(None, 1))
    case.assert_refused(INVALID_ARGUMENT, "axis->count", axis=binding.Axes(None, -1))
    case.assert_refused(INVALID_ARGUMENT, "overlap", out=x[0])


def test_strides_offsets_and_empty_tensors():
    x, out = random((4, 6)), np.zeros((6, 3), "float32")
    reversed_rows = describe(x[:0:-1].T, data=x.ctypes.data, byte_offset=3 * 6 * 4)
    assert call("copy", x=reversed_rows, out=describe(out, strides=None)) == (OK, "")
    assert_same_bits(out, x[:0:-1].T)

    total = np.ones((), "float32")
    assert call("sum", x=describe(x[:0], data=None), out=describe(total, shape=None)) == (OK, "")
    assert total == 0


def test_the_output_picks_the_dtype():
    half, wide = np.array([3, 4], "float16"), np.zeros((), "float32")
    assert call("p_norm", x=half, out=wide) == (OK, "")
    assert wide == 5
    for dtype, expected in (("int8", -56), ("int64", 200)):
        total = np.zeros((), dtype)
        assert call("sum", x=np.array([100, 100], "int8"), out=total) == (OK, "")
        assert total == expected


@pytest.mark.parametrize(("value", "dtype"), [(2**62 + 1, "int64"), (1 - 2j, "complex64")])
def test_a_scalar_is_exact(value, dtype):
    out = np.zeros(3, dtype)
    assert call("full", value=value, out=out) == (OK, "")
    assert out.tolist() == [value] * 3


def test_a_process_that_has_no_pthread_key_left():
    program = """if True:
        import ctypes, numpy, binding
        while ctypes.CDLL(None).pthread_key_create(ctypes.byref(ctypes.c_uint()), None) == 0: pass
        out = numpy.zeros(())
        assert binding.call("sum", x=numpy.ones(10**6), out=out) == (0, "") and out == 10**6
    """
    subprocess.run([sys.executable, "-c", program], cwd=binding.Path(__file__).parent, check=True)
