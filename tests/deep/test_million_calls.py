"""A million calls leak nothing, and neither do calls on PyTorch's tensors or through autograd."""

from functools import partial

import torch

import pullback.torch
from calls import CALLS
from leaks import assert_no_leaks, calls_of_every_op, numpy_calls, refused


def test_numpy_and_dlpack():
    assert_no_leaks(list(numpy_calls()), 1_000_000)


def test_torch_tensors():
    assert_no_leaks(list(calls_of_every_op([torch.tensor])), 200_000)


def test_autograd():
    def forward_and_backward(call, *inputs):
        torch.autograd.grad(call.apply(pullback.torch, *inputs).sum(), inputs[0])

    calls = []
    for call in CALLS:
        inputs = [torch.tensor(array, requires_grad=True) for array in call.inputs()]
        calls += [
            partial(forward_and_backward, call, *inputs),
            partial(call.apply, pullback.torch, *inputs),  # Its graph is dropped unused.
            refused(partial(pullback.torch.swiglu, inputs[0], torch.ones(11))),
        ]
    assert_no_leaks(calls, 100_000)
