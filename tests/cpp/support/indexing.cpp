#include "support/indexing.h"

#include <algorithm>
#include <cstdlib>

namespace pullback::test {

Index product(const Shape& shape) {
  Index count = 1;
  for (const Index extent : shape) count *= extent;
  return count;
}

Strides dense_strides(const Shape& shape) {
  Strides strides = shape;
  Index stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

Shape padded_to_rank(Shape shape, int rank) {
  while (shape.size() < rank) shape.insert(0, 1);
  return shape;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = padded_to_rank(a, b.size());
  const Shape other = padded_to_rank(b, a.size());
  for (int axis = 0; axis < result.size(); ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
  }
  return result;
}

std::vector<Index> offsets(const Shape& shape, const Strides& strides) {
  std::vector<Index> result(product(shape));
  if (result.empty()) return result;
  Index done = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    for (Index i = done; i < done * shape[axis]; ++i) result[i] = result[i - done] + strides[axis];
    done *= shape[axis];
  }
  return result;
}

Reach reach_of(const Shape& shape, const Strides& strides) {
  if (product(shape) == 0) return {};
  Reach reach{0, 1};
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Index span = (shape[axis] - 1) * strides[axis];
    reach.before += std::max<Index>(-span, 0);
    reach.length += std::abs(span);
  }
  return reach;
}

Strides broadcast_strides(const Shape& from, const Shape& to) {
  const Shape padded = padded_to_rank(from, to.size());
  Strides strides = dense_strides(padded);
  for (int axis = 0; axis < to.size(); ++axis) {
    if (padded[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

}  // namespace pullback::test
