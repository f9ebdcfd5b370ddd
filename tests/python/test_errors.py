"""A refused call raises the right exception, names the op and argument, and writes nothing."""

import numpy as np
import pytest

import pullback as pb
from pullback import fused_elemwise_activation as fused
from pullback import fused_elemwise_activation_grad as fused_grad

X = np.ones((4, 6), "float32")
INTS = np.ones((4, 6), "int32")
FROZEN = np.broadcast_to(np.float32(1), (4, 6))
ROW, LABELS = X[0], np.arange(4)
FUSED = "fused_elemwise_activation"

VALUE_ERRORS = [
    (lambda: pb.swiglu(np.ones((4, 7))), r"swiglu: .* x must be even .*\(4, 7\)"),
    (lambda: pb.swiglu(X, X.T), r"swiglu: .*\(4, 6\).*\(6, 4\)"),
    (lambda: pb.swiglu(pb.Shape((4, 6))), r"swiglu: .*\bx\b"),
    (lambda: pb.swiglu(X, X, out=FROZEN), "swiglu: out must be writable"),
    (lambda: pb.swiglu(X, X, out=X.T.copy()), r"swiglu: .*\(6, 4\)"),
    (lambda: pb.swiglu(X[:3], X[:3], out=X[1:]), "swiglu: .*overlap"),
    (lambda: pb.swiglu_grad(X, X, X, needs=(True,)), r"swiglu_grad: needs .*\(True,\)"),
    (lambda: pb.swiglu_grad(X, X, X, out=(None,)), "swiglu_grad: out must have 2 entries, got 1"),
    (lambda: pb.swiglu_grad(X, X, X, out=(None, FROZEN)), r"swiglu_grad: out\[1\] must be writ"),
    (lambda: pb.p_norm(X, np.nan), r"p_norm: p\b"),
    (lambda: pb.p_norm(X, axis=2), "p_norm: .*axis.* 2"),
    (lambda: pb.p_norm(X, axis=(1, -1)), "p_norm: .*ax[ie]s"),
    (lambda: pb.p_norm(X, axis=2**70), "p_norm: axis must fit in 64 bits"),
    (lambda: pb.p_norm(X, 10**400), "p_norm: p is outside"),
    (lambda: pb.dist(X, X.T), r"dist: .*\(4, 6\).*\(6, 4\)"),
    (lambda: pb.cdist(X, X.T), r"cdist: .*\(6, 4\)"),
    (lambda: pb.nearest(X, X, k=5), r"nearest: k\b.*5"),
    (lambda: pb.nearest(X, X, 0), r"nearest: p\b.*0"),
    (lambda: pb.nearest_grad(X, X, np.full((4, 1), 4), X[:, :1]), "nearest_grad: .*ind.*4"),
    (lambda: fused(X, X, "gelu(x + y)"), f"{FUSED}: .*gelu_tanh.*gelu_erf"),
    (lambda: fused(X, X, ("add", "mul")), f"{FUSED}: .*functors"),
    (lambda: fused(X, X, ("add",)), f"{FUSED}: functors must have two names"),
    (lambda: fused(X, X, "scale(x + y)"), f"{FUSED}: .*scale"),
    (lambda: fused(X, X, "relu,add", axis=-2), f"{FUSED}: .*axis.*-2"),
    (lambda: fused_grad(pb.Shape((4, 6)), X, X, "relu(x + y)"), f"{FUSED}_grad: .*intermediate"),
    (lambda: pb.tril(np.ones(20)), r"tril: .*\(20,\)"),
    (lambda: pb.triu(X, 2**63), "triu: diagonal must fit in 64 bits"),
    (lambda: pb.expand(X, (-1, 4, 6)), "expand: .*-1"),
    (lambda: pb.expand(X, (1,) * 17), "expand: shape must have at most 16 axes, got 17"),
    (lambda: pb.expand(X, (2**40, 2**40, 4, 6)), "expand: .*overflows"),
    (lambda: pb.expand_as_grad(pb.Shape(5), X), r"expand_as_grad: .*\(5,\)"),
    (lambda: pb.copy(np.ones((1,) * 17)), "copy: x must have at most 16 axes, got 17"),
    (lambda: pb.copy([[1], [1, 2]]), "copy: x cannot be read as an array"),
    (lambda: pb.add(INTS, 2.5), "add: y must be a value of int32, got 2.5"),
    (lambda: pb.add(X, 1j), "add: y must be a value of float32, got 1j"),
    (lambda: pb.add(np.int8([1]), 300), "add: y must be a value of int8, got 300"),
    (lambda: pb.scale(INTS, 0.5), "scale: .*0.5"),
    (lambda: pb.full((), 2**63, "int64"), "full: .*int64"),
    (lambda: pb.full((), -(2**63) - 1, "int64"), "full: .*int64"),
    (lambda: pb.full((2, -3), 0), r"full: .*\(2, -3\)"),
    (lambda: pb.rms_norm(1.0), r"rms_norm: x must have at least one axis, got shape \(\)"),
    (lambda: pb.rms_norm(X, 2.0), r"rms_norm: weight .*\(6,\), got \(\)"),
    (lambda: pb.rms_norm(X, eps=-1), "rms_norm: eps .*-1"),
    (lambda: pb.add_rms_norm(X, ROW), r"add_rms_norm: residual .*\(6,\)"),
    (lambda: pb.layer_norm(X, None, X), r"layer_norm: bias .*\(4, 6\)"),
    (lambda: pb.layer_norm_grad(X, ROW, X, needs=(True, True)), "layer_norm_grad: needs"),
    (lambda: pb.rms_norm_grad(X, ROW, X, accumulate=True), "rms_norm_grad: dx must be supplied"),
    (lambda: pb.gated(X, X, "gelu"), "gated: activation .*gelu_tanh, gelu_erf.*gelu"),
    (lambda: pb.gated(X, X, interleaved=True), "gated: y must be absent"),
    (lambda: pb.gated(X, alpha=0), "gated: alpha .* 0"),
    (lambda: pb.rope(X, X, X), r"rope: .*one entry for each pair.*\(4, 6\)"),
    (lambda: pb.cross_entropy(X, [0, 1, 6, 2]), "cross_entropy: labels .*got 6"),
    (lambda: pb.cross_entropy(X, LABELS, reduction="avg"), "cross_entropy: reduction .*avg"),
    (lambda: pb.cross_entropy(X, LABELS, label_smoothing=2), "cross_entropy: label_smoothing .*2"),
    (lambda: pb.cross_entropy(ROW, 1.5), "cross_entropy: labels must be a value of int64, got 1.5"),
    (lambda: pb.cross_entropy_grad(X, LABELS, X[:, 0]), r"cross_entropy_grad: grad .*\(4,\)"),
    (lambda: pb.cross_entropy_grad(X, LABELS, 1, stats=X), r"cross_entropy_grad: stats .*\(4, 2\)"),
    (lambda: pb.Shape((2, -3)), r"Shape: shape must not be negative, got \(2, -3\)"),
    (lambda: pb.set_num_threads(0), "set_num_threads: n must be .* at least 1, got 0"),
]

TYPE_ERRORS = [
    (lambda: pb.swiglu(INTS), "swiglu: .*int32"),
    (lambda: pb.swiglu(X, X.astype("float64")), "swiglu: .*float64"),
    (lambda: pb.swiglu(X, X, out=np.ones((4, 6))), "swiglu: .*float64"),
    (lambda: pb.swiglu(X, X, out=X.tolist()), "swiglu: out must be an array or None"),
    (lambda: pb.swiglu(None), "swiglu: x must be an array, got None"),
    (lambda: pb.swiglu(np.ma.masked_array(X)), "swiglu: x is a masked array"),
    (lambda: pb.swiglu_grad(X, X, X, out=X), "swiglu_grad: out must be a tuple"),
    (lambda: pb.swiglu_grad(X, X, X, needs=True), "swiglu_grad: needs must be a tuple"),
    (lambda: pb.copy(X.astype("uint16")), "copy: x has the unsupported dtype uint16"),
    (lambda: pb.copy("text"), "copy: x has the unsupported dtype <U4"),
    (lambda: pb.copy({}), "copy: x has the unsupported dtype object"),
    (lambda: pb.p_norm(X, "fro"), "p_norm: p must be a real number, got 'fro'"),
    (lambda: pb.p_norm(X, np.complex64(2)), "p_norm: p must be a real number"),
    (lambda: pb.p_norm(X, None), "p_norm: p must be a real number, got None"),
    (lambda: pb.p_norm(X, axis=1.0), "p_norm: axis must be an integer or a sequence"),
    (lambda: pb.p_norm(X, axis=[0, True]), "p_norm: axis must be an integer or a sequence"),
    (lambda: pb.p_norm(X, keepdim="no"), "p_norm: keepdim must be True or False, got 'no'"),
    (lambda: pb.p_norm(X, dtype="float64"), "p_norm: .*float64"),
    (lambda: pb.sum(X, dtype="uint64"), "sum: dtype must be a supported dtype, got 'uint64'"),
    (lambda: pb.tril(X, 0.5), "tril: diagonal must be an integer, got 0.5"),
    (lambda: pb.nearest(X, X, k=1.0), "nearest: k must be an integer, got 1.0"),
    (lambda: fused(X, X, 3), f"{FUSED}: functors must be a formula"),
    (lambda: pb.add(X > 0, X > 0), "add: .*bool"),
    (lambda: pb.rms_norm(X, np.ones(6)), "rms_norm: weight .*float32, got float64"),
    (lambda: pb.rms_norm(X, eps=None), "rms_norm: eps must be a real number, got None"),
    (lambda: pb.add_rms_norm(X, None), "add_rms_norm: residual must be an array, got None"),
    (lambda: pb.add_rms_norm(X, X, out=X), "add_rms_norm: out must be a tuple"),
    (lambda: pb.layer_norm(INTS), "layer_norm: x .*int32"),
    (lambda: pb.gated(X, X, np.tanh), "gated: activation must be"),
    (lambda: pb.rope(X, ROW[:3], np.ones(3)), "rope: sin .*float64"),
    (lambda: pb.cross_entropy(X, X), "cross_entropy: labels must be int32 or int64, got float32"),
    (lambda: pb.cross_entropy(X, LABELS, reduction=None), "cross_entropy: reduction must be"),
    (lambda: pb.cross_entropy(X, LABELS, ignore_index=1.0), "cross_entropy: ignore_index must be"),
    (lambda: pb.full((), "1"), "full: value must be a real number, got '1'"),
]


@pytest.mark.parametrize(("call", "message"), VALUE_ERRORS, ids=[row[1] for row in VALUE_ERRORS])
def test_value_error(call, message):
    with pytest.raises(ValueError, match="^" + message):
        call()


@pytest.mark.parametrize(("call", "message"), TYPE_ERRORS, ids=[row[1] for row in TYPE_ERRORS])
def test_type_error(call, message):
    with pytest.raises(TypeError, match="^" + message):
        call()


def test_out_of_memory():
    with pytest.raises(MemoryError, match=r"^full: "):
        pb.full((2**58,), 0)


def test_a_bad_second_output_leaves_the_first_alone():
    dx = np.zeros_like(X)
    with pytest.raises(ValueError, match="shape"):
        pb.swiglu_grad(X, X, X, out=(dx, np.zeros(3, "float32")))
    assert not dx.any()


@pytest.mark.parametrize("functors", ["x" * 2**20, ["x" * 2**20] * 3, list(range(2**10))], ids=len)
def test_a_huge_argument_gives_a_short_message(functors):
    with pytest.raises(ValueError, match="functors") as refusal:
        fused(X, X, functors)
    assert len(str(refusal.value)) < 500
