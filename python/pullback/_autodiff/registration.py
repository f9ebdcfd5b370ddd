"""Wires an op's class to its two schemas, by the names of their inputs and outputs."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar, dataclass_transform

from pullback import _core
from pullback._autodiff.op import OPS, Op

Kind = TypeVar("Kind", bound=type[Op])


@dataclass_transform()
def differentiable(name: str) -> Callable[[Kind], Kind]:
    """Ties a class to the schemas of `name` and `<name>_grad`, and gives it to the frameworks."""

    def register(kind: Kind) -> Kind:
        dataclasses.dataclass(unsafe_hash=True)(kind)
        kind.name = name
        kind.kernel, kind.grad_kernel = _core.kernel(name), _core.kernel(f"{name}_grad")
        _read_forward_schema(kind, kind.kernel)
        _read_backward_schema(kind, kind.grad_kernel)
        OPS[name] = kind
        return kind

    return register


def _read_forward_schema(kind: type[Op], kernel: _core.Kernel) -> None:
    kind.inputs = {name: role for name, role in kernel.inputs.items() if role != "shape"}
    kind.optional_inputs = kernel.optional_inputs
    kind.outputs, kind.public_outputs, kind.requests = kernel.outputs, len(kernel.outputs), {}
    if kind.statistics is not None:
        kind.outputs |= {kind.statistics: kind.grad_kernel.inputs[kind.statistics]}
        kind.requests = {f"save_{kind.statistics}": True}
    kind.takes_only_floats = kernel.takes_only_floats
    kind.field_types = {
        field.name: kernel.attributes.get(field.name, "flag" if field.type is bool else "dims")
        for field in dataclasses.fields(kind)
    }


def _read_backward_schema(kind: type[Op], kernel: _core.Kernel) -> None:
    inputs, kept = list(kind.inputs), list(kind.outputs)[-1]
    leading = [f"d{name}" for i, name in enumerate(inputs) if not (kind.adds_residual and i == 1)]
    if list(kernel.outputs) != leading[: len(kernel.outputs)]:
        raise TypeError(f"{kind.name}_grad: the outputs must be the first of {leading}")
    kind.kernel_gradients = tuple(inputs.index(name[1:]) for name in kernel.outputs)

    grads = ["grad", *(f"grad_{name}" for name in list(kind.outputs)[1:])]
    grads = [name for name in grads if name in kernel.inputs]
    if not kernel.optional_inputs.issuperset(grads[1:]):
        raise TypeError(f"{kind.name}_grad: {grads[1:]} must be optional")
    kind.differentiable_outputs = len(grads)

    saved = [kept, *inputs[1:], ""] if kind.adds_residual else [*inputs, kept]
    kind._reads = [kernel.inputs.get(name, "shape") != "shape" for name in saved[:-1]]
    kind._keeps_output = saved[-1] in kernel.inputs
    names = [*saved, *grads]
    kind.grad_places = [names.index(name) if name in names else -1 for name in kernel.inputs]
