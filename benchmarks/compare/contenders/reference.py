"""PyTorch's ops in float64, on the same inputs: what the others are checked against."""

import torch

from ..cases import Case
from . import Rival
from .eager import spellings
from .tensors import torch_rivals

VERSION = torch.__version__


def rivals(case: Case) -> dict[str, Rival]:
    return torch_rivals(case, {"float64": next(iter(spellings(case).values()))}, torch.float64)
