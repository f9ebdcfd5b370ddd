#pragma once

#include <cstdint>

#include "math/lanes.h"

namespace pullback::math {

/// Rounds a double to odd, to 13 bits after the point. That is two more than a 16-bit float needs
/// to round as the double would, and few enough for a float to hold, even among its subnormals.
template <class V>
PULLBACK_MATH V round_to_odd(V x) {
  constexpr std::uint64_t kDropped = (std::uint64_t{1} << (52 - 13)) - 1;
  const auto bits = to_bits(x);
  return from_bits((bits | ((bits & kDropped) + kDropped)) & ~kDropped);
}

}  // namespace pullback::math
