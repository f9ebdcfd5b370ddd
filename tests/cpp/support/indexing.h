#pragma once

#include <vector>

#include "support/array.h"

namespace pullback::test {

Index product(const Shape& shape);
Strides dense_strides(const Shape& shape);
Shape padded_to_rank(Shape shape, int rank);

/// NumPy's rule, for shapes that are known to broadcast.
Shape broadcast(const Shape& a, const Shape& b);

/// The offset of every element of a view, in row-major order.
std::vector<Index> offsets(const Shape& shape, const Strides& strides);

/// The elements that a view reaches, relative to its first.
struct Reach {
  Index before = 0;
  Index length = 0;
};

Reach reach_of(const Shape& shape, const Strides& strides);

/// The strides that read a row-major array of shape `from` as one of shape `to`.
Strides broadcast_strides(const Shape& from, const Shape& to);

/// For each element of `to`, the element of `from` that is broadcast to it.
inline std::vector<Index> sources(const Shape& from, const Shape& to) {
  return offsets(to, broadcast_strides(from, to));
}

}  // namespace pullback::test
