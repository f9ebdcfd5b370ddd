"""The head's autograd nodes, which give their history to outputs that are already computed."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from pullback._autodiff.head import Operands, Options
from pullback._autodiff.terms import only, total
from pullback._torch_private import SingleLevelFunction, may_have_tangent, may_scale_saved
from pullback._types import Arrays, Flags
from pullback.torch._autograd import in_forward_mode
from pullback.torch._framework import TORCH
from pullback.torch._head.derivatives import Derivatives


class Call(NamedTuple):
    dtype: torch.dtype
    options: Options
    owns_ahead: bool = False  # No node of another transform holds the gradients that came ahead.

    def gradients(self, operands: Operands, grad: Tensor, ahead: Arrays, needs: Flags) -> Arrays:
        found = torch.ops.pullback.linear_cross_entropy_grad.default(
            *operands, grad, *ahead, list(needs), self.dtype, *self.options.values()
        )
        return only(needs, found)


def rounded(gradients: Arrays, operands: Operands) -> Arrays:
    pairs = zip(gradients, operands.trained, strict=True)
    return [wide if wide is None else TORCH.cast(wide, x.dtype) for wide, x in pairs]


def scaled(ahead: Arrays, grad: Tensor, operands: Operands, in_place: bool) -> Arrays:
    products = [x if x is None else x.mul_(grad) if in_place else x * grad for x in ahead]
    return rounded(products, operands)


class Loss(SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, call: tuple[Call, Tensor, Arrays], *operands: Tensor) -> Tensor:
        ctx.call, loss, ahead = call
        ctx.save_for_backward(*operands, *ahead)
        ctx.save_for_forward(*operands)
        ctx.set_materialize_grads(False)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Any, ...]:
        if grad is None:
            return (None,) * 6
        saved = ctx.saved_tensors
        operands, ahead = Operands(*saved[:5]), saved[5:]
        is_differentiated = torch.is_grad_enabled() or (
            not is_dynamo_compiling()
            and any(x is not None and may_have_tangent(x) for x in (*operands, grad))
        )
        if is_differentiated or all(x is None for x in ahead):
            gradients = ctx.call.gradients(operands, grad, ahead, ctx.needs_input_grad[1:-1])
        else:
            in_place = ctx.call.owns_ahead and not is_dynamo_compiling() and may_scale_saved(grad)
            gradients = scaled(ahead, grad, operands, in_place)
        return None, *gradients, None

    @staticmethod
    def jvp(ctx: Any, _: None, *directions: Tensor | None) -> Tensor:
        with in_forward_mode(ctx) as saved:
            at = Derivatives(Operands(*saved), ctx.call.dtype, ctx.call.options, directions[:-1])
            return at.tangent()


class Gradients(SingleLevelFunction):
    """Its inputs are the operands, then the loss's gradient."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Call, Arrays, Flags], *values: Tensor) -> Any:
        ctx.call, gradients, ctx.needs = call
        ctx.save_for_backward(*values)
        ctx.save_for_forward(*values)
        ctx.set_materialize_grads(False)
        pairs = zip(gradients, ctx.needs, strict=True)
        ctx.mark_non_differentiable(*(gradient for gradient, needed in pairs if not needed))
        return tuple(gradients)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Any, ...]:
        directions = only(ctx.needs, given)
        if all(direction is None for direction in directions):
            return (None,) * 7
        _, *needs, _, of_grad = ctx.needs_input_grad
        *saved, grad = ctx.saved_tensors
        operands = Operands(*saved)
        at = Derivatives(operands, ctx.call.dtype, ctx.call.options, directions)
        terms = rounded(at.hvp(grad, needs), operands)
        return None, *terms, None, at.tangent() if of_grad else None

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        *directions, _, of_grad = tangents
        with in_forward_mode(ctx) as (*saved, grad):
            operands = Operands(*saved)
            terms: Arrays = [None] * 4
            if any(direction is not None for direction in directions):
                at = Derivatives(operands, ctx.call.dtype, ctx.call.options, directions)
                terms = rounded(at.hvp(grad, ctx.needs), operands)
            if of_grad is not None:
                along = ctx.call.gradients(operands, of_grad, [None] * 4, ctx.needs)
                terms = list(map(total, terms, along))
        return tuple(terms)
