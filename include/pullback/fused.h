#pragma once

#include <cstdint>
#include <optional>

#include "pullback/context.h"
#include "pullback/functors.h"
#include "pullback/tensor.h"

namespace pullback {

struct FusedOptions {
  Functors functors;
  /// Absent or -1: NumPy's broadcasting. Otherwise the smaller operand drops its trailing 1s and
  /// starts at this axis of the other.
  std::optional<std::int64_t> axis{};
  std::optional<double> scale{};  ///< Required by the activation "scale", and otherwise ignored.
};

struct FusedOutputs {
  Tensor* result = nullptr;
  Tensor* intermediate = nullptr;  ///< U(y) in y's shape, or x op y in the result's.
};

/// U(x op y) or x op U(y).
void fused_elemwise_activation(const Context& ctx, const Tensor& x, const Tensor& y,
                               const FusedOptions& options, const FusedOutputs& out);
Tensor fused_elemwise_activation(const Context& ctx, const Tensor& x, const Tensor& y,
                                 const FusedOptions& options);

/// x and y are always given, but may be Tensor::shape_only: see Functors::backward_needs.
struct FusedSaved {
  Tensor x{};
  Tensor y{};
  Tensor result{};
  Tensor intermediate{};
};

struct FusedGradients {
  Tensor* dx = nullptr;
  Tensor* dy = nullptr;
  Tensor* dintermediate = nullptr;
  Accumulate accumulate{};
};

void fused_elemwise_activation_grad(const Context& ctx, const FusedSaved& saved, const Tensor& grad,
                                    const FusedOptions& options, const FusedGradients& out);

/// How two operands line up.
struct FusedBroadcast {
  Shape result{};
  Shape x{};  ///< Padded with 1s to the result's rank.
  Shape y{};
  Dims x_summed_axes{};  ///< The axes of the result that dx is summed over.
  Dims y_summed_axes{};
};

FusedBroadcast fused_broadcast(const Shape& x, const Shape& y,
                               std::optional<std::int64_t> axis = {});

}  // namespace pullback
