#include "pullback/shape.h"

#include "core/message.h"

namespace pullback {

void Dims::refuse_rank(std::int64_t rank) {
  fail(ErrorCode::InvalidArgument, "the rank must be at most ", kMaxRank, ", got ", rank, " axes");
}

Dims Dims::filled(int size, std::int64_t value) {
  Dims dims;
  while (dims.size() < size) dims.push_back(value);
  return dims;
}

void Dims::insert(int axis, std::int64_t value) {
  push_back(value);
  std::rotate(begin() + axis, end() - 1, end());
}

void Dims::erase(int axis) {
  std::rotate(begin() + axis, begin() + axis + 1, end());
  --size_;
}

std::int64_t element_count(const Shape& shape) {
  // The other extents of an empty shape must not overflow either, since its strides use them.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail(ErrorCode::InvalidArgument, "shape ", shape, " has a negative extent");
    empty |= extent == 0;
    if (extent != 0 && __builtin_mul_overflow(count, extent, &count)) {
      fail(ErrorCode::InvalidArgument, "the size of shape ", shape, " overflows 64 bits");
    }
  }
  return empty ? 0 : count;
}

Strides row_major_strides(const Shape& shape) {
  element_count(shape);
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace pullback
