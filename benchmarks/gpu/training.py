"""The ops of a training step, with the shapes and spellings that they are timed in on the CPU."""

import re
from collections.abc import Iterator
from functools import partial

import torch
from compare.cases import TrainingCase, load_cases
from compare.contenders.tensors import to_tensor
from compare.inputs import trained_and_gradients
from compare.jobs import EPS
from torch import Tensor
from trial import Forward, Trial, liger

import pullback.torch

LIGER_NORMS = {
    "rms_norm": "rms_norm",
    "add_rms_norm": "fused_add_rms_norm",
    "layer_norm": "layer_norm",
}


def _liger(case: TrainingCase, constants: list[Tensor]) -> list[Forward]:
    """Its rope turns q and k together, and so is another job."""
    if case.op in LIGER_NORMS and (norm := liger(LIGER_NORMS[case.op])):
        return [partial(norm, eps=EPS)]
    if case.attrs == {"activation": "gelu_tanh"} and (geglu := liger("geglu")):
        return [geglu]
    if case.op == "cross_entropy" and (loss := liger("cross_entropy")):
        return [partial(loss, target=constants[0], **case.attrs)]
    return []


def _trial(case: TrainingCase, device: torch.device) -> Trial:
    job = case.job
    inputs, grads, constants = (
        [to_tensor(array).to(device) for array in arrays]
        for arrays in (*trained_and_gradients(case), job.constants())
    )
    spellings = job.spellings(*constants)
    wide = job.spellings(*(c.double() if c.is_floating_point() else c for c in constants))
    return Trial(
        case.workload,
        inputs,
        grads,
        case.bytes_moved,
        job.ours(getattr(pullback.torch, case.op), *constants),
        exact=next(iter(wide.values())),
        peers={
            "eager": list(spellings.values()),
            "compile": [spellings[name] for name in job.compiled],
            "liger": _liger(case, constants),
        },
        synchronizing=("liger",) if case.op == "cross_entropy" else (),
    )


def trials(size: str, factor: int, only: str, device: torch.device) -> Iterator[Trial]:
    for case in load_cases("training.json", (size,), TrainingCase):
        if re.search(only, case.workload):
            yield _trial(case.lengthened(factor), device)
