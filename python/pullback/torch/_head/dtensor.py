"""Runs the head on each rank's own rows of DTensors. The classes and the width are gathered."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from pullback._autodiff import head
from pullback._autodiff.head import NAME, Operands, Options
from pullback.torch._dtensor import from_shard
from pullback.torch._framework import TORCH
from pullback.torch._head import custom_ops


def on_shards(operands: Operands, dtype: torch.dtype, options: Options) -> Any:
    mesh = next(x for x in operands if isinstance(x, DTensor)).device_mesh
    for name, x in operands._asdict().items():
        if x is not None and not isinstance(x, DTensor):
            raise TypeError(f"{NAME}: {name} must be a DTensor beside one, got a plain tensor")
        if x is not None and x.device_mesh != mesh:
            raise ValueError(f"{NAME}: {name} must be on the mesh {mesh}, got {x.device_mesh}")

    def of_rows(*candidates: Any) -> Any:
        sharded = (p for p in candidates if type(p) is Shard and p.dim < operands.labels.ndim)
        return next(sharded, Replicate())

    rows = list(map(of_rows, operands.hidden.placements, operands.labels.placements))
    summed = [Partial() if placement.is_shard() else placement for placement in rows]
    whole = [Replicate()] * mesh.ndim

    def local(name: str, x: Any) -> Any:
        if name in ("hidden", "labels"):
            return x.redistribute(mesh, rows).to_local()
        return x if x is None else x.redistribute(mesh, whole).to_local(grad_placements=summed)

    shards = Operands(*map(local, Operands._fields, operands))
    loss = custom_ops.undivided_loss(shards, dtype, options)
    if options["reduction"] == "none":
        return from_shard(loss, mesh, rows, operands.labels.shape)
    parts = torch.stack([loss, *head.totals(TORCH, shards, options, loss.dtype)])
    loss, *totals = DTensor.from_local(parts, mesh, summed).full_tensor().unbind()
    loss = head.mean(TORCH, loss, *totals) if options["reduction"] == "mean" else loss.clone()
    return DTensor.from_local(loss, mesh, whole)
