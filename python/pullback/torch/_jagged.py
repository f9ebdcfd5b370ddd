"""Runs a kernel on a jagged tensor's values, since PyTorch has few backwards for the tensor."""

from collections.abc import Callable

import torch

from pullback._autodiff.op import Op
from pullback._autodiff.shapes import extents_by_label, is_one, shapes_of, with_unit_axes
from pullback._torch_private import jagged_axis
from pullback._types import Arrays


def on_values(op: Op, inputs: Arrays, run: Callable[[Op, Arrays], Arrays]) -> Arrays | None:
    """Takes the batch axis as 1, and the jagged one as all rows. None if the op would notice."""
    is_nested = [x is not None and x.is_nested for x in inputs]
    first = is_nested.index(True)
    model = inputs[first]
    axis = jagged_axis(model)
    for x, nested in zip(inputs, is_nested, strict=True):
        if nested and not (
            x.lengths() is None  # Otherwise its values have gaps.
            and jagged_axis(x) == axis
            and x.shape[axis] == model.shape[axis]
        ):
            return None

    flat = [x.values()[None] if nested else x for x, nested in zip(inputs, is_nested, strict=True)]
    op, shapes = op.canonical(shapes_of(flat))
    of_inputs, of_outputs, unsharded = op.forward_subscripts(shapes)
    places = slice(0, axis + 1, axis)
    rows = of_inputs[first][places]
    for x, nested, shape, labels in zip(inputs, is_nested, shapes, of_inputs, strict=True):
        if nested and (x.ndim != len(shape) or labels[places] != rows):
            return None
        extents = zip(labels, shape or (), strict=False)
        if not nested and any(label in rows and not is_one(n) for label, n in extents):
            return None

    changed = op.output_extents(extents_by_label(of_inputs, shapes))
    are_reduced = op.couples_rows() or all(is_one(changed.get(label)) for label in rows)
    are_kept = of_outputs[0][places] == rows and not any(label in unsharded for label in rows)
    if not (are_reduced or are_kept):
        return None
    outputs = run(op, list(map(with_unit_axes, flat, shapes)))[: op.public_outputs]
    if are_reduced:
        return outputs
    nest = torch.nested.nested_tensor_from_jagged
    return [nest(x[0], model.offsets(), jagged_dim=axis) for x in outputs]
