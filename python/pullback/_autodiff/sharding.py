"""Which axes a sharded call can leave sharded."""

from collections.abc import Sequence

from pullback._autodiff.op import Extents, Labels, Op


def shardable(op: Op, x: Extents, y: Extents, result: Extents) -> tuple[Labels, Labels, Labels]:
    """`op.labels`, with None also where an input is broadcast.

    If an input lacks a label that is sharded, each shard holds a part of the sum that is its
    gradient.
    """

    def unless_broadcast(labels: Labels, shape: Sequence[int] | None) -> Labels:
        pairs = zip(labels, shape or (), strict=False)
        return tuple(i if i is not None and extent == result[i] else None for i, extent in pairs)

    of_x, of_y, of_result = op.labels(len(x))
    return unless_broadcast(of_x, x), unless_broadcast(of_y, y), of_result
