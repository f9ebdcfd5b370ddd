#include <bit>
#include <cmath>

#include "pullback/dtype.h"

namespace pullback {
namespace {

/// Rounds straight from double, in integers: by way of float it would round twice.
template <int kMantissaBits>
std::uint16_t round_to_16_bits(double value) {
  constexpr int kBias = (1 << (14 - kMantissaBits)) - 1;
  constexpr std::uint64_t kInfinity = std::uint64_t{2 * kBias + 1} << kMantissaBits;
  constexpr std::uint64_t kHiddenBit = std::uint64_t{1} << 52;

  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = bits >> 63 << 15;
  if (std::isnan(value)) return static_cast<std::uint16_t>(sign | kInfinity | kInfinity >> 1);

  const int exponent = static_cast<int>(bits >> 52 & 0x7FF) - 1023 + kBias;
  const int dropped = std::min(52 - kMantissaBits + std::max(1 - exponent, 0), 63);
  const std::uint64_t significand = (bits & (kHiddenBit - 1)) | kHiddenBit;
  const std::uint64_t just_under_half = (std::uint64_t{1} << (dropped - 1)) - 1;
  const std::uint64_t rounded =
      (significand + just_under_half + (significand >> dropped & 1)) >> dropped;
  // The hidden bit, and any carry, add into the exponent.
  const auto field = static_cast<std::uint64_t>(std::max(exponent - 1, 0)) << kMantissaBits;
  return static_cast<std::uint16_t>(sign | std::min(field + rounded, kInfinity));
}

}  // namespace

Float16 Float16::from(double value) { return {round_to_16_bits<10>(value)}; }
BFloat16 BFloat16::from(double value) { return {round_to_16_bits<7>(value)}; }

Float16::operator float() const {
  const std::uint32_t magnitude = bits & 0x7FFFU;
  const std::uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  const float value = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                        : std::bit_cast<float>((magnitude << 13) + (rebias << 23));
  return bits == magnitude ? value : -value;
}

BFloat16::operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

}  // namespace pullback
