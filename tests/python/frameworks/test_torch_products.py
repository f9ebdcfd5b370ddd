"""Every op under every pair of PyTorch's transforms, against its composed form."""

import itertools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from calls import EVERY_CALL
from common import thinned
from composed_forms import composed_form
from pullback.torch._framework import TORCH
from torch_arrays import function_of, to_torch

# A transform takes a function from some tensors to one, and gives another such function.


def joined(*tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def every(inputs):
    return tuple(range(len(inputs)))


def directions(inputs):
    return tuple(x.cos() for x in inputs)


def vmap_of_all(f):
    return lambda *xs: func.vmap(f, -1)(*(torch.stack([x, x.sin()], -1) for x in xs))


def vmap_of_first(f):
    return lambda x, *rest: func.vmap(lambda x: f(x, *rest))(torch.stack([x, x.sin(), -x]))


def grad(f):
    return lambda *xs: joined(*func.grad(lambda *xs: f(*xs).sin().sum(), every(xs))(*xs))


def jvp(f):
    return lambda *xs: joined(*func.jvp(f, xs, directions(xs)))


def jacrev(f):
    return lambda *xs: joined(*func.jacrev(lambda *xs: halves(f(*xs)), every(xs))(*xs))


def halves(result):
    """Two numbers that depend on all of it, which keeps a Jacobian small."""
    return torch.stack([result.sin().sum(), result.cos().sum()])


def jacfwd(f):
    def along_two(x, *rest):
        return func.jacfwd(lambda t: f(x * t[0] + t[1], *rest))(torch.tensor([1.0, 0]).to(x))

    return along_two


def functionalize(f):
    return func.functionalize(f)


def autograd(f):
    def gradients(*xs):
        xs = [x if x.requires_grad else x.detach().requires_grad_() for x in xs]
        loss = f(*xs).sin().sum() + sum(x.sum() for x in xs)
        return joined(*torch.autograd.grad(loss, xs, create_graph=True))

    return gradients


def batched_autograd(f):
    def jacobian(*xs):
        function = lambda *xs: halves(f(*xs))  # noqa: E731
        return joined(*torch.autograd.functional.jacobian(function, xs, True, vectorize=True))

    return jacobian


def dual(f):
    def tangent(*xs):
        with forward_ad.dual_level():
            result = f(*map(forward_ad.make_dual, xs, directions(xs)))
            return joined(*forward_ad.unpack_dual(result))

    return tangent


def checkpointed(f):
    return lambda *xs: checkpoint(f, *xs, use_reentrant=False)


def elsewhere(inputs):
    """Other values to trace with, so that a recorded constant shows."""
    return [x.detach() + 1 for x in inputs]


def traced(f):
    return lambda *xs: make_fx(f)(*elsewhere(xs))(*xs)


def traced_before_dispatch(f):
    return lambda *xs: make_fx(f, pre_dispatch=True)(*elsewhere(xs))(*xs)


def compiled(f):
    return torch.compile(f, backend="aot_eager", fullgraph=True)


def exported(f, inputs):
    class Model(torch.nn.Module):
        def forward(self, *xs):
            return f(*xs)

    return torch.export.export(Model(), tuple(elsewhere(inputs))).module()


FUNCTIONAL = [vmap_of_all, vmap_of_first, grad, jvp, jacrev, jacfwd, functionalize]
CLASSIC = [autograd, batched_autograd, dual, checkpointed]
TRACERS = [traced, traced_before_dispatch, compiled]

# The others fail for PyTorch's own ops too, in some version.
PAIRS = [
    *(pair for pair in itertools.product(FUNCTIONAL, repeat=2) if set(pair) != {functionalize}),
    *itertools.product([autograd, batched_autograd], [*FUNCTIONAL, *CLASSIC]),
    *itertools.product([dual], [vmap_of_all, grad, functionalize]),
    *itertools.product([traced], [*FUNCTIONAL, autograd]),
    (traced_before_dispatch, checkpointed),
    *itertools.product([compiled], [vmap_of_first, grad, jvp, checkpointed]),
    (autograd, compiled),
]


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


def setting(call):
    """The inputs that have gradients, and the op and its composed form as functions of them."""
    inputs = [to_torch(array) for array in call.inputs("float64")]
    inputs, held = inputs[: call.differentiable], inputs[call.differentiable :]
    ours, plain = function_of(call), composed_form(TORCH, call)
    return inputs, lambda *xs: ours(*xs, *held), lambda *xs: plain(*xs, *held)


@pytest.mark.parametrize(
    ("outer", "inner", "call"),
    [(*pair, call) for call in EVERY_CALL for pair in thinned(PAIRS, call)],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_pair(outer, inner, call):
    inputs, ours, plain = setting(call)
    for transform in (inner, outer):
        ours = transform(ours)
        plain = plain if transform in TRACERS else transform(plain)
    assert_same(ours(*inputs), plain(*inputs))


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_every_transform_of_an_exported_program(call):
    inputs, ours, plain = setting(call)
    program = exported(ours, inputs)
    for transform in [*FUNCTIONAL, *CLASSIC]:
        assert_same(transform(program)(*inputs), transform(plain)(*inputs))
