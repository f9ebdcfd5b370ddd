"""The one primitive. Its parameter is a `Call`, which has the rules that depend on its kind."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import jax
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pullback._autodiff.derivatives import Type
from pullback._autodiff.op import Op
from pullback._autodiff.shapes import Subscripts
from pullback._types import Arrays
from pullback.jax import _ffi
from pullback.jax._framework import JaxArrays
from pullback.jax._sharding import Layout, Types, varying_alike

_PLATFORMS = ("cpu", "cuda", "rocm")

Batch: TypeAlias = tuple[Op, Arrays] | None


@dataclass(frozen=True)
class Call:
    """A canonical op and the types of its results. Any operand or result may be None."""

    op: Op
    types: tuple[Type | None, ...]

    def subscripts(self, operands: Arrays) -> Subscripts:
        raise NotImplementedError

    def kernel(self, operands: Arrays) -> _ffi.Kernel | None:
        return None

    def formula(self, operands: Arrays, types: Types) -> Arrays:
        """The same results from JAX's ops, for wherever no kernel runs."""
        raise NotImplementedError

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        raise NotImplementedError

    def transpose(self, operands: Arrays, cotangents: Arrays) -> Arrays:
        raise NotImplementedError

    def batched(self, size: int, operands: Arrays, axes: Sequence[int | None]) -> Batch:
        raise NotImplementedError

    def decomposed(self, operands: Arrays, types: Types) -> Arrays:
        """For JAX to map, where the call cannot be batched."""
        raise NotImplementedError

    def layout(self, operands: Arrays) -> Layout:
        return Layout(self.subscripts(operands), operands, self.types)

    def __call__(self, *operands: Any) -> Arrays:
        arrays: Arrays = operands
        if any(not jax.typeof(array).sharding.mesh.empty for array in _packed(operands)):
            arrays = varying_alike(self.layout(operands).resharded(operands))
        present = tuple(array is not None for array in arrays)
        results = _primitive.bind(*_packed(arrays), call=self, present=present)
        return _spread(results, self.types)

    def without_reals(self) -> tuple[Self, dict[str, float]]:
        """With one value for every real attribute, none of which decides a shape."""
        reals = {name: v for name, v in vars(self.op).items() if isinstance(v, float)}
        return replace(self, op=replace(self.op, **dict.fromkeys(reals, 1.0))), reals


def _packed(values: Sequence[Any]) -> list[Any]:
    return [value for value in values if value is not None]


def _spread(values: Sequence[Any], present: Sequence[Any]) -> list[Any]:
    rest = iter(values)
    return [next(rest) if is_present else None for is_present in present]


def broadcasting(function: Callable[..., Any]) -> Callable[..., Any]:
    """The formulas broadcast across ranks, whatever the user allows in code of their own."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with jax.numpy_rank_promotion("allow"):
            return function(*args, **kwargs)

    return wrapped


@broadcasting
def _by_formula(call: Call, operands: Arrays) -> Arrays:
    return call.layout(operands).on_explicit_shards(call.formula, operands)


def _by_kernel(
    call: Call, operands: Arrays, reals: Sequence[str] = (), values: Any = None
) -> Arrays:
    """The `values` of the attributes `reals` go along as one more operand."""
    inputs, outputs, unsharded = call.subscripts(operands)
    subscripts = Subscripts([*inputs, ("reals",)], outputs, [*unsharded, "reals"])

    def run(shards: Arrays, types: Types) -> Arrays:
        kernel: Any = call.kernel(shards[:-1])
        return _ffi.call(kernel, types, (reals, shards[-1]))

    def partitioned(shards: Arrays, types: Types) -> Arrays:
        return Layout(subscripts, shards, types).on_auto_shards(run, shards)

    arrays = varying_alike([*operands, values])
    layout = Layout(subscripts, arrays, call.types)
    # Inside shard_map, custom_partitioning needs the devices, which only `set_mesh` gives it.
    lacks_devices = layout.mesh.explicit_axes and jax.sharding.get_abstract_mesh().empty
    return layout.on_explicit_shards(run if lacks_devices else partitioned, arrays)


def _refused_by_every_shard(call: Call, operands: Arrays) -> Arrays:
    """If only one device failed, the others would wait for it in their next collective."""
    shared = list(operands)
    for i, is_bad in call.op.out_of_range(JaxArrays(), operands).items():
        least = jax.numpy.iinfo(operands[i].dtype).min
        found = jax.numpy.stack([is_bad.any(), operands[i].max(where=is_bad, initial=least)])
        if axes := tuple(jax.typeof(found).manual_axis_type.varying):
            found = jax.lax.pmax(found, axes)
        shared[i] = jax.numpy.where(found[0] > 0, found[1], operands[i])
    return _by_kernel(call, shared)


def _lower(
    ctx: Any, *values: Any, call: Call, present: Sequence[bool], platform: str | None = None
) -> Any:
    # JAX exports no custom call that it does not know, and whoever loads one may lack pullback.
    is_exported = ctx.module_context.lowering_parameters.for_export
    runs_kernel = platform and not is_exported and call.kernel(_spread(ctx.avals_in, present))
    way: Callable[[Call, Arrays], Arrays] = _by_kernel if runs_kernel else _by_formula
    if runs_kernel and platform == "cpu" and len(jax.devices("cpu")) > 1:
        way = _refused_by_every_shard
    return mlir.lower_fun(lambda *arrays: _packed(way(call, _spread(arrays, present))))(
        ctx, *values
    )


@functools.lru_cache(256)  # Each program takes over a megabyte, and JAX alone would keep thousands.
def _compiled(way: Callable[..., Arrays], call: Call, *reals: Any) -> Any:
    return jax.jit(lambda operands, *values: _packed(way(call, operands, *reals, *values)))


def _runs_on_cpu(arrays: Arrays) -> bool:
    """Arrays that are committed to no device go to the default one."""
    places = [device for array in arrays if array.committed for device in array.devices()]
    place = places[0] if places else jax.config.jax_default_device or jax.default_backend()
    return str(getattr(place, "platform", place)) == "cpu"


def _run(*arrays: Any, call: Call, present: Sequence[bool]) -> Any:
    """Outside jit."""
    operands = _spread(
        [a if isinstance(a, jax.Array) else jax.numpy.asarray(a) for a in arrays], present
    )
    platforms = {device.platform for array in _packed(operands) for device in array.devices()}
    if call.kernel(operands) is None or not platforms <= {"cpu", "gpu"}:
        return _packed(_by_formula(call, operands))
    with jax.disable_jit(False):
        generic, reals = call.without_reals()
        if not reals or not _runs_on_cpu(_packed(operands)):
            return _compiled(_by_kernel, call)(operands)
        # A new p or scale then needs no new program.
        values = _ffi.as_operand(list(reals.values()))
        with jax.transfer_guard_host_to_device("allow"):  # They are our own, and on the CPU.
            return _compiled(_by_kernel, generic, tuple(reals))(operands, values)


def _or_none(tangents: Sequence[Any]) -> list[Any]:
    return [None if isinstance(tangent, ad.Zero) else tangent for tangent in tangents]


@broadcasting
def _jvp(arrays: Arrays, tangents: Arrays, *, call: Call, present: Sequence[bool]) -> Any:
    results, found = call.jvp(_spread(arrays, present), _spread(_or_none(tangents), present))
    return _packed(results), [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if tangent is None else tangent
        for result, tangent in zip(results, found, strict=True)
        if result is not None
    ]


@broadcasting
def _transpose(cotangents: Arrays, *arrays: Any, call: Call, present: Sequence[bool]) -> Any:
    given = _spread(_or_none(cotangents), call.types)
    if all(cotangent is None for cotangent in given):
        return [None] * len(arrays)
    found = call.transpose(_spread(arrays, present), given)
    return [term for term, is_present in zip(found, present, strict=True) if is_present]


@broadcasting
def _vmap(arrays: Arrays, axes: Sequence[Any], *, call: Call, present: Sequence[bool]) -> Any:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)

    def decomposed(*example: Any) -> Arrays:
        operands = _spread(example, present)
        return _packed(call.layout(operands).on_explicit_shards(call.decomposed, operands))

    batch = call.batched(size, _spread(arrays, present), _spread(axes, present))
    if batch is None:
        results = jax.vmap(decomposed, tuple(axes))(*arrays)
    else:
        types = tuple(kind and ((size, *kind[0]), kind[1]) for kind in call.types)
        results = _packed(replace(call, op=batch[0], types=types)(*batch[1]))
    return results, [0] * len(results)


_primitive = Primitive("pullback")
_primitive.multiple_results = True
_primitive.def_impl(_run)
_primitive.def_abstract_eval(
    lambda *avals, call, present: call.layout(_spread(avals, present)).result_avals()
)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _vmap
mlir.register_lowering(_primitive, _lower)
for _platform in _PLATFORMS:
    mlir.register_lowering(_primitive, functools.partial(_lower, platform=_platform), _platform)
# custom_partitioning needs the devices, and JAX cannot see it inside a lowering rule.
prim_requires_devices_during_lowering.add(_primitive)
