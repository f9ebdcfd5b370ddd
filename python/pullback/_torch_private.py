"""Every private name of PyTorch that pullback uses, each where no public one will do.

The plain functions need some too, so this is outside `pullback.torch`, which is slow to import.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import _C, Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
)
from torch._C._autograd import _profiler_enabled
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.nn.modules import module as _modules
from torch.utils import _device, _pytree

if torch.__version__ < "2.10":
    raise ImportError(f"pullback needs PyTorch 2.10 or later, got {torch.__version__}")

# What torch.compile's code allocates with. It skips the dispatcher, at a third of the cost.
empty_strided_cpu = _C._dynamo.guards._empty_strided_cpu

tree_map = _pytree.tree_map
allowing_single_level = enable_single_level_autograd_function
forward_mode_enabled = forward_ad._set_fwd_grad_enabled
is_jit_tracing = getattr(_C, "_is_tracing", lambda: False)  # PyTorch is removing it.


def is_intercepted() -> bool:
    """Whether a transform, a tracer, a mode or the profiler may want to see each op."""
    return bool(
        _are_functorch_transforms_active()
        or _len_torch_dispatch_stack() > 0
        or (_is_torch_function_mode_enabled() and _has_mode_besides_default_device())
        or forward_ad._current_level >= 0
        or _profiler_enabled()
        or is_jit_tracing()
    )


def _has_mode_besides_default_device() -> bool:
    return bool(_C._len_torch_function_stack() > (_device.CURRENT_DEVICE is not None))


class SingleLevelFunction(_SingleLevelFunction):
    """An autograd Function that leaves `torch.func` to the dispatcher, as PyTorch's own ops do.

    Under a transform it needs `allowing_single_level`. An ordinary one cannot run inside an op
    there, nor under `functionalize` at all.
    """

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)


def with_direct_backward(function: Any) -> Any:
    """Has the engine call `backward` itself, and not a wrapper that looks it up each time."""
    function._backward_cls.apply = function.backward
    return function


def below_autograd(op: Any, keys: Any, arguments: Sequence[Any]) -> Any:
    """Goes on with a call from the op's autograd rule."""
    with _C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & _C._after_autograd_keyset, *arguments)


def mapped_again(
    function: Callable[[Sequence[Any]], Sequence[Any]], tensors: Sequence[Any], axes: Sequence[Any]
) -> tuple[Sequence[Any], Sequence[Any]]:
    """From an op's vmap rule, where `torch.vmap` cannot start. Gives results and mapped axes."""
    functorch = _C._functorch
    level = functorch.current_level()
    pairs = zip(tensors, axes, strict=True)
    example = [x if axis is None else functorch._add_batch_dim(x, axis, level) for x, axis in pairs]
    with _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.FuncTorchBatched, False):
        results = function(example)
    found = [(None, None) if y is None else functorch._unwrap_batched(y, level) for y in results]
    return tuple(y for y, _ in found), tuple(axis for _, axis in found)


def takes_custom_ops(kind: type[Tensor]) -> bool:
    """A subclass that dispatches for itself may know only PyTorch's ops. These few pass any on."""
    generic = ("FakeTensor", "FunctionalTensor", "AsyncCollectiveTensor")
    return kind.__torch_dispatch__ is Tensor.__torch_dispatch__ or kind.__name__ in generic


def jagged_axis(tensor: Any) -> int:
    return tensor._ragged_idx  # type: ignore[no-any-return]


def may_have_tangent(tensor: Tensor) -> bool:
    """A tangent of an outer `torch.func.jvp` cannot be asked for, so any wrapper may have one."""
    return forward_ad._current_level >= 0 and (
        _is_wrapped(tensor) or forward_ad.unpack_dual(tensor).tangent is not None
    )


def _is_wrapped(tensor: Tensor) -> bool:
    return bool(
        _C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor)
    )


def lacks_memory(tensor: Tensor) -> bool:
    """DLPack would give its offset from the address 0."""
    return bool(tensor._is_zerotensor() or torch._is_functional_tensor(tensor))


def is_traced(tensor: Tensor) -> bool:
    """While `is_intercepted`: whether reading it would lose a tangent or leave a gap in a graph."""
    proxies: Any = sys.modules.get("torch.fx.experimental.proxy_tensor")
    is_recorded = is_jit_tracing() or (proxies and proxies.get_proxy_mode() is not None)
    return bool(is_recorded or _is_wrapped(tensor) or may_have_tangent(tensor))


def may_scale_saved(grad: Tensor) -> bool:
    """In a backward: whether it is the graph's last, and a saved tensor can take grad in place."""
    is_plain = type(grad) is Tensor and not _C._functorch.is_legacy_batchedtensor(grad)
    return is_plain and not (is_traced(grad) or _C._autograd._get_current_graph_task_keep_graph())


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work."""
    return bool(_are_functorch_transforms_active() or forward_ad._current_level >= 0)


def hooks_on(module: Any) -> list[Callable[..., Any]]:
    """Those that a call of the module would run, the global ones too."""
    tables = (
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
        _modules._global_forward_pre_hooks,
        _modules._global_forward_hooks,
        _modules._global_backward_pre_hooks,
        _modules._global_backward_hooks,
    )
    return [hook for table in tables if table for hook in table.values()]


def version_of(tensor: Tensor) -> int:
    """How often it, or a view of it, has been written to."""
    return tensor._version  # type: ignore[no-any-return]


def saved_tensor_hooks() -> Any:
    """The pack and unpack hooks in force, or None."""
    return _C._autograd._top_saved_tensors_default_hooks(True)


def has_own_hooks(module: Any) -> bool:
    return bool(module._forward_pre_hooks or module._forward_hooks)


_LEFT_FACTORS = {
    "MmBackward0": "_raw_saved_self",
    "GroupedMmBackward0": "_raw_saved_self",
    "AddmmBackward0": "_raw_saved_mat1",
}


def saved_factor(node: Any) -> Any:
    """The `SavedTensor` of a product's left factor, if the node holds it without hooks."""
    field = _LEFT_FACTORS.get(node.name())
    saved = None if field is None else getattr(node, field)
    return None if saved is None or saved.unpack_hook is not None or saved.data is None else saved


def result_dtype_of(node: Any) -> torch.dtype:
    return node._input_metadata[0].dtype


def wrapper_tensor(kind: Any, shape: Sequence[int], dtype: torch.dtype, device: Any) -> Any:
    """An instance of a subclass, with no memory."""
    return Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=device)
