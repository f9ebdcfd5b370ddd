"""PyTorch's check for modified tensors sees a write to each output of each op."""

import pytest
import torch

from operands import as_out, invocations

CALLS = invocations("float32")


@pytest.mark.parametrize("op", CALLS)
def test_every_supplied_output_counts_as_modified(op):
    out = [torch.tensor(array) for array in CALLS[op]()]
    CALLS[op](out=as_out(out))
    assert [tensor._version for tensor in out] == [1] * len(out)
