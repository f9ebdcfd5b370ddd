#pragma once

#include <optional>

#include "pullback/context.h"
#include "pullback/scalar.h"
#include "pullback/tensor.h"

namespace pullback {

struct SumOptions {
  Axes axes{};
  bool keepdim = false;
  /// By default int64 for bool and integers, else the input's. It may also be the input's own type
  /// (not bool) or its wide type.
  std::optional<DType> dtype{};
};

void sum(const Context& ctx, const Tensor& x, const SumOptions& options, Tensor* out);
Tensor sum(const Context& ctx, const Tensor& x, const SumOptions& options = {});

/// x + y and x - y, which broadcast. Integers wrap.
void add(const Context& ctx, const Tensor& x, const Tensor& y, Tensor* out);
Tensor add(const Context& ctx, const Tensor& x, const Tensor& y);
void subtract(const Context& ctx, const Tensor& x, const Tensor& y, Tensor* out);
Tensor subtract(const Context& ctx, const Tensor& x, const Tensor& y);

struct ScaleOptions {
  Scalar scale = 1;
  Scalar bias = 0;
  bool bias_after_scale = true;
};

/// scale * x + bias, or scale * (x + bias). Integers take integer values only, and wrap.
void scale(const Context& ctx, const Tensor& x, const ScaleOptions& options, Tensor* out);
Tensor scale(const Context& ctx, const Tensor& x, const ScaleOptions& options);

struct FullOptions {
  std::optional<DType> dtype{};  ///< By default that of a supplied output, else float32.
};

/// Refuses a value that is outside the dtype's range, or has a fraction for an integer dtype.
void full(const Context& ctx, const Shape& shape, const Scalar& value, const FullOptions& options,
          Tensor* out);
Tensor full(const Context& ctx, const Shape& shape, const Scalar& value,
            const FullOptions& options = {});

/// Keeps every bit, unless x and a supplied output are different floats: then it rounds once, to
/// nearest even. With a GPU's context, x or a supplied output may be on the CPU, and x may be on
/// another GPU. A copy to the CPU waits for the stream.
void copy(const Context& ctx, const Tensor& x, Tensor* out);
Tensor copy(const Context& ctx, const Tensor& x);

}  // namespace pullback
