"""torch.compile, with static shapes."""

import torch
from torch._inductor import config, metrics
from torch._inductor.cpu_vec_isa import pick_vec_isa

from ..cases import Case
from . import Rival
from .eager import composed
from .tensors import torch_rivals

if not pick_vec_isa():
    raise RuntimeError("torch.compile cannot build vectorised code here, so it is not at its best")

VERSION = f"{torch.__version__} ({pick_vec_isa()})"

config.compile_threads = 1  # A pool of compilers would start up during someone's turn.


def _remark() -> str:
    return "" if metrics.generated_cpp_vec_kernel_count else "chose scalar code"


def rivals(case: Case) -> dict[str, Rival]:
    # A fresh start never meets the limit on recompiling, and `fullgraph` never falls back to eager.
    torch.compiler.reset()
    metrics.reset()
    forward = torch.compile(composed(case), fullgraph=True, dynamic=False)
    found = torch_rivals(case, {"composed": forward})
    found["composed"].remark = _remark
    return found
