"""What each op's `ShortPath` needs. That takes plain tensors round the dispatcher, in C++."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from pullback._autodiff.attributes import is_immutable
from pullback._autodiff.op import Op
from pullback._core import ShortPath
from pullback.torch._framework import TORCH
from pullback.torch._promotion import autocast_widens

_MOST_NODES = 256


class Node(NamedTuple):
    """What an autograd node needs of an op with its attributes."""

    op: Op
    # Of the saved values, among the inputs and the last output. Empty if all would be None.
    saved_places: tuple[int | None, ...]
    keeps_wide_result: bool  # Of 16-bit inputs.


def short_path(kind: type[Op], attach: Callable[..., Any]) -> ShortPath:
    nodes: dict[tuple[Any, ...], Node] = {}

    def make_node(attributes: dict[str, Any], key: tuple[Any, ...]) -> Node:
        """It costs as much as a small kernel, so it is kept under immutable values."""
        op, count = kind.of(TORCH, attributes), len(kind.inputs)
        kind.kernel.reads(vars(op))  # It refuses a 1.0 that would later stand for a 1.
        places = tuple(op.saved(range(count), [count], [False] * count))
        saves = any(place is not None for place in places)
        node = Node(op, places if saves else (), op.wide_result and op.keeps_output())
        if is_immutable(key):
            if len(nodes) == _MOST_NODES:
                nodes.clear()
            nodes[key] = node
        return node

    def widens(x: Tensor) -> bool:
        return autocast_widens(kind, "cpu" if x.is_cpu else x.device.type, x.dtype)

    return ShortPath(kind, nodes, make_node, attach, None if kind.counterpart is None else widens)
