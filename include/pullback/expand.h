#pragma once

#include "pullback/context.h"
#include "pullback/tensor.h"

namespace pullback {

/// Repeats x along its axes of extent 1 and any new leading ones. -1 keeps an extent. The result
/// is a real array, not a view.
void expand(const Context& ctx, const Tensor& x, const Shape& shape, Tensor* out);
Tensor expand(const Context& ctx, const Tensor& x, const Shape& shape);

/// Expands x to the shape of y, which may be Tensor::shape_only.
void expand_as(const Context& ctx, const Tensor& x, const Tensor& y, Tensor* out);
Tensor expand_as(const Context& ctx, const Tensor& x, const Tensor& y);

struct ExpandSaved {
  Tensor x{};  ///< Only its shape is used.
};

/// Sums `grad` down to the shape of x.
void expand_grad(const Context& ctx, const ExpandSaved& saved, const Tensor& grad,
                 const Gradient& out);
void expand_as_grad(const Context& ctx, const ExpandSaved& saved, const Tensor& grad,
                    const Gradient& out);

}  // namespace pullback
