"""The array operations that composed forms and higher derivatives are written in."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pullback._types import Array, Arrays, DType, Extents, Flags

if TYPE_CHECKING:
    from pullback._autodiff.op import Op


class Framework:
    """Each framework module has one. All of it is differentiable.

    What the three spell alike is in `xp`: `where`, `exp`, `tanh`, `ones_like` and so on. Do not
    compare floats with == or !=, which in Paddle allow a difference of 1e-8.
    """

    xp: ClassVar[Any]  # torch, jax.numpy or paddle.
    symbols: ClassVar[tuple[type, ...]] = ()  # What its tracers pass in place of a number.

    def forward(self, op: "Op", *inputs: Array) -> Arrays:
        """The kernel of a canonical op."""
        raise NotImplementedError

    def backward(self, op: "Op", saved: Arrays, grads: Arrays, needs: Flags) -> Arrays:
        raise NotImplementedError

    def constant(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a pure function, which a tracer of Python code is not to look into."""
        return function(*arguments)

    def is_constant(self, array: Array) -> bool:
        """Whether reading it as numbers loses no derivative."""
        raise NotImplementedError

    def is_16_bit(self, array: Array) -> bool:
        return array.dtype in (self.xp.float16, self.xp.bfloat16)

    def is_integer(self, array: Array) -> bool:
        return "int" in str(array.dtype)

    def wide_type(self, dtype: DType) -> DType:
        return self.xp.float32 if dtype in (self.xp.float16, self.xp.bfloat16) else dtype

    def index_type(self) -> DType:
        return self.xp.int64

    def is_complex(self, array: Array) -> bool:
        return array.dtype in (self.xp.complex64, self.xp.complex128)

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype == dtype else array.astype(dtype)

    def number(self, value: Any, like: Array) -> Any:
        """A constant that keeps its digits in arithmetic with this array."""
        return value

    def divided(self, array: Array, constant: Array) -> Array:
        return array / constant

    def zeros(self, like: Array, shape: Extents) -> Array:
        return self.xp.zeros(shape, dtype=like.dtype, device=like.device)

    def beside(self, value: Any, like: Any) -> Array:
        """A number, a list or an array of the CPU, as an array that can be used with this one."""
        raise NotImplementedError

    def extent(self, array: Array, axis: int) -> Any:
        """Also in a graph that does not know it yet."""
        return array.shape[axis]

    def may_be_zero(self, extent: Any) -> bool:
        """Now, or when a program that is being traced runs."""
        return not isinstance(extent, int) or extent == 0

    def arange(self, count: Any, like: Array) -> Array:
        return self.xp.arange(count, device=like.device)

    def columns(self, like: Array) -> Array:
        """0, 1, ... along its last axis."""
        return self.arange(self.extent(like, -1), like)

    def held(self, where: Array, value: float, array: Array) -> Array:
        """It has this value there, and no derivative."""
        return self.xp.where(where, self.xp.full_like(array, value), array)

    def detach(self, array: Array) -> Array:
        return array.detach()

    def broadcast_to(self, array: Array, shape: Extents) -> Array:
        return self.xp.broadcast_to(array, shape)

    def expand(self, array: Array, shape: Extents) -> Array:
        """A real array, where -1 keeps an extent."""
        raise NotImplementedError

    def concat(self, arrays: Arrays, axis: int) -> Array:
        return self.xp.concat(arrays, axis=axis)

    def halves(self, array: Array) -> Arrays:
        """Of the last axis."""
        return self.xp.chunk(array, 2, -1)  # type: ignore[no-any-return]

    def interleave(self, even: Array, odd: Array) -> Array:
        """Along the last axis."""
        return self.xp.stack([even, odd], -1).reshape((*even.shape[:-1], 2 * even.shape[-1]))

    def row_mean(self, array: Array) -> Array:
        """Over the last axis, which is kept."""
        return array.mean(-1, keepdim=True)

    def sum(self, array: Array, axes: Sequence[int], keepdim: bool) -> Array:
        """Here and in `max`, there is at least one axis."""
        return self.xp.sum(array, axes, keepdim=keepdim)

    def max(self, array: Array, axes: Sequence[int], keepdim: bool) -> Array:
        """Ties share the gradient."""
        return self.xp.amax(array, axes, keepdim=keepdim)

    def sigmoid(self, array: Array) -> Array:
        return self.xp.nn.functional.sigmoid(array)

    def erfc(self, array: Array) -> Array:
        raise NotImplementedError

    def smallest(self, array: Array, k: int) -> Array:
        """Where the k smallest are on the last axis, in rising order, the first of equals first."""
        raise NotImplementedError

    def take(self, table: Array, indices: Array) -> Array:
        """table[indices], for a table of one axis."""
        return table[indices]

    def take_along(self, array: Array, indices: Array, axis: int) -> Array:
        raise NotImplementedError

    def add_along(self, terms: Array, indices: Array, axis: int, shape: Extents) -> Array:
        """The transpose of `take_along`, into zeros of that shape."""
        raise NotImplementedError

    def move_to_front(self, array: Array, axis: int) -> Array:
        return self.xp.moveaxis(array, axis, 0)
