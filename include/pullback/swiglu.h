#pragma once

#include "pullback/context.h"
#include "pullback/tensor.h"

namespace pullback {

/// silu(x) * y. If y is undefined, x is packed: the first half of its last axis is the gate and
/// the second half is y.
void swiglu(const Context& ctx, const Tensor& x, const Tensor& y, Tensor* out);
Tensor swiglu(const Context& ctx, const Tensor& x, const Tensor& y = {});

struct SwigluSaved {
  Tensor x{};
  Tensor y{};
};

/// If x is packed, dx holds both halves and dy is left alone.
void swiglu_grad(const Context& ctx, const SwigluSaved& saved, const Tensor& grad,
                 const Gradients& out);

}  // namespace pullback
