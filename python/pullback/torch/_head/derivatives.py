"""Forward mode and second derivatives, by the chain rule through all the logits at once."""

import torch
from torch import Tensor

from pullback._autodiff import head
from pullback._autodiff.head import Operands, Options
from pullback._autodiff.terms import only, total
from pullback._ops.cross_entropy import CrossEntropy
from pullback._types import Arrays, Flags
from pullback.torch._framework import TORCH


def _product(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    """It has the factors' dtype, under autocast too."""
    return None if a is None or b is None else (a @ b).to(a.dtype)


class Derivatives:
    """Along a direction for each trained operand. Some direction is not None."""

    def __init__(
        self, operands: Operands, dtype: torch.dtype, options: Options, directions: Arrays
    ) -> None:
        self.op, self.operands = CrossEntropy(**options), operands
        labels = operands.labels.reshape(operands.labels.numel())
        counted = head.counted_rows(TORCH, labels, options)[:, None]

        def as_matrices(arrays: Arrays) -> Arrays:
            hidden, *rest = (x if x is None else x.to(TORCH.wide_type(dtype)) for x in arrays)
            if hidden is not None:
                hidden = hidden.reshape(labels.shape[0], hidden.shape[-1]).where(counted, 0)
            return hidden, *rest

        self.hidden, self.weight, bias, class_weight = as_matrices(operands.trained)
        self.uhidden, self.uweight, ubias, uclass_weight = as_matrices(directions)
        logits = total(_product(self.hidden, self.weight.T), bias)
        ulogits = total(
            _product(self.uhidden, self.weight.T),
            None if self.uweight is None else _product(self.hidden, self.uweight.T),
            None if ubias is None else ubias.expand_as(logits),
        )
        self.saved = logits, labels, class_weight, None
        self.directions = ulogits, None, uclass_weight

    def tangent(self) -> Tensor:
        (change,) = self.op.tangent(TORCH, self.saved, self.directions)
        return change if self.op.couples_rows() else change.reshape(self.operands.labels.shape)

    def hvp(self, grad: Tensor, needs: Flags) -> Arrays:
        """Each gradient's derivative, in the wide type."""
        grads = (grad if self.op.couples_rows() else grad.reshape(grad.numel()),)
        change, _, of_class_weight = self.op.hvp(TORCH, self.saved, grads, self.directions)
        dlogits = TORCH.backward(self.op, self.saved, grads, (True, False, False))[0]
        of_hidden = of_weight = None
        if needs[0]:
            of_hidden = total(_product(change, self.weight), _product(dlogits, self.uweight))
            of_hidden = of_hidden.reshape(self.operands.hidden.shape)
        if needs[1]:
            of_weight = total(_product(change.T, self.hidden), _product(dlogits.T, self.uhidden))
        if needs[3] and of_class_weight is None:  # The loss is linear in it.
            of_class_weight = torch.zeros_like(self.saved[2])
        return of_hidden, of_weight, *only(needs[2:], (change.sum(0), of_class_weight))
