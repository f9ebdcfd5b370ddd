#pragma once

#include <optional>
#include <string>

#include "pullback/context.h"
#include "pullback/tensor.h"

namespace pullback {

struct GatedOptions {
  std::string activation = "silu";  ///< One of Functors::activations(), but not "scale".
  bool interleaved = false;         ///< A packed x has the gate in its even elements.
  std::optional<double> limit{};
  double alpha = 1;
  double offset = 0;
};

/// U(alpha a) / alpha * (b + offset), with a = min(x, limit) and b = clamp(y, -limit, limit). If y
/// is undefined, x is packed as for swiglu, or interleaved.
void gated(const Context& ctx, const Tensor& x, const Tensor& y, const GatedOptions& options,
           Tensor* out);
Tensor gated(const Context& ctx, const Tensor& x, const Tensor& y = {},
             const GatedOptions& options = {});

struct GatedSaved {
  Tensor x{};
  Tensor y{};
};

/// At and past a limit, that input's gradient is 0. If x is packed, so is dx, and dy is left alone.
void gated_grad(const Context& ctx, const GatedSaved& saved, const Tensor& grad,
                const GatedOptions& options, const Gradients& out);

}  // namespace pullback
