"""Moves arrays between NumPy and PyTorch, bfloat16 too."""

import numpy as np
import torch

import pullback.torch
from samples import bfloat16


def to_torch(array, device="cpu", requires_grad=False):
    if array.dtype == bfloat16:
        tensor = torch.tensor(array.astype("float32")).bfloat16()
    else:
        tensor = torch.tensor(array)
    return tensor.to(device).requires_grad_(requires_grad)


def to_numpy(tensor):
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy().astype(bfloat16)
    return np.asarray(tensor.numpy())


def leaves(call, dtype="float32", device="cpu", every=False):
    """The inputs. Those require grad that get it from the kernel, or every one that can."""
    count = call.differentiable if every else call.kernel_gradients
    return [to_torch(array, device, i < count) for i, array in enumerate(call.inputs(dtype))]


def function_of(call):
    return lambda *inputs: call.apply(pullback.torch, *inputs)


def result_and_gradients(function, inputs, grad):
    result = function(*inputs)
    return [result, *torch.autograd.grad(result, [x for x in inputs if x.requires_grad], grad)]
