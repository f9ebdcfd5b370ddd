#pragma once

#include <cstdint>
#include <optional>

#include "pullback/context.h"
#include "pullback/tensor.h"

namespace pullback {

struct PairwiseGradients {
  Tensor* dx1 = nullptr;
  Tensor* dx2 = nullptr;
  Accumulate accumulate{};
};

struct CdistOptions {
  double p = 2;
  std::optional<DType> dtype{};  ///< Of the result: the inputs' (default) or its wide type.
  bool squared = false;          ///< Needs p = 2.
};

/// The (..., n, m) distances between the rows of x1 (..., n, d) and of x2 (..., m, d). The leading
/// axes broadcast. One of the two may be a 16-bit float beside float32, and the result is float32.
void cdist(const Context& ctx, const Tensor& x1, const Tensor& x2, const CdistOptions& options,
           Tensor* out);
Tensor cdist(const Context& ctx, const Tensor& x1, const Tensor& x2,
             const CdistOptions& options = {});

struct CdistSaved {
  Tensor x1{};
  Tensor x2{};
  Tensor result{};  ///< Optional. In the wide type, it saves the backward a sweep.
};

void cdist_grad(const Context& ctx, const CdistSaved& saved, const Tensor& grad,
                const CdistOptions& options, const PairwiseGradients& out);

struct NearestOptions {
  double p = 2;          ///< Above 0.
  std::int64_t k = 1;    ///< From 1 to m, or more with `lengths2` or `exclude_self`.
  bool squared = false;  ///< Needs p = 2.

  /// Optional int32 or int64 of the batch's shape: how many leading rows of each cloud are real.
  /// One out of range is refused on the CPU, and clamped on a GPU.
  Tensor lengths1{};
  Tensor lengths2{};
  bool exclude_self = false;     ///< Row i of x2 is no neighbour of row i of x1.
  std::optional<DType> dtype{};  ///< Of the distances: the inputs' (default) or its wide type.
};

struct Neighbours {
  Tensor distances{};
  Tensor indices{};
};
struct NearestOutputs {
  Tensor* distances = nullptr;
  Tensor* indices = nullptr;
};

/// For each row of x1, the k smallest of its distances to the rows of x2 in rising order, and their
/// int64 row numbers, both (..., n, k). A NaN comes first, and of equals the lower row number.
/// Where there is no neighbour, the distance is infinite and the row number -1.
void nearest(const Context& ctx, const Tensor& x1, const Tensor& x2, const NearestOptions& options,
             const NearestOutputs& out);
Neighbours nearest(const Context& ctx, const Tensor& x1, const Tensor& x2,
                   const NearestOptions& options = {});

struct NearestSaved {
  Tensor x1{};
  Tensor x2{};
  Tensor indices{};
};

/// Of the options it reads p and `squared`. The indices tell the rest, and -1 adds nothing.
void nearest_grad(const Context& ctx, const NearestSaved& saved, const Tensor& grad,
                  const NearestOptions& options, const PairwiseGradients& out);

}  // namespace pullback
