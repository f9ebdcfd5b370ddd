#pragma once

#include <cmath>
#include <limits>

#include "ops/call.h"

// What the ops over rows check alike.
namespace pullback {

/// A tensor as rows along its last axis.
struct RowsOf {
  RowsOf(Call& call, const char* name, const Tensor& x)
      : dtype(call.read(name, x, Accepts::Floats)), shape(x.shape()) {
    if (x.rank() == 0) call.refuse(name, " must have at least one axis, got shape ", shape);
    width = shape.back();
    shape.erase(shape.size() - 1);
    call.named([&] { return element_count(shape); });
  }

  /// An optional input with a value for each column.
  void read_weight(Call& call, const char* name, const Tensor& weight) const {
    if (!weight.defined()) return;
    call.read_wide_or_same(name, weight);
    call.expect_shape(name, weight, {width});
  }

  DType dtype;
  Shape shape;  ///< Of the leading axes.
  std::int64_t width = 0;
};

enum class Sign : std::uint8_t { Any, NotNegative, Positive };

/// An attribute as a number of the dtype's wide type, in which it must be finite.
inline double wide_attribute(const Call& call, const char* name, double value, DType dtype,
                             Sign sign = Sign::Any) {
  const double wide = dtype == DType::Float64 ? value : static_cast<float>(value);
  const double smallest = dtype == DType::Float64 ? std::numeric_limits<double>::min()
                                                  : std::numeric_limits<float>::min();
  if (!std::isfinite(wide) || (sign == Sign::NotNegative && value < 0) ||
      (sign == Sign::Positive && wide < smallest)) {
    call.refuse(name, " must be a finite ", wide_type(dtype),
                sign == Sign::Any        ? ""
                : sign == Sign::Positive ? " above 0"
                                         : " and not negative",
                ", got ", Scalar(value));
  }
  return wide;
}

}  // namespace pullback
