"""The cross-entropy of logits with class labels."""

from typing import Any

from pullback._core import run
from pullback._types import Accumulate, Array, Outputs


def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    class_weight: Array | None = None,
    save_stats: bool = False,
    out: Array | Outputs = None,
) -> Any:
    """The loss of logits (..., V) with labels (...), in float32 if the logits have 16 bits.

    The softmax is over scale * logits, capped smoothly at `softcap`. `z_loss` weighs the square of
    each row's logsumexp. `reduction` is "none", "sum" or "mean", which is 0 if no row counts.
    With `save_stats` it returns (loss, stats), and the stats make the backward faster.
    """
    return run(
        "cross_entropy",
        logits,
        labels,
        class_weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        scale=scale,
        softcap=softcap,
        save_stats=save_stats,
        out=out,
    )


def cross_entropy_grad(
    logits: Array,
    labels: Array,
    grad: Array,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    class_weight: Array | None = None,
    stats: Array | None = None,
    return_loss: bool = False,
    out: Array | Outputs = None,
    accumulate: Accumulate = False,
) -> Any:
    """The gradient of `cross_entropy` with respect to the logits, which `out` may overwrite.

    With `return_loss` it returns (dlogits, loss), so that no forward is needed.
    """
    return run(
        "cross_entropy_grad",
        logits,
        labels,
        grad,
        class_weight,
        stats,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        scale=scale,
        softcap=softcap,
        return_loss=return_loss,
        out=out,
        accumulate=accumulate,
    )
