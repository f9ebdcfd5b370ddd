"""Makes the SiLU-gated MLPs of a transformers model use swiglu."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from pullback.torch._functions import swiglu

# The forwards that we know. A module matches if its own compiles to the same instructions.


def _llama(self: Any, x: Any) -> Any:
    down_proj = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return down_proj  # noqa: RET504


def _llama_in_one_line(self: Any, x: Any) -> Any:
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def _phi3(self: Any, x: Any) -> Any:
    up_states = self.gate_up_proj(x)
    gate, up_states = up_states.chunk(2, dim=-1)
    up_states = up_states * self.activation_fn(gate)
    return self.down_proj(up_states)


def _instructions(function: Callable[..., Any]) -> object:
    code = getattr(function, "__code__", None)
    return code and (code.co_code, code.co_names, code.co_consts)


_IS_PACKED = {
    _instructions(_llama): False,
    _instructions(_llama_in_one_line): False,
    _instructions(_phi3): True,
}


def _activation(mlp: nn.Module, packed: bool) -> Any:
    return mlp.activation_fn if packed else mlp.act_fn


def _is_silu(activation: Any) -> bool:
    kind = type(activation)
    return (
        activation is nn.functional.silu
        or kind is nn.SiLU
        or (kind.__module__, kind.__name__) == ("transformers.activations", "SiLUActivation")
    )


def _has_hooks(activation: Any) -> bool:
    return isinstance(activation, nn.Module) and bool(
        activation._forward_hooks
        or activation._forward_pre_hooks
        or activation._backward_hooks
        or activation._backward_pre_hooks
    )


def _fused_forward(mlp: nn.Module, packed: bool, /, *args: Any, **kwargs: Any) -> Any:
    """It calls the child modules, so adapters and hooks on them keep working."""
    activation = _activation(mlp, packed)
    if _has_hooks(activation) or not _is_silu(activation):
        return type(mlp).forward(mlp, *args, **kwargs)
    (x,) = *args, *kwargs.values()
    hidden = swiglu(mlp.gate_up_proj(x)) if packed else swiglu(mlp.gate_proj(x), mlp.up_proj(x))
    return mlp.down_proj(hidden)


def patch(model: nn.Module) -> list[str]:
    """Makes this model's SiLU-gated MLPs use `swiglu`, and returns the names of those it changed.

    It knows the MLP of the Llama family and Phi-3's packed one. A module with any other forward or
    activation is left alone, and so is every other model.
    """
    changed = []
    for name, module in model.named_modules():
        packed = _IS_PACKED.get(_instructions(type(module).forward))
        if packed is None or "forward" in vars(module):
            continue
        if _is_silu(_activation(module, packed)):
            module.forward = partial(_fused_forward, module, packed)
            changed.append(name)
    return changed


def unpatch(model: nn.Module) -> list[str]:
    """Undoes `patch`, and returns the names of the modules that it restored."""
    restored = []
    for name, module in model.named_modules():
        if getattr(vars(module).get("forward"), "func", None) is _fused_forward:
            del module.forward
            restored.append(name)
    return restored
