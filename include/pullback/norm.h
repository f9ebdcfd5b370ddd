#pragma once

#include <optional>

#include "pullback/context.h"
#include "pullback/tensor.h"

namespace pullback {

struct NormOptions {
  double p = 2;  ///< Anything but NaN. 0 counts the non-zeros, and infinities give max and min.
  Axes axes{};
  bool keepdim = false;
  std::optional<DType> dtype{};  ///< Of the result: the input's (default) or its wide type.
};

/// (sum |x|^p)^(1/p) over the axes.
void p_norm(const Context& ctx, const Tensor& x, const NormOptions& options, Tensor* out);
Tensor p_norm(const Context& ctx, const Tensor& x, const NormOptions& options = {});

/// The p_norm of x - y, which broadcast. The difference is never stored.
void dist(const Context& ctx, const Tensor& x, const Tensor& y, const NormOptions& options,
          Tensor* out);
Tensor dist(const Context& ctx, const Tensor& x, const Tensor& y, const NormOptions& options = {});

/// The forward's result is optional. In the wide type, it saves the backward a sweep.
struct NormSaved {
  Tensor x{};
  Tensor result{};
};
struct DistSaved {
  Tensor x{};
  Tensor y{};
  Tensor result{};
};

/// `grad` has the result's shape, and the input's dtype or its wide type.
void p_norm_grad(const Context& ctx, const NormSaved& saved, const Tensor& grad,
                 const NormOptions& options, const Gradient& out);
void dist_grad(const Context& ctx, const DistSaved& saved, const Tensor& grad,
               const NormOptions& options, const Gradients& out);

}  // namespace pullback
