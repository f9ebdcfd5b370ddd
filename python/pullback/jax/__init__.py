"""pullback's ops for JAX, under jit, grad, vmap and sharding."""

from pullback._autodiff.arguments import needing

with needing("jax", "jax"):
    import jax  # noqa: F401

from pullback.jax._functions import (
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
from pullback.jax._head import linear_cross_entropy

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
    "linear_cross_entropy",
    "nearest",
    "p_norm",
    "rms_norm",
    "rope",
    "swiglu",
    "tril",
    "triu",
]
