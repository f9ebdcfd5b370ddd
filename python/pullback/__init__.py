"""One-pass forward and backward kernels for memory-bound deep-learning ops.

These functions take NumPy arrays and anything that speaks DLPack, and have no autograd. For that,
import `pullback.torch`, `pullback.jax` or `pullback.paddle`.
"""

from pullback import _core
from pullback._core import Shape
from pullback._ops.basic import add, copy, full, scale, subtract, sum
from pullback._ops.cross_entropy import cross_entropy, cross_entropy_grad
from pullback._ops.expand import expand, expand_as, expand_as_grad, expand_grad
from pullback._ops.fused import fused_elemwise_activation, fused_elemwise_activation_grad
from pullback._ops.gated import gated, gated_grad
from pullback._ops.nearest import nearest, nearest_grad
from pullback._ops.norm import dist, dist_grad, p_norm, p_norm_grad
from pullback._ops.normalization import (
    add_rms_norm,
    add_rms_norm_grad,
    layer_norm,
    layer_norm_grad,
    rms_norm,
    rms_norm_grad,
)
from pullback._ops.pairwise import cdist, cdist_grad
from pullback._ops.rope import rope, rope_grad
from pullback._ops.swiglu import swiglu, swiglu_grad
from pullback._ops.triangle import tril, tril_grad, triu, triu_grad
from pullback._settings import (
    get_num_threads,
    gpu_count,
    instruction_set,
    kernels,
    release_cached_memory,
    set_num_threads,
)

__version__: str = _core.version

__all__ = [
    "Shape",
    "add",
    "add_rms_norm",
    "add_rms_norm_grad",
    "cdist",
    "cdist_grad",
    "copy",
    "cross_entropy",
    "cross_entropy_grad",
    "dist",
    "dist_grad",
    "expand",
    "expand_as",
    "expand_as_grad",
    "expand_grad",
    "full",
    "fused_elemwise_activation",
    "fused_elemwise_activation_grad",
    "gated",
    "gated_grad",
    "get_num_threads",
    "gpu_count",
    "instruction_set",
    "kernels",
    "layer_norm",
    "layer_norm_grad",
    "nearest",
    "nearest_grad",
    "p_norm",
    "p_norm_grad",
    "release_cached_memory",
    "rms_norm",
    "rms_norm_grad",
    "rope",
    "rope_grad",
    "scale",
    "set_num_threads",
    "subtract",
    "sum",
    "swiglu",
    "swiglu_grad",
    "tril",
    "tril_grad",
    "triu",
    "triu_grad",
]
