#pragma once

#include "pullback/shape.h"

namespace pullback {

/// Counts through the indices of a shape that is not empty, the last axis fastest.
class Odometer {
 public:
  explicit Odometer(const Shape& extents, std::int64_t start = 0)
      : extents_(extents), index_(extents) {
    for (int axis = extents.size() - 1; axis >= 0; --axis) {
      index_[axis] = start == 0 ? 0 : start % extents[axis];
      if (start != 0) start /= extents[axis];
    }
  }

  bool done() const { return done_; }
  std::int64_t operator[](int axis) const { return index_[axis]; }

  /// `strides` may go on for more axes than the shape has.
  std::int64_t offset(const Strides& strides) const {
    std::int64_t offset = 0;
    for (int axis = 0; axis < index_.size(); ++axis) offset += index_[axis] * strides[axis];
    return offset;
  }

  void advance() {
    for (int axis = index_.size() - 1; axis >= 0; --axis) {
      if (++index_[axis] < extents_[axis]) return;
      index_[axis] = 0;
    }
    done_ = true;
  }

 private:
  Shape extents_;
  Dims index_;
  bool done_ = false;
};

}  // namespace pullback
