"""torch.compile, with static shapes."""

from functools import partial

import torch
from torch import Tensor
from torch._inductor import config, metrics
from torch._inductor.cpu_vec_isa import pick_vec_isa

from ..cases import Case, TrainingCase
from . import Rival
from .eager import composed
from .tensors import Forward, job_rivals, torch_rivals

if not pick_vec_isa():
    raise RuntimeError("torch.compile cannot build vectorised code here, so it is not at its best")

VERSION = f"{torch.__version__} ({pick_vec_isa()})"

config.compile_threads = 1  # A pool of compilers would start up during someone's turn.


def _remark() -> str:
    return "" if metrics.generated_cpp_vec_kernel_count else "chose scalar code"


def _compile(forward: Forward) -> Forward:
    compiled: Forward = torch.compile(forward, fullgraph=True, dynamic=False)
    return compiled


def _compile_job(case: TrainingCase, *constants: Tensor) -> dict[str, Forward]:
    spellings = case.job.spellings(*constants)
    return {name: _compile(spellings[name]) for name in case.job.compiled}


def rivals(case: Case) -> dict[str, Rival]:
    # A fresh start never meets the limit on recompiling, and `fullgraph` never falls back to eager.
    torch.compiler.reset()
    metrics.reset()
    if isinstance(case, TrainingCase):
        found = job_rivals(case, partial(_compile_job, case))
    else:
        found = torch_rivals(case, {"composed": _compile(composed(case))})
    for rival in found.values():
        rival.remark = _remark
    return found
