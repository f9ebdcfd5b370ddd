"""pullback's ops for PyTorch, with autograd, `torch.func`, `torch.compile` and DTensor."""

from pullback._autodiff.arguments import needing

with needing("torch", "torch"):
    import torch  # noqa: F401

from pullback.torch._functions import (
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
from pullback.torch._fuse import fuse, patch, unpatch
from pullback.torch._head import linear_cross_entropy

__all__ = [
    "add_rms_norm",
    "cdist",
    "chamfer",
    "cross_entropy",
    "dist",
    "expand",
    "expand_as",
    "fuse",
    "fused_elemwise_activation",
    "gated",
    "layer_norm",
    "linear_cross_entropy",
    "nearest",
    "p_norm",
    "patch",
    "rms_norm",
    "rope",
    "swiglu",
    "tril",
    "triu",
    "unpatch",
]
