#pragma once

#include "ops/call.h"

namespace pullback {

/// A complex tensor as reals, with a last axis of 2. Any other tensor as it is. The call is
/// refused if that doubled size overflows.
Tensor as_reals(const Call& call, const Tensor& tensor);

/// The tensor, or if it is complex its reals, as integers of the same size.
Tensor as_bits(const Call& call, const Tensor& tensor);

/// The real (0) or imaginary (1) parts of a complex tensor.
Tensor complex_part(const Call& call, const Tensor& tensor, int part);

/// The same elements under a shape that differs only by axes of extent 1. Undefined stays
/// undefined.
Tensor with_unit_axes(const Tensor& tensor, const Shape& shape);

/// `shape` with leading 1s up to that rank.
Shape padded(const Shape& shape, int rank);

/// A shape and the axes of it that are reduced.
struct Reduced {
  Reduced(const Call& call, const Shape& shape, const Axes& axes, bool keepdim);

  Shape kept;  ///< With the reduced axes as 1s.
  Shape result;
  std::int64_t terms = 1;  ///< For each element of the result.
};

/// Sums `terms` down to `total`, which broadcasts to it. Any dtype.
void sum_down(Call& call, const Tensor& terms, const Tensor& total);

}  // namespace pullback
