"""Registers `torch.ops.pullback.<op>` and `<op>_grad`, with a rule for each part of the dispatcher.

A forward takes any attributes and shapes that the public function does, once promoted. A backward
takes a canonical op. The dispatcher leaves out the last arguments if they have their defaults.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pullback._autodiff import batching, composed, dtypes
from pullback._autodiff.op import OPS, Op
from pullback._autodiff.shapes import with_unit_axes
from pullback._torch_private import allowing_single_level, below_autograd, mapped_again
from pullback._types import Arrays, Flags
from pullback.torch import _shapes
from pullback.torch._autograd import attach_backward, attach_forward
from pullback.torch._framework import FEWEST_OPERANDS, TORCH, operands, without_lengths

LIBRARY = torch.library.Library("pullback", "DEF")

_TYPES = {
    "flag": "bool",
    "integer": "SymInt",
    "real": "float",
    "dims": "SymInt[]",
    "functors": "str",
    "text": "str",
}


def _returned(outputs: Arrays) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


class _Rules:
    """Each rule takes the custom op's arguments."""

    custom_op: Any

    def __init__(self, kind: type[Op]) -> None:
        self.kind = kind
        self.operands = ["x", "y", *without_lengths(kind, list(kind.inputs))[FEWEST_OPERANDS:]]
        self.attributes = [
            f"{_TYPES[declared.rstrip('?')]}{'?' * declared.endswith('?')} {field}"
            + ("=False" if getattr(kind, field, None) is False else "")
            for field, declared in kind.field_types.items()
        ]

    def define(self, name: str, arguments: Sequence[str], outputs: int) -> None:
        returns = ", ".join(["Tensor"] * outputs)
        LIBRARY.define(
            f"{name}({', '.join(arguments)}) -> ({returns})", tags=torch.Tag.pt2_compliant_tag
        )

    def for_inputs(self, of_operands: Sequence[Any], of_lengths: Sequence[Any] = ()) -> list[Any]:
        absent = [None] * (len(self.kind.lengths) - len(of_lengths))
        return [*without_lengths(self.kind, of_operands), *of_lengths, *absent]

    def op_of(self, attributes: Sequence[Any]) -> Op:
        return self.kind(*(tuple(v) if isinstance(v, list) else v for v in attributes))


def implement(name: str, key: str, rule: Callable[..., Any]) -> None:
    # After a graph break, Dynamo would compile the rule's own frames.
    LIBRARY.impl(name, torch.compiler.disable(rule), key, with_keyset=key == "Autograd")


def register_rules(name: str, rules: Any) -> None:
    rules.custom_op = getattr(torch.ops.pullback, name).default
    implement(name, "CompositeExplicitAutograd", rules.kernel)
    implement(name, "Autograd", rules.autograd)
    torch.library.register_fake(f"pullback::{name}", rules.fake, lib=LIBRARY)
    torch.library.register_vmap(f"pullback::{name}", rules.vmap, lib=LIBRARY)


class _ForwardRules(_Rules):
    def register(self) -> None:
        name = self.kind.name
        arguments = ["Tensor x", *(f"Tensor? {operand}" for operand in self.operands[1:])]
        arguments += [*self.attributes, *(f"Tensor? {each}=None" for each in self.kind.lengths)]
        self.define(name, arguments, len(self.kind.outputs))
        register_rules(name, self)
        # An op of its own, so that Dynamo records one call and the tracers behind it see each step.
        self.define(f"{name}_on_shards", arguments, len(self.kind.outputs))
        implement(f"{name}_on_shards", "CompositeImplicitAutograd", self.on_shards)

    def split(self, arguments: Sequence[Any]) -> tuple[tuple[Any, ...], Sequence[Any]]:
        """Into the inputs and the attributes."""
        first, end = len(self.operands), len(self.operands) + len(self.attributes)
        return tuple(self.for_inputs(arguments, arguments[end:])), arguments[first:end]

    def read(self, arguments: Sequence[Any]) -> tuple[Op, tuple[Any, ...]]:
        inputs, attributes = self.split(arguments)
        return self.op_of(attributes), inputs

    def kernel(self, *arguments: Any) -> Any:
        op, inputs = self.read(arguments)
        is_row_major = all(x is None or x.is_contiguous() for x in inputs)
        out = None if is_row_major else _shapes.empty_outputs(op, inputs)
        attributes = op.forward_attributes(inputs[0].itemsize == 2)
        return _returned(op.kernel.run(inputs, attributes, None, out))

    def fake(self, *arguments: Any) -> Any:
        return _returned(_shapes.empty_outputs(*self.read(arguments)))

    def autograd(self, keys: Any, *arguments: Any) -> Any:
        op, inputs = self.read(arguments)
        if torch.onnx.is_in_onnx_export():  # Of a program that was exported before.
            outputs = composed.forward(TORCH, op, inputs)
            if not op.wide_result:
                outputs = composed.rounded(TORCH, op, outputs, dtypes.of_call(TORCH, op, inputs))
            statistics = _shapes.empty_outputs(op, inputs)[-1:] if op.statistics else []
            return _returned([*outputs, *statistics])
        outputs = below_autograd(self.custom_op, keys, arguments)
        outputs = outputs if len(op.outputs) > 1 else (outputs,)
        count = op.public_outputs
        with allowing_single_level():
            attached = attach_forward[op.name]((op, outputs[:count], outputs[-1]), *inputs)
        return _returned([*(attached if count > 1 else [attached]), *outputs[count:]])

    def vmap(self, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
        op, inputs = self.read(arguments)
        axes, _ = self.split(axes)
        inputs = tuple(
            x if i is None else x.movedim(i, 0) for x, i in zip(inputs, axes, strict=True)
        )
        pairs = zip(_shapes.shapes_of(inputs), axes, strict=True)
        op, shapes = _shapes.canonical(op, [s if i is None else s[1:] for s, i in pairs], inputs)
        padded = [
            with_unit_axes(x, shape if i is None else (x.shape[0], *shape))
            for x, shape, i in zip(inputs, shapes, axes, strict=True)
        ]
        axes = [None if i is None else 0 for i in axes]
        batch = batching.batch(TORCH, op, info.batch_size, padded, axes, [False] * len(inputs))
        if batch is None:
            found = mapped_again(lambda each: batching.decomposed(TORCH, op, each), padded, axes)
            return tuple(map(_returned, found))
        outputs = TORCH.forward(batch[0], *batch[1])
        return _returned(outputs), _returned([0] * len(outputs))

    def on_shards(self, *arguments: Any) -> Any:
        from pullback.torch._dtensor import on_shards  # torch.distributed is slow to import.

        return _returned(on_shards(*self.read(arguments)))


class _BackwardRules(_Rules):
    """A custom op cannot return None, so a gradient that is not needed is empty."""

    def register(self) -> None:
        name = f"{self.kind.name}_grad"
        self.grads = ["grad", *(f"grad_{output}" for output in list(self.kind.outputs)[1:])]
        del self.grads[self.kind.differentiable_outputs :]
        arguments = [f"Tensor? {saved}" for saved in (*self.operands, "kept")]
        arguments += [
            "Tensor grad",
            *(f"Tensor? {grad}" for grad in self.grads[1:]),
            "bool[] needs",
            *self.attributes,
        ]
        self.define(name, arguments, len(self.operands))
        register_rules(name, self)

    def split(self, arguments: Sequence[Any]) -> tuple[list[Any], Sequence[Any], Sequence[Any]]:
        """Into the saved values, the grads and the rest."""
        kept = len(self.operands)
        rest = kept + 1 + len(self.grads)
        saved = [*self.for_inputs(arguments), arguments[kept]]
        return saved, arguments[kept + 1 : rest], arguments[rest:]

    def read(self, arguments: Sequence[Any]) -> tuple[Op, Arrays, Arrays, Flags]:
        saved, grads, (needs, *attributes) = self.split(arguments)
        return self.op_of(attributes), saved, grads, list(map(bool, self.for_inputs(needs)))

    def returned(self, gradients: Arrays, grad: Tensor) -> Arrays:
        gradients = operands(without_lengths(self.kind, gradients))
        return tuple(grad.new_empty(0) if gradient is None else gradient for gradient in gradients)

    def kernel(self, *arguments: Any) -> Any:
        op, saved, grads, needs = self.read(arguments)
        is_row_major = all(x is None or x.is_contiguous() for x in (*saved, *grads))
        is_own = is_row_major and not op.unsaved_weights(needs)
        out = None if is_own else _shapes.empty_gradients(op, saved, grads, needs)
        return self.returned(op.run_backward(saved, grads, needs, out), grads[0])

    def fake(self, *arguments: Any) -> Any:
        op, saved, grads, needs = self.read(arguments)
        return self.returned(_shapes.empty_gradients(op, saved, grads, needs), grads[0])

    def autograd(self, keys: Any, *arguments: Any) -> Any:
        op, saved, grads, needs = self.read(arguments)
        gradients = below_autograd(self.custom_op, keys, arguments)
        every = *gradients, *(grads[0].new_empty(0) for _ in op.lengths)
        with allowing_single_level():
            return attach_backward[op.name]((op, every, needs), *saved, *grads)[: len(gradients)]

    def vmap(self, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
        op, saved, grads, needs = self.read(arguments)
        of_saved, of_grads, _ = self.split(axes)
        values, axes = [*saved, *grads], [*of_saved, *of_grads]
        batch = batching.batch(TORCH, op, info.batch_size, values, axes, needs)
        if batch is None:
            gradients, mapped = mapped_again(
                lambda each: batching.decomposed_backward(TORCH, op, each, needs), values, axes
            )
        else:
            gradients = TORCH.backward(batch[0], *op.split(batch[1]), needs)
            mapped = tuple(0 if needed else None for needed in needs)
        return self.returned(gradients, grads[0]), tuple(operands(without_lengths(op, mapped)))


for _kind in OPS.values():
    if "shape" not in _kind.kernel.inputs.values():  # Such an op has become another by now.
        _ForwardRules(_kind).register()
        _BackwardRules(_kind).register()
