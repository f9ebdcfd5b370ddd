"""Runs a kernel on each device's shards, where XLA would otherwise gather whole arrays."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax import Array
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding

from pullback._autodiff.op import Flags, Labels, Op, input_shapes, shape_of
from pullback._autodiff.sharding import shardable
from pullback.jax import _ffi

Plan: TypeAlias = dict[int | None, tuple[str, ...]]  # The mesh axes on each label.


def _plan(mesh: Any, arrays: Sequence[Any], labels: Sequence[Labels]) -> Plan:
    """Each mesh axis stays on the first axis that has it and may be sharded."""
    plan: Plan = {}
    for array, of_array in zip(arrays, labels, strict=True):
        spec = getattr(array.sharding, "spec", ())
        for label, entry, extent in zip(of_array, spec, array.shape, strict=False):
            axes = (entry,) if isinstance(entry, str) else entry or ()
            is_free = label not in plan and set(axes).isdisjoint(itertools.chain(*plan.values()))
            divides = extent % math.prod(mesh.shape[axis] for axis in axes) == 0
            if axes and label is not None and is_free and divides:
                plan[label] = tuple(axes)
    return plan


def _spec(plan: Plan, labels: Labels) -> Any:
    return jax.P(*map(plan.get, labels))


def _forward_labels(op: Op, x: Array, y: Array | None) -> tuple[list[Labels], list[Labels]]:
    shapes = shape_of(x), shape_of(y)
    of_x, of_y, of_result = shardable(op, *shapes, op.result_shape(*shapes))
    return [of_x] if y is None else [of_x, of_y], [of_result] * op.output_count


def on_explicit_shards(function: Callable[..., Any], op: Op, x: Array, y: Array | None) -> Any:
    """For shardings that are part of the inputs' types. shard_map then derives the backward's."""
    inputs = [x] if y is None else [x, y]
    types = [jax.typeof(value) for value in inputs]
    mesh = next((t.sharding.mesh for t in types if t.sharding.mesh.explicit_axes), None)
    if mesh is None:
        return function(x, y)
    of_inputs, of_outputs = _forward_labels(op, x, y)
    plan = _plan(mesh, types, of_inputs)
    specs = tuple(_spec(plan, labels) for labels in of_inputs)
    return jax.shard_map(
        lambda x, y=None: function(x, y),
        mesh=mesh,
        in_specs=specs,
        out_specs=tuple(_spec(plan, labels) for labels in of_outputs),
        # The default is every axis but those that a vmap has taken.
        axis_names=set(mesh.explicit_axes if mesh.auto_axes or mesh.manual_axes else ()),
    )(*jax.reshard(tuple(inputs), tuple(NamedSharding(mesh, spec) for spec in specs)))


def _rule(of_inputs: Sequence[Labels], of_outputs: Sequence[Labels]) -> str:
    """In Shardy's notation, where an axis that shares no name with another stays unsharded."""
    unshared = (f"u{number}" for number in itertools.count())

    def side(arrays: Sequence[Labels]) -> str:
        names = ([next(unshared) if i is None else f"a{i}" for i in labels] for labels in arrays)
        return ", ".join(map(" ".join, names))

    return f"{side(of_inputs)} -> {side(of_outputs)}"


def _partitioned(
    kernel: Callable[..., Any],
    values: Sequence[Any],
    of_inputs: Sequence[Labels],
    of_outputs: Sequence[Labels],
) -> Any:
    """For shardings that the compiler chooses. The labels are of the arrays that are not None."""

    def partition(mesh: Any, inputs: Any, outputs: Any) -> Any:
        plan = _plan(mesh, jax.tree.leaves((outputs, inputs)), [*of_outputs, *of_inputs])

        def on_shard(*shards: Any) -> Any:
            parts, structure = jax.tree.flatten(kernel(*shards))
            summed = [
                jax.lax.psum(part, tuple(a for i in plan if i not in labels for a in plan[i]))
                for part, labels in zip(parts, of_outputs, strict=True)
            ]
            return structure.unflatten(summed)

        def shardings(arrays: Any, labels: Sequence[Labels]) -> Any:
            leaves = [NamedSharding(mesh, _spec(plan, of_array)) for of_array in labels]
            return jax.tree.structure(arrays).unflatten(leaves)

        return mesh, on_shard, shardings(outputs, of_outputs), shardings(inputs, of_inputs)

    call = custom_partitioning(lambda *arrays: kernel(*arrays))
    call.def_partition(partition, sharding_rule=_rule(of_inputs, of_outputs))
    return call(*values)


def forward(op: Op, x: Array, y: Array | None) -> Any:
    return _partitioned(lambda *a: _ffi.forward(op, *a), (x, y), *_forward_labels(op, x, y))


def backward(op: Op, needs: Flags, *values: Any) -> Any:
    x, y, _, grad = values
    x_shape, y_shape = input_shapes(op, x, y, grad)
    of_x, of_y, of_result = shardable(op, x_shape, y_shape, grad.shape)
    of_values = zip(values, (of_x, of_y, of_result, of_result), strict=True)
    return _partitioned(
        lambda *arrays: _ffi.backward(op, needs, *arrays),
        values,
        [labels for value, labels in of_values if value is not None],
        list(itertools.compress((of_x, of_y), needs)),
    )
