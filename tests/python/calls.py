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

    def arguments(self, inputs):
        """A cross-entropy's inputs are logits, any class weights, and floats that pick labels."""
        if self.op != "cross_entropy":
            return inputs, self.attributes
        weight = {"class_weight": inputs[1]} if len(inputs) == 3 else {}
        return (inputs[0], labels_from(inputs[-1])), self.attributes | weight

    def one_result(self, outputs):
        if self.op == "add_rms_norm":
            return outputs[0] - outputs[1]
        return outputs[0] if self.op == "nearest" else outputs

    def apply(self, module, *inputs):
        """The differentiable result, from `pullback` or one of its framework modules."""
        inputs, attributes = self.arguments(inputs)
        return self.one_result(getattr(module, self.op)(*inputs, **attributes))

    def grad(self, dtype="float32"):
        result = self.apply(pullback, *self.inputs(dtype))
        return random(result.shape, result.dtype, seed=9)

    @property
    def differentiable(self):
        """How many of the inputs have a gradient. They come first."""
        return len(self.shapes) - (self.op in ("expand_as", "cross_entropy"))

    @property
    def kernel_gradients(self):
        """How many of them get it from the backward kernel."""
        return 1 if self.op in ("rope", "cross_entropy") else self.differentiable


def labels_from(array):
    """Integers from 0 to 4, in any library."""

    def passes(threshold):
        flags = array > threshold
        return flags.int() if hasattr(flags, "is_meta") else flags.astype("int32")

    return passes(-1.5) + passes(-0.5) + passes(0.5) + passes(1.5)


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

EVERY_OPTION = {"label_smoothing": 0.2, "z_loss": 0.1, "scale": 0.7, "softcap": 3.0}
GPT_OSS = {"interleaved": True, "limit": 2.5, "alpha": 1.702, "offset": 1.0}
TRAINING_CALLS = [
    Call("rms_norm", [(4, 6), (6,)], {"eps": 0.25, "offset": 1.0}),
    Call("add_rms_norm", [(2, 4, 3), (2, 4, 3), (3,)]),
    Call("layer_norm", [(4, 6), (6,), (6,)]),
    Call("gated", [(4, 6), (4, 6)], {"activation": "gelu_tanh"}),
    Call("gated", [(4, 12)], GPT_OSS),
    Call("rope", [(2, 4, 6), (4, 2), (4, 2)]),
    Call("rope", [(4, 6), (3,), (3,)], {"interleaved": True}),
    Call("cross_entropy", [(4, 6), (4,)], {"reduction": "none", "ignore_index": 2}),
    Call("cross_entropy", [(2, 4, 6), (6,), (2, 4)], {"ignore_index": 1, **EVERY_OPTION}),
]
EVERY_CALL = [*CALLS, *TRAINING_CALLS]


def differentiate(op, inputs, attributes, grad):
    """The result of `pullback.<op>`, and the gradient of each input that has one."""
    result = getattr(pullback, op)(*inputs, **attributes)
    backward = getattr(pullback, op + "_grad")
    if op in ("tril", "triu"):
        gradients = backward(grad, **attributes)
    elif op in ("expand", "expand_as"):
        gradients = backward(inputs[0], grad)
    elif op in ("swiglu", "gated") and len(inputs) == 1:
        gradients = backward(inputs[0], None, grad, **attributes)[0]
    elif op == "rope":
        gradients = backward(grad, *inputs[1:], **attributes)
    elif op == "layer_norm":
        gradients = backward(*inputs[:2], grad, **attributes)
    elif op == "add_rms_norm":
        result, total = result
        dx, dweight = backward(total, inputs[2], grad, -grad, **attributes)
        result, gradients = np.asarray(result - total), (dx, dx, dweight)
    elif op == "nearest":
        result, indices = result
        gradients = backward(*inputs, indices, grad, attributes.get("p", 2.0))
    else:
        gradients = backward(*inputs, grad, **attributes)
    return result, list(gradients) if isinstance(gradients, tuple) else [gradients]


def outputs_of(call, inputs, grad):
    result, gradients = differentiate(call.op, *call.arguments(inputs), grad)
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
