#include "math/constants.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

namespace pullback::math {
namespace {

template <class W>
Exponent<W> split(double exponent) {
  constexpr int kBinaryExponentBits = std::is_same_v<W, float> ? 9 : 12;  // Of a quotient.
  constexpr int kDropped = 53 - std::numeric_limits<W>::digits + kBinaryExponentBits;
  // The lower limit keeps the sign, which decides the powers of 0 and infinity.
  exponent =
      std::copysign(std::clamp(std::abs(exponent), 1 / kHugeExponent, kHugeExponent), exponent);
  const auto head =
      std::bit_cast<double>(std::bit_cast<std::uint64_t>(exponent) >> kDropped << kDropped);
  const bool steep = std::abs(exponent) >= kSteepExponent;
  constexpr double kLowest = std::numeric_limits<W>::min_exponent + 26;
  const auto lowest_base = static_cast<int>(kLowest / std::max(exponent, 1.0));
  const double least_easy_base =
      steep ? 2 : std::bit_cast<double>(std::uint64_t(1023 + lowest_base) << 52);
  return {static_cast<W>(exponent), static_cast<W>(head), static_cast<W>(exponent - head),
          static_cast<W>(least_easy_base), steep};
}

}  // namespace

template <class W>
Constants<W> constants_for(const Parameters& parameters) {
  Constants<W> c{};
  if constexpr (std::is_integral_v<W>) {
    c.scale = static_cast<W>(parameters.integer_scale);
    c.bias = static_cast<W>(parameters.integer_bias);
  } else {
    c.scale = static_cast<W>(parameters.scale);
    c.scale_imag = static_cast<W>(parameters.scale_imag);
    c.bias = static_cast<W>(parameters.bias);
    c.bias_imag = static_cast<W>(parameters.bias_imag);
    const auto [limit, below_limit, alpha, inverse_alpha, offset] = parameters.gated;
    c.gated = {W(limit), W(below_limit), W(alpha), W(inverse_alpha), W(offset)};

    const double p = parameters.p;
    c.p = split<W>(p);
    c.size_of_p = split<W>(std::abs(p));
    c.slope_power = split<W>(p < 0 ? 1 - p : p - 1);
    c.inverse_p = split<W>(1 / p);
    if (std::abs(p) > 1 / kHugeExponent && std::abs(p) < kHugeExponent) {
      // What the division rounded off, which the logarithm of a total would magnify.
      c.inverse_p.tail += static_cast<W>(std::fma(-p, 1 / p, 1) / p);
    }
    c.integer_p = static_cast<int>(std::clamp(p, 0.0, 1024.0));
    // Each term is off by at most the smallest normal number. All of them make eps / 8 of this.
    using Limits = std::numeric_limits<W>;
    c.smallest_safe_total =
        static_cast<W>(parameters.terms) * (8 * Limits::min() / Limits::epsilon());
  }
  c.squared = parameters.squared;
  c.multiply = parameters.multiply;
  c.from_output = parameters.from_output;
  c.bias_first = parameters.bias_first;
  c.precision = parameters.precision;
  return c;
}

template Constants<float> constants_for(const Parameters&);
template Constants<double> constants_for(const Parameters&);
template Constants<std::uint32_t> constants_for(const Parameters&);
template Constants<std::uint64_t> constants_for(const Parameters&);

}  // namespace pullback::math
