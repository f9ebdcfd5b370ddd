"""Runs an op on each rank's shards of DTensors."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from pullback._autodiff.op import Op
from pullback._autodiff.shapes import Labels, shardable, with_unit_axes
from pullback._types import Arrays, Extents
from pullback.torch import _shapes
from pullback.torch._framework import TORCH, Torch


class _OnShards(Torch):
    """For an op that is decomposed."""

    def forward(self, op: Op, *inputs: Any) -> Arrays:
        return on_shards(op, inputs)

    def sum(self, array: Any, axes: Sequence[int], keepdim: bool) -> Any:
        return _replicated(super().sum(array, axes, keepdim))

    def take(self, table: Any, indices: Any) -> Any:
        mesh, placements = indices.device_mesh, indices.placements
        partial = [Partial() if each.is_shard() else each for each in placements]
        picked = super().take(
            _replicated(table).to_local(grad_placements=partial), indices.to_local()
        )
        return from_shard(picked, mesh, placements, indices.shape)


def _replicated(value: Any) -> Any:
    return value.redistribute(placements=[Replicate()] * value.device_mesh.ndim)


def from_shard(shard: Any, mesh: Any, placements: Sequence[Any], shape: Extents) -> Any:
    strides = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(
        shard.contiguous(), mesh, placements, shape=torch.Size(shape), stride=strides
    )


def on_shards(op: Op, inputs: Arrays) -> Arrays:
    """Each mesh axis stays on the first input axis that may be sharded. The rest is gathered."""
    mesh = next(value for value in inputs if isinstance(value, DTensor)).device_mesh
    op, shapes = _shapes.canonical(op, _shapes.shapes_of(inputs), inputs)
    named = zip(op.inputs, map(with_unit_axes, inputs, shapes), strict=True)
    inputs = [_distributed(op, name, value, mesh) for name, value in named]
    if op.couples_rows():
        return op.decomposed(_OnShards(), *inputs)
    output_shapes = op.output_shapes(shapes)
    of_inputs, of_outputs, unsharded = op.forward_subscripts(shapes)
    labels = shardable([*of_inputs, *of_outputs], [*shapes, *output_shapes], unsharded)
    of_inputs, of_outputs = labels[: len(inputs)], labels[len(inputs) :]

    def label_on(mesh_axis: int) -> Hashable:
        for value, labels in zip(inputs, of_inputs, strict=True):
            placement: Any = None if value is None else value.placements[mesh_axis]
            if type(placement) is Shard and (label := labels[int(placement.dim)]) is not None:
                return label
        return None

    chosen = [label_on(mesh_axis) for mesh_axis in range(mesh.ndim)]

    def placements(labels: Labels, if_lacking: Any) -> list[Any]:
        return [
            Replicate() if i is None else Shard(labels.index(i)) if i in labels else if_lacking
            for i in chosen
        ]

    def local(value: Any, labels: Labels) -> Any:
        if value is None:
            return None
        value = value.redistribute(mesh, placements(labels, Replicate()))
        return value.to_local(grad_placements=placements(labels, Partial()))

    def assembled(output: Any, labels: Labels, shape: Extents) -> Any:
        return from_shard(output, mesh, placements(labels, None), shape)

    outputs = TORCH.forward(op, *map(local, inputs, of_inputs))
    return list(map(assembled, outputs, of_outputs, output_shapes))


def _distributed(op: Op, name: str, value: Any, mesh: Any) -> Any:
    if value is None or (isinstance(value, DTensor) and value.device_mesh == mesh):
        return value
    if isinstance(value, DTensor):
        raise ValueError(
            f"{op.name}: the operands must be on one mesh, got {mesh} and {value.device_mesh}"
        )
    if value.numel() != 1 and name not in op.lengths:
        raise TypeError(
            f"{op.name}: an operand beside a DTensor must be one or a scalar, got a plain tensor"
        )
    return DTensor.from_local(value, mesh)
