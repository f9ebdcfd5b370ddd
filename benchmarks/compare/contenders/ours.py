"""pullback, through `pullback.torch`."""

from functools import partial

import pullback
import pullback.torch

from ..cases import Case, TrainingCase
from . import Rival
from .tensors import Forward, job_rivals, torch_rivals

VERSION = f"{pullback.__version__} ({pullback.instruction_set()})"


def forward_of(case: Case) -> Forward:
    if case.op == "expand_grad":
        return pullback.expand_as_grad
    attrs = case.attrs | ({"p": case.p} if "p" in case.attrs else {})
    forward: Forward = getattr(pullback.torch, case.op)
    if case.op == "nearest":
        return lambda x, y: forward(x, y, **attrs)[0]
    return partial(forward, **attrs)


def rivals(case: Case) -> dict[str, Rival]:
    if isinstance(case, TrainingCase):
        op = getattr(pullback.torch, case.op)
        found = job_rivals(case, lambda *fixed: {"pullback": case.job.ours(op, *fixed)})
    else:
        found = torch_rivals(case, {"pullback": forward_of(case)})
    found["pullback"].release = pullback.release_cached_memory
    return found
