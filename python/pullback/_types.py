"""The names that signatures use."""

from collections.abc import Sequence
from typing import Any, TypeAlias

# A NumPy array, anything that speaks DLPack, or, as an input, a number or a list.
Array: TypeAlias = Any
Accumulate: TypeAlias = bool | Sequence[bool]
Axes: TypeAlias = int | Sequence[int] | None
DType: TypeAlias = Any
Functors: TypeAlias = str | Sequence[str]
Lengths: TypeAlias = Any  # None, or integers of a batch's shape: one, a list or an array.
Needs: TypeAlias = Sequence[bool]
Outputs: TypeAlias = Sequence[Array | None] | None

Arrays: TypeAlias = Sequence[Array]  # With None for one that is absent, not saved, or all zeros.
Extents: TypeAlias = Any  # A tuple of integers, which may be symbolic. None for an absent array.
Flags: TypeAlias = Sequence[bool]
Varies: TypeAlias = Sequence[bool | None]  # For each input, with None for an absent one.
