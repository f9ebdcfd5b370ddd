"""JAX's array operations, as the shared code sees them."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc

from pullback._autodiff.framework import Framework
from pullback._autodiff.shapes import is_known_as, padded
from pullback._types import Arrays, DType, Extents


class JaxArrays(Framework):
    xp = jnp
    symbols = (type(jax.export.symbolic_shape("n")[0]),)

    def is_constant(self, array: Any) -> bool:
        return not isinstance(array, jax.core.Tracer)

    def index_type(self) -> DType:
        return jax.dtypes.canonicalize_dtype("int64")

    def beside(self, value: Any, like: Any) -> Array:
        """An array that is committed to no device goes where the others are."""
        is_committed = isinstance(value, Array) and self.is_constant(value) and value.committed
        if is_committed and [device.platform for device in value.devices()] == ["cpu"]:
            value = jax.device_get(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu":
            limits = np.iinfo(self.index_type())  # JAX would wrap it into the range.
            value = value.astype(np.int64).clip(limits.min, limits.max)
        return jnp.asarray(value)

    def arange(self, count: Any, like: Array) -> Array:
        return jnp.arange(count)

    def zeros(self, like: Array, shape: Extents) -> Array:
        return jnp.zeros_like(like, shape=shape)

    def detach(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def expand(self, array: Array, shape: Extents) -> Array:
        pairs = zip(padded(array.shape, len(shape)), shape, strict=True)
        return jnp.broadcast_to(array, [m if is_known_as(n, -1) else n for m, n in pairs])

    def halves(self, array: Array) -> Arrays:
        half = array.shape[-1] // 2
        return array[..., :half], array[..., half:]

    def row_mean(self, array: Array) -> Array:
        return array.mean(-1, keepdims=True)

    def sum(self, array: Array, axes: Sequence[int], keepdim: bool) -> Array:
        return array.sum(axes, keepdims=keepdim)

    def max(self, array: Array, axes: Sequence[int], keepdim: bool) -> Array:
        return array.max(axes, keepdims=keepdim)

    def sigmoid(self, array: Array) -> Array:
        return jax.nn.sigmoid(array)

    def erfc(self, array: Array) -> Array:
        return erfc(array)

    def smallest(self, array: Array, k: int) -> Array:
        return jax.lax.top_k(-array, k)[1].astype(int)

    def take(self, table: Array, indices: Array) -> Array:
        meshes = (jax.typeof(array).sharding.mesh for array in (indices, table))
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return table[indices]
        # The transpose scatters into the table's sharding, which must then be on the mesh.
        table = jax.sharding.reshard(table, jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))
        sharding = jax.NamedSharding(mesh, jax.typeof(indices).sharding.spec)
        return table.at[indices].get(out_sharding=sharding)

    def take_along(self, array: Array, indices: Array, axis: int) -> Array:
        return jnp.take_along_axis(array, indices, axis)

    def add_along(self, terms: Array, indices: Array, axis: int, shape: Extents) -> Array:
        zeros = self.zeros(terms, shape)
        return jax.linear_transpose(lambda a: self.take_along(a, indices, axis), zeros)(terms)[0]
