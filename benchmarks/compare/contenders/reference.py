"""PyTorch's ops in float64, on the same inputs: what the others are checked against."""

import torch

from ..cases import Case, TrainingCase
from . import Rival
from .eager import spellings
from .tensors import Forward, job_rivals, torch_rivals

VERSION = torch.__version__


def _first(forwards: dict[str, Forward]) -> dict[str, Forward]:
    return {"float64": next(iter(forwards.values()))}


def rivals(case: Case) -> dict[str, Rival]:
    if isinstance(case, TrainingCase):
        return job_rivals(case, lambda *fixed: _first(case.job.spellings(*fixed)), torch.float64)
    return torch_rivals(case, _first(spellings(case)), torch.float64)
