"""Runs an op on each rank's shards of DTensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from pullback._autodiff.op import Labels, Op, shape_of
from pullback._autodiff.sharding import shardable


def on_shards(op: Op, x: Any, y: Any, run: Callable[[Any, Any], Any]) -> Any:
    """Each mesh axis stays on the first input axis that may be sharded. The rest is gathered."""
    mesh = next(value for value in (x, y) if isinstance(value, DTensor)).device_mesh
    shape = op.result_shape(shape_of(x), shape_of(y))
    *of_inputs, of_result = shardable(op, shape_of(x), shape_of(y), shape)
    inputs = [_distributed(op, value, mesh) for value in (x, y)]

    def label_on(mesh_axis: int) -> int | None:
        for value, labels in zip(inputs, of_inputs, strict=True):
            placement: Any = None if value is None else value.placements[mesh_axis]
            if type(placement) is Shard and (label := labels[placement.dim]) is not None:
                return int(label)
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

    def whole(output: Any) -> Any:
        strides = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(
            output.contiguous(),
            mesh,
            placements(of_result, None),
            shape=torch.Size(shape),
            stride=strides,
        )

    outputs = run(*map(local, inputs, of_inputs))
    return whole(outputs) if op.output_count == 1 else tuple(map(whole, outputs))


def _distributed(op: Op, value: Any, mesh: Any) -> Any:
    if value is None or (isinstance(value, DTensor) and value.device_mesh == mesh):
        return value
    if isinstance(value, DTensor):
        raise ValueError(
            f"{op.name}: the operands must be on one mesh, got {mesh} and {value.device_mesh}"
        )
    if value.numel() != 1:
        raise TypeError(
            f"{op.name}: an operand beside a DTensor must be one or a scalar, got a plain tensor"
        )
    return DTensor.from_local(value, mesh)
