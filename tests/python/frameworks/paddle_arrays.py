"""What the Paddle tests share."""

import paddle

from samples import bfloat16


def to_paddle(array, device="cpu", stop_gradient=False):
    place = "gpu" if device == "cuda" else device
    if array.dtype == bfloat16:
        tensor = paddle.to_tensor(array.astype("float32"), place=place).astype("bfloat16")
    else:
        tensor = paddle.to_tensor(array, place=place)
    tensor.stop_gradient = stop_gradient
    return tensor


def to_numpy(tensor):
    return tensor.numpy().view(bfloat16) if tensor.dtype == paddle.bfloat16 else tensor.numpy()


def result_and_gradients(function, arrays, grad, device="cpu", count=None):
    """From NumPy to NumPy. The first `count` inputs have gradients."""
    inputs = [to_paddle(array, device) for array in arrays]
    result = function(*inputs)
    gradients = paddle.grad(result, inputs[:count], to_paddle(grad, device, stop_gradient=True))
    return [to_numpy(tensor) for tensor in (result, *gradients)]


def own_fused(x, y, functors, axis=-1, scale=None, save_intermediate=True):
    """Paddle has the kernel but no public function for it."""
    attributes = [
        "functor_list",
        list(functors),
        "axis",
        axis,
        "save_intermediate_out",
        save_intermediate,
    ]
    attributes += [] if scale is None else ["scale", scale]
    return paddle._legacy_C_ops.fused_elemwise_activation(x, y, *attributes)[0]
