"""pullback's ops for Paddle in dynamic mode, with autograd."""

from pullback._autodiff.arguments import needing

with needing("paddle", "paddlepaddle"):
    import paddle  # noqa: F401

from pullback.paddle._functions import (
    add_rms_norm,
    cdist,
    chamfer,
    cross_entropy,
    dist,
    expand,
    expand_as,
    fused_elemwise_activation,
    gated,
    layer_norm,
    nearest,
    p_norm,
    rms_norm,
    rope,
    swiglu,
    tril,
    triu,
)

__all__ = [
    "add_rms_norm",
    "cdist",
    "chamfer",
    "cross_entropy",
    "dist",
    "expand",
    "expand_as",
    "fused_elemwise_activation",
    "gated",
    "layer_norm",
    "nearest",
    "p_norm",
    "rms_norm",
    "rope",
    "swiglu",
    "tril",
    "triu",
]
