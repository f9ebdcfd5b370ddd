"""Where we agree with Paddle's own kernels, and the differences that docs/paddle.md lists."""

import itertools
from functools import partial

import numpy as np
import paddle
import pytest
from paddle.linalg import vector_norm
from paddle.nn.functional import swiglu

import pullback
import pullback.paddle as pp
from paddle_arrays import own_fused, result_and_gradients, to_paddle
from samples import PADDLE_SHAPES, random, randoms

ADD, MUL = "elementwise_add", "elementwise_mul"
NINE_PAIRS = [
    (ADD, "scale"),
    ("scale", ADD),
    (ADD, "relu"),
    ("relu", ADD),
    ("tanh", ADD),
    ("gelu", ADD),
    (MUL, "scale"),
    (MUL, "tanh"),
    (MUL, "sigmoid"),
]


def cases(name):
    return pytest.mark.parametrize("case", PADDLE_SHAPES[name], ids=lambda c: str(list(c.values())))


def assert_agree(ours, theirs, *shapes):
    arrays = [array / 2 for array in randoms(*shapes, dtype="float64")]
    arrays = [np.asarray(array) for array in arrays]
    grad = random(tuple(ours(*map(to_paddle, arrays)).shape), "float64", seed=9)
    outputs = (result_and_gradients(function, arrays, grad) for function in (ours, theirs))
    for actual, expected in zip(*outputs, strict=True):
        # Paddle holds p, 1 / p and gelu's constant in float32.
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7, strict=True)


@cases("fused")
@pytest.mark.parametrize("swapped", [False, True])
def test_fused(case, swapped):
    shapes = [case["x"], case["y"]][:: -1 if swapped else 1]
    for functors in NINE_PAIRS:
        options = {"functors": functors, "axis": case["axis"], "scale": 0.25}
        assert_agree(
            partial(pp.fused_elemwise_activation, **options), partial(own_fused, **options), *shapes
        )


@cases("swiglu")
def test_swiglu(case):
    assert_agree(pp.swiglu, swiglu, *case.values())


@cases("dist")
def test_dist(case):
    p = float(case["p"])
    assert_agree(partial(pp.dist, p=p), partial(paddle.dist, p=p), case["x"], case["y"])


@cases("p_norm")
def test_p_norm(case):
    options = {"p": float(case["p"]), "axis": case["axis"], "keepdim": case["keepdim"]}
    assert_agree(partial(pp.p_norm, **options), partial(vector_norm, **options), case["x"])


@cases("triangle")
@pytest.mark.parametrize("op", ["tril", "triu"])
def test_triangle(case, op):
    for diagonal in case["diagonals"]:
        assert_agree(*(partial(getattr(m, op), diagonal=diagonal) for m in (pp, paddle)), case["x"])


@cases("expand")
def test_expand(case):
    assert_agree(*(partial(m.expand, shape=case["shape"]) for m in (pp, paddle)), case["x"])


@cases("expand_as")
def test_expand_as(case):
    y = paddle.zeros(case["y"], "float64")
    assert_agree(*(partial(m.expand_as, y=y) for m in (pp, paddle)), case["x"])


def value(function, *lists, dtype="float32"):
    return function(*(to_paddle(np.array(values, dtype)) for values in lists)).tolist()


def gradient(function, *lists):
    """Of the last input."""
    inputs = [to_paddle(np.float32(values)) for values in lists]
    return paddle.grad(function(*inputs).sum(), inputs[-1])[0].tolist()


def test_paddle_implements_nine_of_its_twenty_pairs():
    for pair in itertools.product((ADD, MUL), ("scale", "relu", "tanh", "sigmoid", "gelu")):
        for functors in {pair, pair[::-1]} - set(NINE_PAIRS):
            with pytest.raises(ValueError, match="has not been implemented"):
                value(partial(own_fused, functors=functors), [1], [1])


def fused_pair(functors, **options):
    return partial(own_fused, functors=functors, **options), partial(
        pp.fused_elemwise_activation, functors=functors, **options
    )


def norm_pair(p):
    return partial(vector_norm, p=p, axis=0), partial(pp.p_norm, p=p)


DOUBLE = partial(value, dtype="float64")
INF, NAN = np.inf, np.nan
DIFFERENCES = {  # Name: Paddle's and our function, what to ask, the inputs, and the two answers.
    "sigmoid clamps": (fused_pair((MUL, "sigmoid")), DOUBLE, ([1], [30]), [0.99999774], [1]),
    "tanh cancels": (fused_pair((MUL, "tanh")), value, ([1], [1e-8]), [0], [1e-8]),
    "relu of -inf": (fused_pair(("relu", ADD)), value, ([-INF], [0]), [NAN], [0]),
    "swiglu of -inf": ((swiglu, pp.swiglu), value, ([-INF], [2]), [NAN], [0]),
    "dy without the intermediate": (
        (
            partial(own_fused, functors=(MUL, "tanh"), save_intermediate=False),
            fused_pair((MUL, "tanh"))[1],
        ),
        gradient,
        ([[1], [4]], [2]),
        [-15],
        [0.35325412],
    ),
    "an epsilon": (norm_pair(2), gradient, ([3e-13, 4e-13],), [0.2, 0.2666667], [0.6, 0.8]),
    "ties": (norm_pair(INF), gradient, ([5, -5, 2],), [1, -1, 0], [0.5, -0.5, 0]),
    "a zero below p = 1": (norm_pair(0.5), gradient, ([0, 1, 4],), [NAN, 3, 1.5], [0, 3, 1.5]),
    "squares overflow": (norm_pair(2), value, ([3e21, 4e21],), INF, 5e21),
    "no axes": (
        (partial(paddle.sum, axis=[]), lambda x: pullback.sum(x.detach(), axis=[])),
        value,
        ([1, 2],),
        3,
        [1, 2],
    ),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_difference_in_values(name):
    functions, ask, inputs, *answers = DIFFERENCES[name]
    for function, answer in zip(functions, answers, strict=True):
        np.testing.assert_allclose(ask(function, *inputs), answer, rtol=5e-7)


def test_paddles_constants_are_float32():
    exact_gelu = 0.5 * (1 + np.tanh(np.sqrt(2 / np.pi) * 1.044715))
    for functions, inputs, exact in [
        (fused_pair(("scale", ADD), scale=0.1), (1, 0), 0.1),
        (fused_pair(("gelu", ADD)), (1, 0), exact_gelu),
        (norm_pair(1.1), ([1, 2, 3],), np.linalg.norm([1, 2, 3], 1.1)),
    ]:
        theirs, ours = (
            abs(np.squeeze(DOUBLE(f, *map(np.atleast_1d, inputs))) - exact) for f in functions
        )
        assert ours < 1e-14 < 1e-10 < theirs < 1e-6


def test_what_one_accepts_and_the_other_refuses():
    theirs, ours = fused_pair(("scale", ADD))
    assert value(theirs, [1], [1]) == [0]
    with pytest.raises(ValueError, match="scale"):
        value(ours, [1], [1])

    assert swiglu(paddle.ones([0, 8]), paddle.ones([3, 5])).shape == [0, 8]
    with pytest.raises(ValueError, match="broadcast"):
        pp.swiglu(paddle.ones([0, 8]), paddle.ones([3, 5]))

    x = paddle.ones([1, 1])
    assert pp.tril(x, 2**40).item() == 1
    with pytest.raises(IndexError, match="int32"):
        paddle.tril(x, 2**40)

    assert pp.expand_as(x, paddle.ones([1] * 9)).ndim == 9
    with pytest.raises(ValueError, match="rank"):
        paddle.expand_as(x, paddle.ones([1] * 9))
