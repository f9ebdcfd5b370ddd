"""The class that tells all three frameworks about one differentiable op."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

from pullback import _core
from pullback._autodiff.attributes import frozen
from pullback._autodiff.framework import Framework
from pullback._autodiff.shapes import (
    Subscripts,
    extents_by_label,
    is_one,
    padded,
    rank_of,
    shapes_of,
)
from pullback._types import Array, Arrays, Extents, Flags, Varies

OPS: dict[str, type["Op"]] = {}


@dataclasses.dataclass(unsafe_hash=True)
class Op:
    """An op with its attributes, which are its fields. The defaults suit an elementwise op.

    What a backward has to work from is called `saved`: each input, or None where it is absent or
    not read, and then `kept`, which is the last output or None. For an input that is not read and
    may be broadcast, declare the field `<input>_summed: tuple[int, ...] = ()`.

    It is never changed. Every call builds one, and `frozen` would make that twice as slow.
    """

    broadcasts: ClassVar[bool] = True
    takes_complex: ClassVar[bool] = False  # In its composed form.
    wide_result: ClassVar[bool] = False  # Its `dtype` can ask for float32, which the backward uses.
    mixes_dtypes: ClassVar[bool] = (
        False  # Of its first two inputs, one may be 16-bit beside float32.
    )
    # The last inputs, which count the real rows of the first ones. The backward does not take them.
    lengths: ClassVar[tuple[str, ...]] = ()
    # (xp, matrix) -> the framework's own op of this kind, to learn what autocast makes of it.
    counterpart: ClassVar[Any] = None
    # An optional last output that only the backward uses. The flag `save_<name>` asks for it.
    statistics: ClassVar[str | None] = None
    # The first two inputs count only by their sum, the last output. It is saved as the first.
    adds_residual: ClassVar[bool] = False
    # (self, inputs, needs) -> whether `grad_kernel` alone gives these gradients. None if always.
    kernel_suffices: ClassVar[Any] = None

    # `differentiable` reads these from the schemas.
    name: ClassVar[str]
    kernel: ClassVar[_core.Kernel]
    grad_kernel: ClassVar[_core.Kernel]
    inputs: ClassVar[dict[str, str]]  # Each one's role.
    optional_inputs: ClassVar[set[str]]
    outputs: ClassVar[dict[str, str]]
    public_outputs: ClassVar[int]  # All but the statistics.
    requests: ClassVar[dict[str, bool]]
    field_types: ClassVar[dict[str, str]]
    takes_only_floats: ClassVar[bool]
    kernel_gradients: ClassVar[tuple[int, ...]]  # The inputs that `grad_kernel` differentiates.
    differentiable_outputs: ClassVar[int]  # They come first.
    grad_places: ClassVar[list[int]]  # Of its inputs, among the saved values and the grads, or -1.
    _reads: ClassVar[Flags]
    _keeps_output: ClassVar[bool]

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        """The public outputs in array operations, from wide inputs. It need not be canonical."""
        raise NotImplementedError

    def recomposed(self, fw: Framework, inputs: Arrays, kept: Array) -> Arrays:
        """`composed`, from what the backward has. An input that it does not read is zeros."""
        return self.composed(fw, *inputs)

    def stays_wide(self) -> bool:
        """Whether its caller wants the results in the wide type."""
        return False

    def reads(self) -> Flags:
        """Whether the backward needs the values of each input."""
        return self._reads

    def keeps_output(self) -> bool:
        """Whether the backward takes the last output."""
        return self._keeps_output

    def canonical(self, shapes: Sequence[Extents]) -> tuple["Op", Sequence[Extents]]:
        """The same op for inputs that are padded with 1s to full rank, and their shapes then.

        The methods below need that form. It holds no extent of an input, so it suits a shard too.
        """
        labels = self.subscripts(rank_of(shapes)).inputs
        shapes = list(map(padded, shapes, map(len, labels)))
        extents = extents_by_label(labels, shapes)
        summed = {
            f"{name}_summed": tuple(
                [i for i, n in enumerate(shape) if is_one(n) and not is_one(extents[of_input[i]])]
            )
            for name, of_input, shape in zip(self.inputs, labels, shapes, strict=True)
            if f"{name}_summed" in self.field_types
        }
        return dataclasses.replace(self, **summed) if summed else self, shapes

    def subscripts(self, rank: int) -> Subscripts:
        """For inputs of this rank."""
        axes = tuple(range(rank))
        return Subscripts([axes] * len(self.inputs), [axes] * len(self.outputs))

    def forward_subscripts(self, shapes: Sequence[Extents]) -> Subscripts:
        """To shard a forward by. It may need more whole axes than its derivatives do."""
        return self.subscripts(rank_of(shapes))

    def matched_labels(self, rank: int) -> Sequence[Hashable]:
        """Those on which the inputs must be equal, and do not broadcast."""
        return () if self.broadcasts else self.subscripts(rank).inputs[0]

    def output_extents(self, extents: dict[Hashable, Any]) -> dict[Hashable, Any]:
        """Those that are not an input's, given the inputs' by label."""
        return {}

    def summed_axes(self, name: str) -> Sequence[int]:
        """For an input that is not read: the axes that its gradient is summed over."""
        return getattr(self, f"{name}_summed", ())

    def couples_rows(self) -> bool:
        """Whether it reduces every leading axis, so that shards and examples need `decomposed`."""
        return False

    def out_of_range(self, fw: Framework, inputs: Arrays) -> dict[int, Array]:
        """For each input of integers that the CPU's kernel checks, where it would refuse them."""
        return {}

    def can_batch(self, is_mapped: Flags) -> bool:
        """Whether the kernel can take examples that differ in these inputs, or their gradients."""
        return True

    def mapped_inputs(self, is_mapped: Flags) -> Sequence[bool | None]:
        """Those that then need the whole of the new axis. None for one that takes no such axis."""
        return is_mapped if self.broadcasts else [True] * len(is_mapped)

    def batched(self, is_mapped: Flags) -> Self:
        """The op with one more leading axis, whose extent is 1 in an input that is not mapped."""
        summed = {
            f"{name}_summed": (() if mapped else (0,))
            + tuple(i + 1 for i in self.summed_axes(name))
            for name, mapped in zip(self.inputs, is_mapped, strict=True)
            if f"{name}_summed" in self.field_types
        }
        return dataclasses.replace(self, **summed)

    def decomposed(self, fw: Framework, *inputs: Any) -> Arrays:
        """For an op that cannot always be batched: simpler calls of kernels, and array operations.

        Here and in `decomposed_backward`, the caller rounds the results.
        """
        raise NotImplementedError

    def decomposed_backward(
        self, fw: Framework, saved: Arrays, grads: Arrays, needs: Flags
    ) -> Arrays:
        """`fw.backward` in the same way."""
        raise NotImplementedError

    def gradients(self, fw: Framework, saved: Arrays, grads: Arrays, needs: Flags) -> Arrays:
        """The first backward of a canonical op, with any gradient that the kernel does not give.

        An output that was not used has the grad None. The caller rounds a gradient that is wide.
        """
        return fw.backward(self, saved, grads, needs)

    def is_linear(self, varies: Varies) -> bool:
        """Whether it is linear in these inputs together. The others are held, or None if absent."""
        return False

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        """The derivative of each differentiable output along the inputs' directions.

        Here and in `hvp`, the op is canonical, the arrays are wide, and a direction may be None.
        """
        raise NotImplementedError

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        """The Hessian-vector product: each gradient's derivative along the inputs' directions.

        Each has the shape of its input, or is None for zeros.
        """
        raise NotImplementedError

    # The rest is the same for every op.

    @classmethod
    def of(cls, fw: Framework, attributes: dict[str, Any]) -> "Op":
        """From what a caller gave, by name."""
        types = cls.field_types
        return cls(**{key: frozen(fw, types[key].rstrip("?"), v) for key, v in attributes.items()})

    def field_values(self) -> list[Any]:
        return [getattr(self, name) for name in self.field_types]

    def output_shapes(self, shapes: Sequence[Extents]) -> list[Extents]:
        subscripts = self.subscripts(rank_of(shapes))
        extents = extents_by_label(subscripts.inputs, shapes)
        extents.update(self.output_extents(extents))
        return [tuple([extents[label] for label in labels]) for labels in subscripts.outputs]

    def backward_subscripts(self, saved: Arrays, grads: Arrays) -> Subscripts:
        """From the saved values and the outputs' gradients to the inputs' gradients."""
        rank = next((v.ndim for v in saved[:-1] if v is not None), grads[0].ndim)
        inputs, outputs, unsharded = self.subscripts(rank)
        return Subscripts([*inputs, outputs[-1], *outputs[: len(grads)]], inputs, unsharded)

    def input_shapes(self, saved: Arrays, grads: Arrays) -> list[Extents]:
        """Also of those that were not saved."""
        subscripts = self.backward_subscripts(saved, grads)
        shapes = shapes_of([*saved, *grads])
        extents = extents_by_label(subscripts.inputs, shapes)
        for i, (name, is_read) in enumerate(zip(self.inputs, self.reads(), strict=True)):
            if not is_read:
                labels, summed = subscripts.outputs[i], self.summed_axes(name)
                shapes[i] = tuple(1 if j in summed else extents[a] for j, a in enumerate(labels))
        return shapes[: len(self.inputs)]

    def saved(self, inputs: Arrays, outputs: Arrays, varies: Flags) -> list[Array]:
        """For derivatives with respect to these inputs."""
        saved = [v if is_read else None for v, is_read in zip(inputs, self.reads(), strict=True)]
        if self.adds_residual:
            saved[0] = outputs[-1]
        saved.append(outputs[-1] if self.keeps_output() else None)
        return saved

    def split(self, values: Arrays) -> tuple[Arrays, Arrays]:
        """Into the saved values and what follows them."""
        return values[: len(self.inputs) + 1], values[len(self.inputs) + 1 :]

    def forward_attributes(self, is_16_bit: bool) -> dict[str, Any]:
        """What `kernel` takes."""
        if is_16_bit and (self.wide_result or self.stays_wide()):
            return vars(self) | {"dtype": "float32"}
        return vars(self) | self.requests if self.requests else vars(self)

    def grad_inputs(
        self, saved: Arrays, grads: Arrays, shapes: dict[int, Extents]
    ) -> tuple[Any, ...]:
        """What `grad_kernel` takes. An input's shape stands in for it if it was not saved."""
        values = [*saved, *grads, None]
        for i in shapes:
            if values[i] is None:
                values[i] = shapes[i]
        return tuple([values[place] for place in self.grad_places])

    def run_backward(
        self, saved: Arrays, grads: Arrays, needs: Flags, out: Arrays | None = None
    ) -> Arrays:
        """The kernel's gradient of each input, or None."""
        inputs = self.grad_inputs(saved, grads, dict(enumerate(self.input_shapes(saved, grads))))
        wanted, out = self.by_kernel_output(needs), out and self.by_kernel_output(out)
        return self.by_input(self.grad_kernel.run(inputs, vars(self), wanted, out))

    def unsaved_weights(self, needs: Flags) -> list[int]:
        """Of these inputs. The kernel cannot know their dtype, so it must be given their `out`."""
        entries = enumerate(zip(self.inputs.values(), self._reads, needs, strict=True))
        return [i for i, entry in entries if entry == ("wide or same", False, True)]

    def by_kernel_output(self, of_inputs: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([of_inputs[i] for i in self.kernel_gradients])

    def by_input(self, gradients: Arrays) -> Arrays:
        found = dict(zip(self.kernel_gradients, gradients, strict=True))
        return [found.get(i) for i in range(len(self.inputs))]


class LinearOp(Op):
    """An op that is linear in its one input, and so is its own tangent."""

    def is_linear(self, varies: Varies) -> bool:
        return True

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        return fw.forward(self, *directions)

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        return (None,)
