#pragma once

#include "pullback/context.h"
#include "pullback/tensor.h"

namespace pullback {

struct RopeOptions {
  bool interleaved = false;  ///< Pair i is elements (2i, 2i + 1), and not (i, i + h).
};

/// Turns each pair (a, b) of x's last axis into (a cos - b sin, b cos + a sin). The tables have one
/// entry for each of h pairs, and x's dtype or its wide type. Their leading axes broadcast to x's.
/// Elements past the first 2h are copied.
void rope(const Context& ctx, const Tensor& x, const Tensor& cos, const Tensor& sin,
          const RopeOptions& options, Tensor* out);
Tensor rope(const Context& ctx, const Tensor& x, const Tensor& cos, const Tensor& sin,
            const RopeOptions& options = {});

struct RopeSaved {
  Tensor cos{};
  Tensor sin{};
};

void rope_grad(const Context& ctx, const RopeSaved& saved, const Tensor& grad,
               const RopeOptions& options, const Gradient& out);

}  // namespace pullback
