#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <variant>

namespace pullback {

/// An attribute that holds any int64, double or complex exactly.
class Scalar {
 public:
  using Value = std::variant<std::int64_t, double, std::complex<double>>;

  Scalar() = default;
  template <std::integral T>
  Scalar(T value) : value_(static_cast<std::int64_t>(value)) {
    if constexpr (std::numeric_limits<T>::digits > 63) {
      if (static_cast<std::int64_t>(value) < 0) value_ = static_cast<double>(value);
    }
  }
  template <std::floating_point T>
  Scalar(T value) : value_(static_cast<double>(value)) {}
  template <std::floating_point T>
  Scalar(std::complex<T> value) : value_(std::complex<double>(value)) {}

  const Value& value() const { return value_; }

 private:
  Value value_;
};

std::string to_string(const Scalar& scalar);

}  // namespace pullback
