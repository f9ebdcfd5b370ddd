"""One call of every op, and the way to run an op with its backward."""

import inspect
from dataclasses import dataclass, field

import numpy as np

import pullback
from samples import random, randoms


@dataclass
class Call:
    op: str
    shapes: list
    attributes: dict = field(default_factory=dict)

    def __str__(self):
        parts = [self.op, *("x".join(map(str, shape)) for shape in self.shapes)]
        return "-".join(parts + [str(value) for value in self.attributes.values()]).replace(" ", "")

    def inputs(self, dtype="float32"):
        return randoms(*self.shapes, dtype=dtype)

    def apply(self, module, *inputs):
        """The differentiable result, from `pullback` or one of its framework modules."""
        result = getattr(module, self.op)(*inputs, **self.attributes)
        return result[0] if self.op == "nearest" else result

    def grad(self, dtype="float32"):
        return random(self.apply(pullback, *self.inputs()).shape, dtype, seed=9)


FUSED = "fused_elemwise_activation"
CALLS = [
    Call("swiglu", [(4, 6), (4, 6)]),
    Call("swiglu", [(4, 6)]),
    Call("p_norm", [(4, 6)]),
    Call("p_norm", [(2, 4, 3)], {"p": 3.0, "axis": (0, -1), "keepdim": True}),
    Call("dist", [(4, 1, 2), (3, 2)], {"p": 1.5, "axis": -1}),
    Call("dist", [(4, 6), (6,)], {"p": np.inf}),
    Call("cdist", [(2, 4, 3), (6, 3)]),
    Call("nearest", [(2, 4, 3), (6, 3)], {"k": 2}),
    Call(FUSED, [(4, 6), (6,)], {"functors": "gelu_tanh(x + y)"}),
    Call(FUSED, [(2, 4, 3), (4,)], {"functors": ("mul", "sigmoid"), "axis": 1}),
    Call(FUSED, [(4, 1), (1, 6)], {"functors": "x + scale(y)", "scale": 0.5}),
    Call("tril", [(2, 4, 3)], {"diagonal": -1}),
    Call("triu", [(4, 6)], {"diagonal": 1}),
    Call("expand", [(4, 1)], {"shape": (2, -1, 3)}),
    Call("expand_as", [(6,), (4, 6)]),
]


def differentiate(op, inputs, attributes, grad):
    """The result of `pullback.<op>`, and the gradient of each input that has one."""
    result = getattr(pullback, op)(*inputs, **attributes)
    backward = getattr(pullback, op + "_grad")
    if op in ("tril", "triu"):
        gradients = backward(grad, **attributes)
    elif op in ("expand", "expand_as"):
        gradients = backward(inputs[0], grad)
    elif op == "swiglu" and len(inputs) == 1:
        gradients = backward(inputs[0], None, grad)[0]
    elif op == "nearest":
        result, indices = result
        gradients = backward(*inputs, indices, grad, attributes.get("p", 2.0))
    else:
        gradients = backward(*inputs, grad, **attributes)
    return result, list(gradients) if isinstance(gradients, tuple) else [gradients]


def outputs_of(call, inputs, grad):
    result, gradients = differentiate(call.op, inputs, call.attributes, grad)
    return [result, *gradients]


def assert_same_bits(actual, expected):
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_bits(*pair)
        return
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


def signature(function):
    """Its name and parameters, without the annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return function.__name__ + str(inspect.Signature(bare))
