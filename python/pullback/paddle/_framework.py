"""Paddle's array operations, as the shared code sees them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from pullback._autodiff.framework import Framework
from pullback._types import Extents


class PaddleArrays(Framework):
    xp = paddle
    symbols = (paddle.pir.Value,)

    def is_constant(self, array: Any) -> bool:
        return not isinstance(array, Tensor) or bool(array.stop_gradient)

    def number(self, value: Any, like: Tensor) -> Any:
        """A static graph would round it to float32."""
        return paddle.full([], value, like.dtype) if isinstance(like, self.symbols) else value

    def held(self, where: Tensor, value: float, array: Tensor) -> Tensor:
        if isinstance(value, int) or not isinstance(array, self.symbols):
            return super().held(where, value, array)
        return paddle.where(where, paddle.zeros_like(array) + self.number(value, array), array)

    def divided(self, array: Tensor, constant: Tensor) -> Tensor:
        """Paddle's division has no third derivative."""
        return array * (1 / constant)

    def zeros(self, like: Tensor, shape: Extents) -> Tensor:
        return like.new_zeros(shape)

    def is_integer(self, array: Tensor) -> bool:
        return "int" in str(array.dtype).lower()

    def beside(self, value: Any, like: Any) -> Tensor:
        place = like.place if isinstance(like, Tensor) else None
        if isinstance(value, self.symbols):
            return value
        if isinstance(value, Tensor):
            moves = place is not None and value.place.is_cpu_place() and not place.is_cpu_place()
            return value.to(place) if moves else value
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu":
            value = np.array(value, "int64")  # To Paddle, uint16 is bfloat16.
        return paddle.to_tensor(value, place=place)

    def extent(self, array: Tensor, axis: int) -> Any:
        return paddle.shape(array)[axis] if array.shape[axis] == -1 else array.shape[axis]

    def arange(self, count: Any, like: Tensor) -> Tensor:
        return paddle.arange(0, count, dtype="int64")

    def interleave(self, even: Tensor, odd: Tensor) -> Tensor:
        return paddle.stack([even, odd], -1).flatten(-2)

    def expand(self, array: Tensor, shape: Extents) -> Tensor:
        return paddle.expand(array, list(shape))

    def max(self, array: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
        return paddle.amax(array, list(axes), keepdim=keepdim)

    def erfc(self, array: Tensor) -> Tensor:
        return 1 - paddle.erf(array)

    def smallest(self, array: Tensor, k: int) -> Tensor:
        """Unlike a slice, it fails if a static graph is given fewer than k."""
        return paddle.index_select(paddle.argsort(array, stable=True), paddle.arange(k), -1)

    def take_along(self, array: Tensor, indices: Tensor, axis: int) -> Tensor:
        return paddle.take_along_axis(array, indices, axis, broadcast=False)

    def add_along(self, terms: Tensor, indices: Tensor, axis: int, shape: Extents) -> Tensor:
        zeros = terms.new_zeros(shape)
        return paddle.put_along_axis(zeros, indices, terms, axis, reduce="add", broadcast=False)
