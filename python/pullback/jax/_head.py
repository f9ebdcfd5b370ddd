"""`linear_cross_entropy`, as a scan over chunks of rows."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from pullback._autodiff import head
from pullback._autodiff.head import NAME, Operands, Options
from pullback._autodiff.shapes import Subscripts
from pullback._types import Arrays
from pullback.jax._calls import JAX
from pullback.jax._functions import cross_entropy
from pullback.jax._sharding import Layout, Types, varying_alike


def linear_cross_entropy(
    hidden: ArrayLike,
    weight: ArrayLike,
    labels: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    class_weight: ArrayLike | None = None,
) -> Array:
    """`cross_entropy` of `hidden @ weight.T + bias`, without ever holding all the logits."""
    given = hidden, weight, bias, class_weight, labels
    operands = head.operands_of(JAX, *map(_operand, Operands._fields, given))
    options = head.options_of(
        JAX,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        scale=scale,
        softcap=softcap,
    )
    wide = np.dtype(JAX.wide_type(operands.hidden.dtype))
    head.check(operands, options, wide, lambda v: None if isinstance(v, JAX.symbols) else v)
    _check_known_labels(operands, options["ignore_index"])
    return _loss(operands, wide, tuple(options.items()))


def _operand(name: str, value: Any) -> Array | None:
    if isinstance(value, Array) or (value is None and name in head.OPTIONAL):
        return value
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{NAME}: {name} must be an array ({error})") from None


def _check_known_labels(operands: Operands, ignore_index: int) -> None:
    """The kernel checks the others when it runs."""
    labels, classes = operands.labels, operands.weight.shape[0]
    is_known = JAX.is_constant(labels) and labels.is_fully_addressable and isinstance(classes, int)
    if is_known and all(device.platform == "cpu" for device in labels.devices()):
        values = np.asarray(labels)
        head.check_labels(values[values != ignore_index], classes, ignore_index)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _loss(operands: Operands, wide: Any, items: tuple[tuple[str, Any], ...]) -> Array:
    """On explicit mesh axes, each device takes its own rows and the whole head."""
    options = dict(items)
    operands = head.with_wide_class_weight(JAX, operands, wide)
    reduction, shape = options["reduction"], operands.labels.shape

    def on_shard(shards: Arrays, types: Types) -> Arrays:
        local = Operands(*varying_alike(shards))
        chunks, prepared = _Chunks.of(local, wide, options)
        if reduction == "none":
            return [chunks.losses(prepared).reshape(local.labels.shape)]
        return [_summed(chunks, prepared), *head.totals(JAX, local, options, wide)]

    rows = tuple(range(len(shape)))
    of_operands = [(*rows, "width"), ("class", "width"), ("class",), ("class",), rows]
    types = [(shape, wide)] if reduction == "none" else [((), wide)] * 3
    subscripts = Subscripts(of_operands, [rows[: len(s)] for s, _ in types], ("class", "width"))
    results = Layout(subscripts, operands, types).on_explicit_shards(on_shard, operands)
    return head.mean(JAX, *results) if reduction == "mean" else results[0]


@dataclass(frozen=True, eq=False)
class _Chunks:
    """Its methods take a head of the wide type, and rows as (parts, rows of a part).

    A chunk takes rows from every part. So where the compiler shards the rows, all devices work.
    """

    options: Options
    rows: Any  # Of a part, in a chunk.
    precision: Any
    skips_ignored: bool

    @staticmethod
    def of(operands: Operands, wide: Any, options: Options) -> tuple["_Chunks", Operands]:
        hidden, weight, bias, class_weight, labels = operands
        mesh, is_cpu = jax.typeof(hidden).sharding.mesh, jax.default_backend() == "cpu"
        parts, classes = 1, weight.shape[0]
        rows = head.chunk_rows(
            classes * wide.itemsize if isinstance(classes, int) else 2**30, is_cpu
        )
        if isinstance(labels.size, int) and labels.size:
            parts = math.gcd(labels.size, math.prod(mesh.shape[axis] for axis in mesh.auto_axes))
            length = labels.size // parts
            rows = math.ceil(length / math.ceil(length / rows))  # The least padding.

        multiplies_narrow = hidden.dtype == jnp.bfloat16 and wide == jnp.float32 and not is_cpu
        precision = jax.lax.DotAlgorithmPreset.BF16_BF16_F32 if multiplies_narrow else None
        weight, bias = (x if x is None else x.astype(wide) for x in (weight, bias))
        labels = labels.reshape(parts, labels.size // parts)
        hidden = hidden.reshape(*labels.shape, hidden.shape[-1])
        chunks = _Chunks(options | {"reduction": "none"}, rows, precision, skips_ignored=is_cpu)
        return chunks, Operands(hidden, weight, bias, class_weight, labels)

    def losses(self, operands: Operands) -> Array:
        """Its backward computes each chunk's logits again."""
        recomputed = functools.partial(jax.checkpoint, prevent_cse=False)

        @recomputed
        def of_chunk(places: Array) -> Array:
            chunk, is_row = self._gather(operands, places)
            zeros = jnp.zeros_like(is_row, operands.weight.dtype)
            # Here too, or the logits would be copied out of the branch.
            return self._if_any(is_row, recomputed(lambda _: self._losses(chunk, is_row)), zeros)

        losses = jnp.zeros_like(operands.labels, operands.weight.dtype)
        if operands.labels.size == 0:
            return losses
        places = self._places(operands.labels)
        found = jax.lax.map(of_chunk, places)
        return _put(losses, places.swapaxes(0, 1), found.swapaxes(0, 1))

    def sum_and_gradients(self, operands: Operands, names: list[str]) -> tuple[Array, Any]:
        """The gradients are of the operands with these names, and have the wide type."""

        def step(sums: dict[str, Array], places: Array) -> Any:
            chunk, is_row = self._gather(operands, places)

            def loss_of(varied: dict[str, Array]) -> Array:
                return self._losses(chunk._replace(**varied), is_row).sum()

            def add_chunk(state: Any) -> Any:
                loss, terms = jax.value_and_grad(loss_of)({n: getattr(chunk, n) for n in names})
                return {
                    name: _put(total, places, terms[name])
                    if name == "hidden"
                    else total + terms[name]
                    for name, total in state[0].items()
                }, loss

            return self._if_any(is_row, add_chunk, (sums, zero))

        zero = JAX.zeros(operands.weight, ())
        sums = {name: jnp.zeros_like(getattr(operands, name), zero.dtype) for name in names}
        if operands.labels.size == 0:
            return zero, sums
        sums, losses = jax.lax.scan(step, sums, self._places(operands.labels))
        return losses.sum(), sums

    def counted(self, labels: Array) -> Array:
        return head.counted_rows(JAX, labels, self.options)

    def _places(self, labels: Array) -> Array:
        """(chunks, parts, rows): the counted rows first, then a place that is out of range."""
        parts, length = labels.shape
        count = (length + self.rows - 1) // self.rows
        places = jnp.where(self.counted(labels), jnp.arange(length), length).sort()
        padding = (0, 0), (0, count * self.rows - length)
        places = jnp.pad(places, padding, constant_values=length)
        return places.reshape(parts, count, self.rows).swapaxes(0, 1)

    def _gather(self, operands: Operands, places: Array) -> tuple[Operands, Array]:
        """A chunk, and which of its rows are real. The others hold zeros and any row's label."""
        hidden = jnp.take_along_axis(operands.hidden, places[..., None], 1, "fill", 0)
        labels = jnp.take_along_axis(operands.labels, places, 1, "clip")
        chunk = operands._replace(hidden=hidden.astype(operands.weight.dtype), labels=labels)
        return chunk, places < operands.labels.shape[1]

    def _losses(self, chunk: Operands, is_row: Array) -> Array:
        logits = jnp.einsum("prh,vh->prv", chunk.hidden, chunk.weight, precision=self.precision)
        logits = logits if chunk.bias is None else logits + chunk.bias[None, None]
        losses = cross_entropy(
            logits, chunk.labels, class_weight=chunk.class_weight, **self.options
        )
        return jnp.where(is_row, losses, 0)

    def _if_any(self, is_row: Array, work: Callable[[Any], Any], otherwise: Any) -> Any:
        if not self.skips_ignored:  # On a GPU, a branch needs a wait.
            return work(otherwise)
        return jax.lax.cond(is_row.any(), work, lambda same: same, otherwise)


@jax.vmap
def _put(part: Array, places: Array, values: Array) -> Array:
    return part.at[places].add(values, mode="drop")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _summed(chunks: _Chunks, operands: Operands) -> Array:
    return chunks.losses(operands).sum()


def _summed_jvp(chunks: _Chunks, primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    """The tangent is a dot product with the gradients, so its transpose only scales them."""
    (operands,), (directions,) = primals, tangents
    moving = {
        n: u for n, u in directions._asdict().items() if not isinstance(u, SymbolicZero | None)
    }
    moving.pop("labels", None)
    if "hidden" in moving:  # An ignored row's direction may hold NaN too.
        moving["hidden"] = jnp.where(
            chunks.counted(operands.labels)[..., None], moving["hidden"], 0
        )
    loss, gradients = chunks.sum_and_gradients(operands, list(moving))
    terms = ((gradients[name] * u.astype(loss.dtype)).sum() for name, u in moving.items())
    return loss, sum(terms, jnp.zeros_like(loss))


_summed.defjvp(_summed_jvp, symbolic_zeros=True)
