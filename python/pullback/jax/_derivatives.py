"""The rules for vmap and for derivatives of any order, each of which serves every op.

custom_vjp would rule out forward mode. So an op's tangent is a primitive of its own: evaluated, it
is a formula in JAX's ops, and transposed, it is the backward kernel.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pullback._autodiff import terms
from pullback._autodiff.batching import batch, leading
from pullback._autodiff.op import Extents, Flags, Framework, Op, saved_values
from pullback.jax import _ffi, _sharding


def _mappable(kernel: Callable[..., Any], op: Op, needs: Flags) -> Callable[..., Any]:
    function = custom_vmap(lambda *values: kernel(op, *values))

    @function.def_vmap
    def _(size: int, is_mapped: Sequence[bool | None], *values: Any) -> Any:
        axes = [0 if mapped else None for mapped in is_mapped]
        batched_op, arrays = batch(jnp, op, size, values, axes, needs)
        outputs = _mappable(kernel, batched_op, needs)(*arrays)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return function  # type: ignore[no-any-return]


def _or_none(tangents: Sequence[Any]) -> list[Any]:
    return [None if isinstance(t, SymbolicZero) else t for t in tangents]


def _take_rows(array: Array, rows: Array) -> Array:
    return jnp.take_along_axis(array, rows, axis=-2)


def _add_rows(term: Array, rows: Array, shape: Extents) -> Array:
    zeros = jnp.zeros_like(term, shape=shape)
    return jax.linear_transpose(lambda array: _take_rows(array, rows), zeros)(term)[0]


def _differentiable(kernels: Any) -> Framework:
    @partial(jax.custom_jvp, nondiff_argnums=(0,))
    def forward(op: Op, x: Array, y: Any) -> Any:
        return _mappable(kernels.forward, op, (False, False))(x, y)

    def forward_jvp(op: Op, inputs: Any, tangents: Any) -> Any:
        result, *indices = outputs = forward(op, *inputs)
        saved = saved_values(op, inputs[0], inputs[1], jax.lax.stop_gradient(outputs))
        tangent = _tangent(op, result.shape, result.dtype, *saved, *_or_none(tangents))
        return outputs, (tangent, *(zero_from_primal(i, symbolic_zeros=True) for i in indices))

    @partial(jax.custom_jvp, nondiff_argnums=(0, 5))
    def backward(op: Op, x: Any, y: Any, kept: Any, grad: Array, needs: Flags) -> Any:
        def kernel(op: Op, *values: Any) -> Any:
            return kernels.backward(op, needs, *values)

        return _mappable(kernel, op, needs)(x, y, kept, grad)

    def backward_jvp(op: Op, needs: Flags, values: Any, tangents: Any) -> Any:
        *saved, grad = values
        u, v, _, dgrad = _or_none(tangents)
        gradients = backward(op, *values, needs)
        bent = terms.curvature(framework, op, saved, grad, (u, v), needs)
        moved = None, None
        if dgrad is not None:  # Unlike the kernel, the transposed formula can be transposed again.
            formula = partial(
                terms.tangent, framework, op, saved, shape=grad.shape, dtype=grad.dtype
            )
            (moved,) = jax.linear_transpose(formula, gradients)(dgrad)
        return gradients, tuple(
            jnp.zeros_like(like) if term is None and like is not None else term
            for term, like in zip(map(terms.total, bent, moved), gradients, strict=True)
        )

    forward.defjvp(forward_jvp, symbolic_zeros=True)
    backward.defjvp(backward_jvp, symbolic_zeros=True)
    framework = Framework(
        jnp, forward, backward, jnp.astype, jnp.broadcast_to, jnp.concatenate, _take_rows, _add_rows
    )
    return framework


PARTITIONED = _differentiable(_sharding)

# custom_partitioning must be visible in the jaxpr, which the inside of a lowering rule is not.
_UNPARTITIONED = _differentiable(_ffi)

_tangent_p = Primitive("pullback_tangent")


def _tangent(op: Op, shape: Extents, dtype: Any, *operands: Any) -> Array:
    """The operands are x, y and kept as they were saved, and then the tangents u and v."""
    arrays, structure = jax.tree.flatten(operands)
    return _tangent_p.bind(*arrays, op=op, shape=shape, dtype=dtype, structure=structure)


def _evaluate(fw: Framework, *arrays: Array, op: Op, structure: Any, **result: Any) -> Array:
    *saved, u, v = structure.unflatten(arrays)
    return terms.tangent(fw, op, saved, (u, v), **result)


def _tangent_jvp(arrays: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
    return jax.jvp(partial(_evaluate, PARTITIONED, **params), list(arrays), tangents)


def _tangent_transpose(grad: Any, *arrays: Any, op: Op, structure: Any, **_: Any) -> Any:
    if isinstance(grad, ad.Zero):
        return [None] * len(arrays)
    x, y, kept, u, v = structure.unflatten(arrays)
    needs = ad.is_undefined_primal(u), ad.is_undefined_primal(v)
    gradients = PARTITIONED.backward(op, x, y, kept, grad, needs)
    operands = zip((x, y, kept, u, v), (None, None, None, *gradients), strict=True)
    return [gradient for operand, gradient in operands if operand is not None]


def _tangent_vmap(
    arrays: Sequence[Array], axes: Any, *, op: Op, shape: Extents, dtype: Any, structure: Any
) -> tuple[Array, int]:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    operands, axes = structure.unflatten(arrays), structure.unflatten(axes)

    # An input and its tangent keep one shape, which the transpose gives to the gradient.
    x_whole, y_whole = (
        not op.broadcasts
        or operands[i] is operands[i + 3] is None
        or {axes[i], axes[i + 3]} != {None}
        for i in (0, 1)
    )
    entries = zip(operands, axes, (x_whole, y_whole, True, x_whole, y_whole), strict=True)
    moved = [leading(jnp, array, axis, size, whole) for array, axis, whole in entries]
    return _tangent(op.batched((x_whole, y_whole)), (size, *shape), dtype, *moved), 0


_tangent_p.def_impl(partial(_evaluate, PARTITIONED))
_tangent_p.def_abstract_eval(
    lambda *types, shape, dtype, **_: _ffi.typed_like(types[-1], shape, dtype)
)
mlir.register_lowering(
    _tangent_p, mlir.lower_fun(partial(_evaluate, _UNPARTITIONED), multiple_results=False)
)
ad.primitive_jvps[_tangent_p] = _tangent_jvp
ad.primitive_transposes[_tangent_p] = _tangent_transpose
batching.primitive_batchers[_tangent_p] = _tangent_vmap
