"""What PyTorch gives for the same NumPy arrays."""

import torch
from torch.nn import functional

VERSION = f"PyTorch {torch.__version__.split('+')[0]}"

ACTIVATIONS = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "gelu_tanh": lambda v: functional.gelu(v, approximate="tanh"),
    "gelu_erf": functional.gelu,
}


def tensor(array):
    """By way of integers, since PyTorch does not read NumPy's bfloat16."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def array(tensor, dtype):
    return tensor.detach().double().numpy().astype(dtype)


def value_and_gradient(function, x):
    leaf = tensor(x).requires_grad_()
    result = function(leaf)
    result.backward(torch.ones_like(result))
    return array(result, x.dtype), array(leaf.grad, x.dtype)


def activation(name, scale, x):
    return value_and_gradient((ACTIVATIONS | {"scale": lambda v: v * scale})[name], x)


def row_norms(x, p):
    return value_and_gradient(lambda v: torch.linalg.vector_norm(v, p, -1), x)


def sum(x, axis):
    return array(tensor(x).sum(axis), x.dtype)


def p_norm(x, p, axis):
    return array(torch.linalg.vector_norm(tensor(x), p, axis), x.dtype)
