"""An op's composed form, which shares no code with the kernels or the frameworks' rules."""

import inspect

import pullback
from pullback._autodiff import composed
from pullback._autodiff.op import OPS


def op_of(fw, call, inputs):
    """The op, and its inputs with None for an absent one."""
    kind = OPS[call.op]
    defaults = inspect.signature(getattr(pullback, call.op)).parameters
    attributes = {key: v.default for key, v in defaults.items() if key in kind.field_types}
    inputs, given = call.arguments(inputs)
    attributes |= given
    if "class_weight" in attributes:
        inputs = *inputs, attributes.pop("class_weight")
    if "packed" in kind.field_types:
        attributes["packed"] = len(inputs) == 1
    if call.op == "expand_as":
        attributes["shape"] = call.shapes[1]
    return kind.of(fw, attributes), [*inputs, None, None][: len(kind.inputs)]


def composed_form(fw, call):
    """Gives the differentiable result."""

    def function(*inputs):
        outputs = composed.forward(fw, *op_of(fw, call, inputs))
        return fw.cast(call.one_result(outputs) if outputs[1:] else outputs[0], inputs[0].dtype)

    return function
