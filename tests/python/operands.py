"""A call of every plain function with its arguments by name, so that each can be varied."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import pullback
from calls import FUSED, assert_same_bits
from samples import random, wide_type


@dataclass
class Invocation:
    op: str
    arrays: dict
    attributes: dict
    sums: bool = False  # The order of a sum follows the strides, so its last bits may.

    def __call__(self, **changes):
        """Its outputs, as a list."""
        result = getattr(pullback, self.op)(**self.arrays | self.attributes | changes)
        return list(result) if isinstance(result, tuple) else [result]

    def assert_clean(self, actual, clean):
        for array, expected in zip(actual, clean, strict=True):
            array = np.asarray(array).astype(array.dtype.newbyteorder("="))
            if not self.sums or expected.dtype.kind in "biu":
                assert_same_bits(array, expected)
                continue
            assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
            places = 1 if expected.itemsize == 2 else 16
            room = places * float(ml_dtypes.finfo(expected.dtype).eps) * float(abs(expected).max())
            assert (abs(array.astype("complex128") - expected.astype("complex128")) <= room).all()

    def check_input(self, name, form):
        actual = self(**{name: form(self.arrays[name])})
        assert {type(array) for array in actual} == {np.ndarray}
        self.assert_clean(actual, self())

    def check_output(self, form, **changes):
        clean = self()
        out = [form(np.full(array.shape, 3).astype(array.dtype)) for array in clean]
        returned = self(out=as_out(out), **changes)
        assert list(map(id, returned)) == list(map(id, out))
        self.assert_clean(out, clean)


def as_out(arrays):
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def invocations(dtype, n=4, d=6):
    """By name, those that take this dtype. Their matrices are n by d."""
    x, y, grad = (random((n, d), dtype, seed) for seed in range(3))
    row, column = random((d,), dtype), random((n,), dtype)
    shape = (2, n, d)
    calls = [
        Invocation("tril", {"x": x}, {"diagonal": 1}),
        Invocation("triu", {"x": x}, {"diagonal": -1}),
        Invocation("tril_grad", {"grad": grad}, {"diagonal": 1}),
        Invocation("triu_grad", {"grad": grad}, {"diagonal": -1}),
        Invocation("expand", {"x": x}, {"shape": shape}),
        Invocation("expand_as", {"x": row, "y": y}, {}),
        Invocation("sum", {"x": x}, {"axis": (1,), "keepdim": True}, sums=True),
        Invocation("copy", {"x": x}, {}),
        Invocation("full", {}, {"shape": shape, "value": 1, "dtype": dtype}),
    ]
    if dtype != "bool":
        calls += [
            Invocation("expand_grad", {"x": row, "grad": grad}, {}, sums=True),
            Invocation("expand_as_grad", {"x": column[:, None], "grad": grad}, {}, sums=True),
            Invocation("add", {"x": x, "y": row}, {}),
            Invocation("subtract", {"x": row[0, ...], "y": y}, {}),
            Invocation("scale", {"x": x}, {"scale": 3, "bias": 2, "bias_after_scale": False}),
        ]
    if "float" in dtype:
        calls += float_invocations(x, y, grad, row, column) + row_invocations(x, y, grad, row)
    return {call.op: call for call in calls}


def float_invocations(x, y, grad, row, column):
    pair, points = {"x": x, "y": row}, {"x1": x, "x2": y[:3]}
    rowwise = {"p": 1.5, "axis": -1}
    formula = {"functors": "x * scale(y)", "axis": 1, "scale": 0.5}
    result, intermediate = pullback.fused_elemwise_activation(
        **pair, **formula, save_intermediate=True
    )
    saved = {"grad": grad, "result": result, "intermediate": intermediate}
    norm = {"grad": column[0, ...], "result": pullback.p_norm(x)}
    distances = {"grad": column, "result": pullback.dist(**pair, **rowwise)}
    matrix = {"grad": grad[:, :3], "result": pullback.cdist(**points, p=3)}
    picked = {"indices": pullback.nearest(**points, k=2)[1], "grad": grad[:, :2]}
    return [
        Invocation("swiglu", {"x": x, "y": y}, {}),
        Invocation("swiglu_grad", {"x": x, "y": y, "grad": grad}, {"needs": (True, True)}),
        Invocation(FUSED, pair, formula | {"save_intermediate": True}),
        Invocation(f"{FUSED}_grad", pair | saved, formula | {"needs": (True,) * 3}, sums=True),
        Invocation("p_norm", {"x": x}, {"p": 2.0, "axis": 0, "dtype": x.dtype.name}, sums=True),
        Invocation("p_norm_grad", {"x": x} | norm, {"keepdim": False}, sums=True),
        Invocation("dist", pair, rowwise, sums=True),
        Invocation("dist_grad", pair | distances, rowwise, sums=True),
        Invocation("cdist", points, {"p": 3}, sums=True),
        Invocation("cdist_grad", points | matrix, {"p": 3}, sums=True),
        Invocation("nearest", points, {"k": 2}, sums=True),
        Invocation("nearest_grad", points | picked, {"p": 2.0}, sums=True),
    ]


def row_invocations(x, y, grad, row):
    n, d = x.shape
    weight = {"weight": random((d,), wide_type(x.dtype), 1)}
    rms = {"eps": 0.25, "offset": 1.0}
    gate = {"activation": "gelu_tanh", "limit": 2.0, "alpha": 1.5, "offset": 1.0}
    tables = {"cos": y[:, : d // 2], "sin": grad[:, : d // 2]}
    labelled = {"logits": x, "labels": (np.arange(n) + 1) % d, "class_weight": abs(row)}
    loss = {"reduction": "none", "ignore_index": -1, "label_smoothing": 0.125, "z_loss": 0.25}
    loss |= {"scale": 0.5, "softcap": 4.0}
    _, stats = pullback.cross_entropy(**labelled, **loss, save_stats=True)
    saved = {"grad": grad[:, 0], "stats": stats}
    totals = {"total": x, "grad": grad, "grad_total": y}
    return [
        Invocation("rms_norm", {"x": x} | weight, rms, sums=True),
        Invocation("rms_norm_grad", {"x": x, "grad": grad} | weight, rms, sums=True),
        Invocation("add_rms_norm", {"x": x, "residual": y} | weight, rms, sums=True),
        Invocation("add_rms_norm_grad", totals | weight, {"needs": (True, True)}, sums=True),
        Invocation("layer_norm", {"x": x, "bias": row} | weight, {"eps": 0.25}, sums=True),
        Invocation("layer_norm_grad", {"x": x, "grad": grad} | weight, {"eps": 0.25}, sums=True),
        Invocation("gated", {"x": x, "y": y}, gate | {"interleaved": False}),
        Invocation("gated_grad", {"x": x, "y": y, "grad": grad}, gate),
        Invocation("rope", {"x": x} | tables, {"interleaved": True}),
        Invocation("rope_grad", {"grad": grad} | tables, {"interleaved": False}),
        Invocation("cross_entropy", labelled, loss | {"save_stats": True}, sums=True),
        Invocation("cross_entropy_grad", labelled | saved, loss | {"return_loss": True}, sums=True),
    ]
