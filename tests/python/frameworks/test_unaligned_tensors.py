"""Weights that are mapped from a safetensors file may start at any byte."""

import paddle
import pytest
import torch

import pullback
import pullback.paddle as pp
from calls import EVERY_CALL, assert_same_bits, outputs_of
from forms import unaligned
from paddle_arrays import to_paddle
from pullback.torch import fuse
from samples import randoms
from tiny_models import assert_same_step, step, tiny
from torch_arrays import function_of, leaves, result_and_gradients, to_numpy, to_torch


def shifted(tensor):
    memory = bytearray(tensor.nbytes + 1)
    moved = torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)
    assert moved.data_ptr() % 2 == 1
    return moved.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_pytorch_eager_and_through_the_dispatcher(call, dtype):
    grad = call.grad(dtype)

    def check():
        inputs = [shifted(x) for x in leaves(call, dtype)]
        actual = result_and_gradients(function_of(call), inputs, shifted(to_torch(grad)))
        assert_same_bits(list(map(to_numpy, actual)), outputs_of(call, call.inputs(dtype), grad))

    check()
    with torch.device("cpu"):  # Any mode closes the short path.
        check()


def test_an_update_in_place():
    weight = shifted(torch.arange(4.0))
    assert pullback.add(weight, 1, out=weight) is weight
    assert weight.tolist() == [1, 2, 3, 4]


def test_paddle():
    x, weight = randoms((4, 6), (6,))
    moved = paddle.from_dlpack(unaligned(weight))
    assert moved.data_ptr() % 2 == 1
    assert_same_bits(pp.rms_norm(to_paddle(x), moved).numpy(), pullback.rms_norm(x, weight))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_fused_model(family):
    model = tiny(family)
    _, expected = step(model)
    for weight in model.parameters():
        weight.data = shifted(weight.data)
    assert fuse(model).fused
    assert_same_step(step(model)[1], expected)
