"""The three kinds of call, which are closed under differentiation and transposition.

An op's tangent is a call of its own: evaluated, it is a formula, and transposed, it is the backward
kernel. So forward mode works, and reverse mode still runs the kernel.
"""

from collections.abc import Sequence

import jax
import numpy as np
from jax.interpreters import ad

from pullback._autodiff import batching, composed, derivatives, dtypes
from pullback._autodiff.batching import batch
from pullback._autodiff.derivatives import types_of
from pullback._autodiff.op import Op
from pullback._autodiff.shapes import Subscripts, rank_of, shapes_of
from pullback._autodiff.terms import only, total
from pullback._types import Array, Arrays, Flags
from pullback.jax._ffi import Kernel
from pullback.jax._framework import JaxArrays
from pullback.jax._primitive import Batch, Call
from pullback.jax._sharding import Layout, Types


class Jax(JaxArrays):
    def forward(self, op: Op, *inputs: Array) -> Arrays:
        if op.couples_rows():  # Until it is compiled, nobody knows whether the rows are sharded.
            return op.decomposed(self, *inputs)
        of_outputs = map(np.dtype, dtypes.of_outputs(self, op, inputs))
        types = tuple(zip(op.output_shapes(shapes_of(inputs)), of_outputs, strict=True))
        return Forward(op, types)(*inputs)

    def backward(self, op: Op, saved: Arrays, grads: Arrays, needs: Flags) -> Arrays:
        shapes, of_inputs = (
            op.input_shapes(saved, grads),
            dtypes.of_gradients(self, op, saved, grads),
        )
        types = only(needs, list(zip(shapes, map(np.dtype, of_inputs), strict=True)))
        return Backward(op, tuple(types))(*saved, *grads)


JAX = Jax()


def _cast(arrays: Arrays, types: Types) -> Arrays:
    return [kind and JAX.cast(array, kind[1]) for array, kind in zip(arrays, types, strict=True)]


def _or_zeros(arrays: Arrays, types: Types) -> Arrays:
    like = next(array for array in arrays if array is not None)
    return [
        JAX.cast(JAX.zeros(like, kind[0]), kind[1]) if array is None and kind else array
        for array, kind in zip(arrays, types, strict=False)
    ]


def _varying(operands: Arrays) -> list[bool]:
    return [ad.is_undefined_primal(operand) for operand in operands]


def _gradients(op: Op, saved: Arrays, grads: Arrays, operands: Arrays) -> Arrays:
    """Of those operands that are being transposed."""
    found = op.gradients(JAX, saved, grads, _varying(operands))
    pairs = zip(found, operands, strict=True)
    return [None if term is None else JAX.cast(term, x.aval.dtype) for term, x in pairs]


def _refuse_transpose(op: Op) -> None:
    raise TypeError(f"{op.name}: cannot be transposed, since it is not linear in these operands")


class Forward(Call):
    """Its operands are the inputs."""

    def subscripts(self, operands: Arrays) -> Subscripts:
        return self.op.forward_subscripts(shapes_of(operands))

    def kernel(self, operands: Arrays) -> Kernel:
        attributes = self.op.forward_attributes(JAX.is_16_bit(operands[0]))
        return Kernel(self.op.name, operands, attributes, range(len(self.types)))

    def formula(self, operands: Arrays, types: Types) -> Arrays:
        outputs = composed.forward(JAX, self.op, operands)
        statistics = [None] * (len(types) - len(outputs))  # The backward's formula needs none.
        return _cast(_or_zeros([*outputs, *statistics], types), types)

    def decomposed(self, operands: Arrays, types: Types) -> Arrays:
        return batching.decomposed(JAX, self.op, operands)

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        op, outputs = self.op, self(*operands)
        count = op.differentiable_outputs
        varies = [tangent is not None for tangent in tangents]
        if not any(varies):
            return outputs, [None] * len(outputs)
        found = Tangent(op, self.types[:count])(*op.saved(operands, outputs, varies), *tangents)
        return outputs, [*found, *[None] * (len(outputs) - count)]

    def transpose(self, operands: Arrays, cotangents: Arrays) -> Arrays:
        """A linear function has the same backward at every point, and so at 0."""
        op, varies = self.op, _varying(operands)
        if not op.is_linear(only([x is not None for x in operands], varies)):
            _refuse_transpose(op)
        pairs = zip(operands, varies, strict=True)
        inputs = [ad.zeros_like_aval(x.aval) if is_linear else x for x, is_linear in pairs]
        grads = cotangents[: op.differentiable_outputs]
        return _gradients(op, op.saved(inputs, [None], varies), grads, operands)

    def batched(self, size: int, operands: Arrays, axes: Sequence[int | None]) -> Batch:
        return batch(JAX, self.op, size, operands, axes, [False] * len(operands))


class Backward(Call):
    """Its operands are the saved values, then the outputs' gradients."""

    @property
    def needs(self) -> Flags:
        return [kind is not None for kind in self.types]

    def subscripts(self, operands: Arrays) -> Subscripts:
        return self.op.backward_subscripts(*self.op.split(operands))

    def kernel(self, operands: Arrays) -> Kernel:
        op, values = self.op, self.op.split(operands)
        shapes = dict(enumerate(op.input_shapes(*values)))
        inputs = op.grad_inputs(*values, shapes)
        return Kernel(f"{op.name}_grad", inputs, vars(op), op.kernel_gradients)

    def formula(self, operands: Arrays, types: Types) -> Arrays:
        op = self.op
        saved, grads = op.split(composed.widened(JAX, operands))
        inputs = list(saved[:-1])
        for i, (is_read, kind) in enumerate(zip(op.reads(), types, strict=True)):
            if not is_read:  # No gradient depends on it.
                inputs[i] = JAX.zeros(grads[0], kind[0] if kind else (1,) * grads[0].ndim)

        def function(varied: dict[int, Array]) -> list[Array]:
            values = [varied.get(i, value) for i, value in enumerate(inputs)]
            pairs = zip(op.recomposed(JAX, values, saved[-1]), grads, strict=False)
            return [None if g is None else JAX.broadcast_to(y, g.shape) for y, g in pairs]

        needed = {i: inputs[i] for i, kind in enumerate(types) if kind}
        (found,) = jax.vjp(function, needed)[1](list(grads))
        return _cast([found.get(i) for i in range(len(types))], types)

    def decomposed(self, operands: Arrays, types: Types) -> Arrays:
        return batching.decomposed_backward(JAX, self.op, operands, self.needs)

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        op = self.op
        (saved, grads), ((*directions, _), of_grads) = op.split(operands), op.split(tangents)
        terms: Arrays = [None] * len(directions)
        if any(direction is not None for direction in directions):
            terms = self._hvp(operands, directions)
        if any(tangent is not None for tangent in of_grads):
            first, *later = of_grads
            along = [JAX.xp.zeros_like(grads[0]) if first is None else first, *later]
            terms = list(map(total, terms, self(*saved, *along)))
        return self(*operands), terms

    def _hvp(self, operands: Arrays, directions: Arrays) -> Arrays:
        def hvp(shards: Arrays, types: Types) -> Arrays:
            saved, grads = self.op.split(shards[: len(operands)])
            terms = derivatives.hvp(JAX, self.op, saved, grads, shards[len(operands) :], self.needs)
            return _or_zeros([*terms, grads[0]], types)

        of_operands, of_inputs, unsharded = self.subscripts(operands)
        subscripts = Subscripts([*of_operands, *of_inputs], of_inputs, unsharded)
        arrays = [*operands, *directions]
        return Layout(subscripts, arrays, self.types).on_explicit_shards(hvp, arrays)

    def transpose(self, operands: Arrays, cotangents: Arrays) -> Arrays:
        saved, grads = self.op.split(operands)
        if any(_varying(saved)):
            _refuse_transpose(self.op)
        types = tuple(types_of([getattr(grad, "aval", grad) for grad in grads]))
        found = Tangent(self.op, types)(*saved, *cotangents)
        pairs = zip(found, _varying(grads), strict=True)
        return [*[None] * len(saved), *(term if varies else None for term, varies in pairs)]

    def batched(self, size: int, operands: Arrays, axes: Sequence[int | None]) -> Batch:
        return batch(JAX, self.op, size, operands, axes, self.needs)


class Tangent(Call):
    """Its operands are the saved values, then a direction for each input."""

    def subscripts(self, operands: Arrays) -> Subscripts:
        saved, directions = self.op.split(operands)
        rank = rank_of(shapes_of([*saved[:-1], *directions]))
        inputs, outputs, unsharded = self.op.subscripts(rank)
        return Subscripts([*inputs, outputs[-1], *inputs], outputs[: len(self.types)], unsharded)

    def formula(self, operands: Arrays, types: Types) -> Arrays:
        return derivatives.tangents(JAX, self.op, *self.op.split(operands), types)

    decomposed = formula

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        kept = len(self.op.inputs)  # It is only a shortcut: the inputs account for its change.
        moving = {
            i: tangent for i, tangent in enumerate(tangents) if tangent is not None and i != kept
        }

        def formula(values: dict[int, Array]) -> Arrays:
            arrays = [values.get(i, operand) for i, operand in enumerate(operands)]
            return self.layout(arrays).on_explicit_shards(self.formula, arrays)

        return jax.jvp(formula, [{i: operands[i] for i in moving}], [moving])  # type: ignore[no-any-return]

    def transpose(self, operands: Arrays, cotangents: Arrays) -> Arrays:
        saved, directions = self.op.split(operands)
        return [*[None] * len(saved), *_gradients(self.op, saved, cotangents, directions)]

    def batched(self, size: int, operands: Arrays, axes: Sequence[int | None]) -> Batch:
        """An input and its direction keep one shape, which the transpose gives to the gradient."""
        op = self.op
        (saved, directions), (of_saved, of_directions) = op.split(operands), op.split(axes)
        is_mapped = [pair != (None, None) for pair in zip(of_saved, of_directions, strict=False)]
        if not op.can_batch(is_mapped):
            return None
        # An input that is neither saved nor moving has no shape to keep.
        is_absent = [x is None and u is None for x, u in zip(saved, directions, strict=False)]
        is_mapped = [any(pair) for pair in zip(is_mapped, is_absent, strict=True)]
        mapped_op, saved = batching.with_axis(JAX, op, size, saved, of_saved, is_mapped)
        _, directions = batching.with_axis(JAX, op, size, directions, of_directions, is_mapped)
        return mapped_op, [*saved, *directions]
