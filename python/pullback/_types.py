"""The names that signatures use."""

from collections.abc import Sequence
from typing import Any, TypeAlias

# A NumPy array, anything that speaks DLPack, or, as an input, a number or a list.
Array: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None
DType: TypeAlias = Any
Functors: TypeAlias = str | Sequence[str]
Needs: TypeAlias = Sequence[bool]
Outputs: TypeAlias = Sequence[Array | None] | None
