"""Squares, lengths and chamfer in each framework, by the kernels and by the composed forms."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import clouds
import pullback.jax
import pullback.paddle
import pullback.torch
from clouds import comparing, searching
from differentiating import calling, in_jax, in_paddle, in_torch
from paddle_arrays import to_paddle
from pullback._autodiff.framework import Framework
from samples import bfloat16, random, randoms
from torch_arrays import to_torch

FRAMEWORKS = {
    "torch": (pullback.torch, to_torch, in_torch),
    "jax": (pullback.jax, jnp.asarray, in_jax),
    "paddle": (pullback.paddle, to_paddle, in_paddle),
}


@pytest.fixture(params=FRAMEWORKS)
def name(request):
    return request.param


@pytest.fixture
def module(name):
    return FRAMEWORKS[name][0]


@pytest.fixture
def array(name):
    return lambda values: FRAMEWORKS[name][1](np.asarray(values, "float32"))


@pytest.fixture
def differentiate(name):
    return FRAMEWORKS[name][2]


# JAX's composed form is slow to compile, and the tests of its export run it.
in_each_form = pytest.mark.parametrize(
    ("name", "form"),
    [*((name, "kernel") for name in FRAMEWORKS), ("torch", "composed"), ("paddle", "composed")],
    indirect=True,
)


@pytest.fixture
def form(request, name, monkeypatch):
    if request.param == "composed":
        monkeypatch.setattr(f"pullback.{name}._dispatch.needs_composed_form", lambda *_: True)
    return request.param


def assert_as_the_reference(differentiate, form, function, inputs, grad):
    # Paddle cannot differentiate its own take_along_axis twice.
    directions = (
        None if (differentiate, form) == (in_paddle, "composed") else clouds.batch(seed=1)[:2]
    )
    expected = in_torch(function, inputs, 2, grad, directions, clouds)
    actual = differentiate(function, inputs, 2, grad, directions)
    for ours, theirs in zip(actual, expected, strict=True):
        assert not np.isnan(theirs).any()
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, strict=True)
    for ours, x in zip(actual[1:3] + actual[4:], inputs[:2] * 2, strict=False):
        assert not ours[~np.isfinite(x)].any()


@pytest.mark.parametrize(
    "options",
    [{"k": 2, "p": 4.0}, {"k": 7, "exclude_self": True}, {"k": 3, "squared": True}],
    ids=str,
)
@in_each_form
def test_padding_and_missing_neighbours_add_nothing(options, form, differentiate):
    inputs, function = clouds.batch(), searching(**options)
    distances = function(clouds, *map(to_torch, inputs)).numpy()
    grad = np.where(np.isinf(distances), np.nan, random(distances.shape, "float64"))
    assert_as_the_reference(differentiate, form, function, inputs, grad)


@pytest.mark.parametrize(
    "options",
    [
        {"squared": True},
        {"squared": False, "p": 0.5, "reduction": "sum", "directions": "forward"},
        {"squared": False, "reduction": "max"},
    ],
    ids=str,
)
@in_each_form
def test_chamfer_of_padded_clouds(options, form, differentiate):
    inputs, grad = clouds.batch(), random((4,), "float64")
    assert_as_the_reference(differentiate, form, comparing(**options), inputs, grad)


@in_each_form
def test_row_numbers(module, array, form):
    """A row at an infinite distance is still a neighbour, and a row is not its own."""
    x1, x2 = array([[0], [1], [2]]), array([[0], [np.inf], [1], [np.nan]])
    distances, rows = module.nearest(x1, x2, k=5, lengths1=2, lengths2=3, exclude_self=True)
    assert rows.tolist() == [[2, 1, -1, -1, -1], [2, 0, -1, -1, -1], [-1] * 5]
    assert distances.tolist() == [[1] + [np.inf] * 4, [0, 1] + [np.inf] * 3, [np.inf] * 5]


@pytest.mark.parametrize("op", ["cdist", "nearest", "chamfer"])
@in_each_form
def test_a_square_has_its_hessian_where_points_coincide(op, name, form, differentiate):
    def kernel(module, x, y):
        options = {"directions": "forward"} if op == "chamfer" else {}
        squares = getattr(module, op)(x, y, squared=True, **options)
        exp = {"torch": torch.exp, "jax": jnp.exp, "paddle": paddle.exp}[name]
        return exp(-(squares[0] if op == "nearest" else squares)).sum()

    x, u = np.float64([[3, 4]]), np.float64([[1, -2]])
    value, gradient, _, product = differentiate(kernel, [x, x], 1, np.array(1.0), [u])
    assert (value, gradient.tolist(), product.tolist()) == (1, [[0, 0]], (-2 * u).tolist())


@in_each_form
def test_a_square_without_a_grad_adds_nothing_at_infinity(form, differentiate):
    inputs = [np.float64([[1, 2]]), np.float64([[4, 6], [np.inf, 0]])]
    directions = [np.float64([[1, 0]]), np.float64([[0, 1], [np.inf, 1]])]
    if form == "composed":
        directions[1][1] = 1
    found = differentiate(
        calling("cdist", squared=True), inputs, 2, np.float64([[1, 0]]), directions
    )
    assert [x.tolist() for x in found[:3]] == [[[25, np.inf]], [[-6, -8]], [[6, 8], [0, 0]]]
    assert [x.tolist() for x in found[4:]] == [[[2, -2]], [[-2, 2], [0, 0]]]
    assert np.isfinite(found[3]).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 9 + (9 + 25) / 2),
        ({"reduction": "sum"}, 9 + 9 + 25),
        ({"reduction": "max"}, 5),
        ({"reduction": "max", "squared": True}, 25),
        ({"reduction": "max", "directions": "forward"}, 3),
        ({"squared": False}, 3 + (3 + 5) / 2),
        ({"p": 1}, 3 + (3 + 7) / 2),
        ({"lengths2": 1}, 18),
    ],
    ids=str,
)
def test_what_chamfer_squares_and_reduces(options, expected, module, array):
    assert module.chamfer(array([[0, 0]]), array([[3, 0], [3, 4]]), **options).tolist() == expected


@pytest.mark.parametrize("reduction", ["mean", "max"])
@in_each_form
def test_chamfer_sees_a_nan_in_a_real_row(reduction, module, array, form):
    clean, spoilt = array([[0], [1], [2]]), array([[5], [np.nan], [7]])
    for pair in ((clean, spoilt), (spoilt, clean)):
        for directions in ("both", "forward"):
            value = module.chamfer(*pair, lengths1=2, reduction=reduction, directions=directions)
            assert np.isnan(value.item())


@pytest.mark.parametrize(("n", "m", "reduction"), [(0, 3, "mean"), (3, 0, "max")])
def test_chamfer_of_a_cloud_without_rows(n, m, reduction, differentiate):
    inputs = randoms((2, n, 2), (2, m, 2))
    found = differentiate(comparing(reduction=reduction), inputs, 2, np.ones(2, "float32"), inputs)
    assert [x.shape for x in found[:3]] == [(2,), (2, n, 2), (2, m, 2)]
    assert not any(x.any() for x in found)


def test_chamfer_never_rounds_to_16_bits(differentiate):
    inputs, grad = randoms((2, 4, 3), (2, 6, 3), dtype=bfloat16), random((2,))
    function = comparing(squared=True)
    exact = in_torch(function, [x.astype("float32") for x in inputs], 2, grad, None, clouds)
    value, *gradients = differentiate(function, inputs, 2, grad)
    assert_allclose(value, exact[0], rtol=1e-6, strict=True)
    for ours, theirs in zip(gradients, exact[1:], strict=True):
        assert ours.dtype == bfloat16
        assert_allclose(ours.astype("float32"), theirs, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("dtypes", [("float32", bfloat16), (bfloat16, "float32")], ids=str)
@pytest.mark.parametrize("op", ["cdist", "nearest"])
def test_a_16_bit_cloud_beside_a_float32_one_is_not_cast(
    op, dtypes, name, differentiate, monkeypatch
):
    def function(module, x1, x2):
        return module.cdist(x1, x2) if op == "cdist" else searching(k=5)(module, x1, x2, None, None)

    def cast(self, array, dtype):
        assert array.dtype == dtype
        return array

    inputs, grad = (
        [random((1, 5, 3), dtype, i) for i, dtype in enumerate(dtypes)],
        random((1, 5, 5)),
    )
    exact = in_torch(function, [x.astype("float32") for x in inputs], 2, grad, None, clouds)
    for kind in (Framework, pullback.torch._framework.Torch):
        monkeypatch.setattr(kind, "cast", cast)
    with torch.autocast("cpu", torch.bfloat16) if name == "torch" else contextlib.nullcontext():
        value, *gradients = differentiate(function, inputs, 2, grad)
    assert_allclose(value, exact[0], rtol=1e-6, strict=True)
    for ours, theirs, x in zip(gradients, exact[1:], inputs, strict=True):
        assert ours.dtype == x.dtype
        tolerance = 2.0**-8 if x.dtype == bfloat16 else 1e-5
        assert_allclose(ours.astype("float32"), theirs, rtol=tolerance, atol=1e-6)


def test_forms_of_lengths(name, module, array):
    x = array(random((2, 3, 1)))
    forms = [[2, 2], (2, 2), [2], 2, np.int8(2), np.int64([2, 2])[::-1]]
    forms += [np.array([2, 2], dtype) for dtype in ("uint8", "int16", "uint16", "uint64")]
    forms += [FRAMEWORKS[name][1](np.array([2, 2], dtype)) for dtype in ("uint8", "int16", "int32")]
    for lengths in forms:
        rows = module.nearest(x, x, lengths1=lengths, lengths2=lengths)[1]
        assert rows.tolist() == [[[0], [1], [-1]]] * 2
    assert tuple(module.chamfer(x[:0], x[:0], lengths1=[]).shape) == (0,)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lengths1": [1.0, 2.0]}, TypeError, "lengths1 must be integers, got .*float"),
        ({"lengths1": 2.0}, TypeError, "lengths1 must be integers, got .*float"),
        ({"lengths2": True}, TypeError, "lengths2 must be integers, got .*bool"),
        ({"lengths2": np.ones(2, bool)}, TypeError, "lengths2 must be integers, got .*bool"),
        ({"lengths2": [[1], [1, 2]]}, TypeError, "lengths2 must be integers"),
        (
            {"lengths2": [1, 2, 3]},
            ValueError,
            r"lengths2 must broadcast to the batch's shape, \(2,\)",
        ),
        ({"p": 1, "squared": True}, ValueError, "squared needs p = 2, got 1"),
        ({"p": 0}, ValueError, "p must be above 0, got 0"),
        ({"squared": "yes"}, TypeError, "squared must be True or False"),
    ],
    ids=str,
)
def test_bad_arguments(options, error, message, module, array):
    x = array(np.ones((2, 3, 1)))
    for op in ("nearest", "chamfer"):
        with pytest.raises(error, match=f"^{op}: {message}"):
            getattr(module, op)(x, x, **options)


def test_bad_arguments_of_chamfer(module, array):
    x = array(np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"^chamfer: reduction .*mean, sum, max, got 'min'"):
        module.chamfer(x, x, reduction="min")
    with pytest.raises(TypeError, match=r"^chamfer: directions .*both, forward, got None"):
        module.chamfer(x, x, directions=None)
    with pytest.raises(ValueError, match=r"^chamfer: x1 and x2 must have shapes .*\(2,\)"):
        module.chamfer(x, x[0])
    with pytest.raises(TypeError, match=r"^chamfer: x2 must be"):
        module.chamfer(x, None)


def test_a_length_out_of_range(name, module, array):
    def run(x, lengths):
        return module.nearest(x, x, lengths2=lengths)[0]

    x, lengths = array(np.ones((3, 2))), FRAMEWORKS[name][1](np.array(4, "int32"))
    with pytest.raises(Exception, match=r"lengths2 must be from 0 to the 3 rows .*got 4"):
        run(x, lengths).tolist()
    with pytest.raises(Exception, match="lengths2 must be from"):
        run(x, np.array(2**32 + 1)).tolist()
    if name == "torch":
        compiled = torch.compile(run, backend="aot_eager", fullgraph=True)
    else:
        compiled = jax.jit(run) if name == "jax" else paddle.jit.to_static(run, full_graph=True)
    with pytest.raises(Exception, match="Assert" if name == "paddle" else "lengths2 must be from"):
        compiled(x, lengths).tolist()


def test_the_square_of_a_complex_distance(name, module):
    x1, x2 = (FRAMEWORKS[name][1](np.complex64([[z]])) for z in (4 + 1j, 1 + 5j))
    assert_array_equal(module.cdist(x1, x2, squared=True).tolist(), [[25]])
