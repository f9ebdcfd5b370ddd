#include "reference/reference.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "support/indexing.h"

namespace pullback::test {
namespace {

std::string summary(const Array& array, DType dtype) {
  return array.defined() ? std::string(name(dtype)) + to_string(array.shape()) : "nothing";
}

std::string first_difference(const Array& actual, const Array& exact) {
  const auto bytes = actual.bytes();
  const auto byte = std::mismatch(bytes.begin(), bytes.end(), exact.bytes().begin()).first;
  const Index number = (byte - bytes.begin()) / (std::ssize(bytes) / actual.numbers());
  std::ostringstream text;
  text << std::setprecision(20) << "number " << number << " is " << actual[number]
       << ", not the bits of " << exact[number];
  return text.str();
}

}  // namespace

Real Bounded::tolerance(DType dtype) const {
  if (is_integer(dtype)) return slack;
  const Format& wide = format_of(wide_type(dtype));
  const Real size = std::abs(value) + sensitivity;
  const Real allowance = slack + 2 * wide.smallest_subnormal();
  if (size_of(dtype) == 2) return format_of(dtype).ulp(value) / 2 + 0x1p-13L * size + allowance;
  return 8 * (wide.digits == 24 ? 0x1p-23L : 0x1p-52L) * size + allowance;
}

bool Bounded::allows(Real actual, DType dtype) const {
  if (std::isinf(slack) || actual == value) return true;
  if (!std::isfinite(value)) return std::isnan(value) && std::isnan(actual);
  if (std::isinf(actual)) {
    const Real farthest = value + std::copysign(tolerance(dtype), actual);
    return round_to(dtype, farthest) == actual;
  }
  return std::abs(actual - value) <= tolerance(dtype);
}

Expected::Expected(DType dtype, const Shape& shape)
    : exact_(Array::shape_only(shape)),
      numbers_(exact_.size() * (is_complex(dtype) ? 2 : 1)),
      dtype_(dtype) {}

Expected Expected::added_to(const Array& held) const {
  Expected sum(held.dtype(), held.shape());
  Array wrapped = held;
  for (Index i = 0; i < held.numbers(); ++i) {
    sum[i] = exact_.has_values() ? Bounded{exact_[i], std::abs(exact_[i])} : numbers_.at(i);
    sum[i] += {held[i], std::abs(held[i])};
    if (!is_integer(held.dtype())) continue;
    const auto bits = [](Real whole) { return std::uint64_t(static_cast<Index>(whole)); };
    const Real gradient = exact_.has_values() ? exact_[i] : numbers_[i].value;
    wrapped.set(i, static_cast<Index>(bits(gradient) + bits(held[i])));
  }
  return is_integer(held.dtype()) ? Expected(wrapped) : sum;
}

std::string Expected::fault_in(const Array& actual) const {
  const std::string wanted = summary(exact_, exact_.has_values() ? exact_.dtype() : dtype_);
  const std::string got = summary(actual, actual.dtype());
  if (got != wanted) return "got " + got + ", not " + wanted;
  if (exact_.has_values()) return actual == exact_ ? "" : first_difference(actual, exact_);

  std::ostringstream text;
  Index wrong = 0;
  for (Index i = 0; i < std::ssize(numbers_); ++i) {
    const Bounded& number = numbers_[i];
    if (number.allows(actual[i], dtype_) || ++wrong > 3) continue;
    text << std::setprecision(18) << "number " << i << " is " << actual[i] << ", not "
         << number.value << std::setprecision(3) << ": "
         << std::abs(actual[i] - number.value) / number.tolerance(dtype_) << " times the bound\n";
  }
  if (wrong > 0) text << wrong << " of " << numbers_.size() << " are wrong";
  return text.str();
}

std::vector<Expected> reference(const Call& call) {
  for (const char* family : {"swiglu", "fused"}) {
    if (call.op.starts_with(family)) return gated_reference(call);
  }
  for (const char* family : {"p_norm", "dist", "cdist", "nearest"}) {
    if (call.op.starts_with(family)) return distance_reference(call);
  }
  if (call.op.starts_with("gated")) return gated_unit_reference(call);
  if (call.op.starts_with("rope")) return rope_reference(call);
  if (call.op.starts_with("cross_entropy")) return cross_entropy_reference(call);
  if (call.is_normalization()) return normalization_reference(call);
  std::vector<Expected> outputs;
  outputs.push_back(basic_reference(call));
  return outputs;
}

Groups::Groups(const Shape& shape, const Call& call) : shape_(shape) {
  std::vector<int> reduced_axes;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const auto is_this_axis = [&](Index named) {
      return named == axis || named == axis - shape.size();
    };
    const bool reduced = !call.has("axis") || std::any_of(call.dims("axis").begin(),
                                                          call.dims("axis").end(), is_this_axis);
    (reduced ? reduced_axes : kept_axes_first_).push_back(axis);
    (reduced ? length : count) *= shape[axis];
    if (!reduced || call.integer("keepdim", 0) != 0) result.push_back(reduced ? 1 : shape[axis]);
  }
  kept_axes_first_.insert(kept_axes_first_.end(), reduced_axes.begin(), reduced_axes.end());
}

std::vector<Index> Groups::members_in(const Shape& operand) const {
  const Strides strides = broadcast_strides(operand, shape_);
  Shape ordered_shape;
  Strides ordered_strides;
  for (const int axis : kept_axes_first_) {
    ordered_shape.push_back(shape_[axis]);
    ordered_strides.push_back(strides[axis]);
  }
  return offsets(ordered_shape, ordered_strides);
}

}  // namespace pullback::test
