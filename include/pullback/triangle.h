#pragma once

#include <cstdint>

#include "pullback/context.h"
#include "pullback/tensor.h"

namespace pullback {

struct TriangleOptions {
  std::int64_t diagonal = 0;
};

/// On the last two axes, keeps the elements with column - row <= diagonal and zeroes the rest.
void tril(const Context& ctx, const Tensor& x, const TriangleOptions& options, Tensor* out);
Tensor tril(const Context& ctx, const Tensor& x, const TriangleOptions& options = {});
void tril_grad(const Context& ctx, const Tensor& grad, const TriangleOptions& options,
               const Gradient& out);

/// The same with column - row >= diagonal.
void triu(const Context& ctx, const Tensor& x, const TriangleOptions& options, Tensor* out);
Tensor triu(const Context& ctx, const Tensor& x, const TriangleOptions& options = {});
void triu_grad(const Context& ctx, const Tensor& grad, const TriangleOptions& options,
               const Gradient& out);

struct TrilTriuOptions {
  std::int64_t diagonal = 0;
  bool lower = true;
};

/// tril or triu, chosen at run time.
void tril_triu(const Context& ctx, const Tensor& x, const TrilTriuOptions& options, Tensor* out);
Tensor tril_triu(const Context& ctx, const Tensor& x, const TrilTriuOptions& options = {});
void tril_triu_grad(const Context& ctx, const Tensor& grad, const TrilTriuOptions& options,
                    const Gradient& out);

}  // namespace pullback
