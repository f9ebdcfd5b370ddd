#pragma once

#include <cstdint>

#include "gpu/common/lane.h"
#include "math/format.h"

namespace pullback::gpu {

/// A distance and a row of b as integers, which order neighbours as `nearest` does: NaN first, then
/// by distance, and of equals the lowest row. The order is total, so no method changes a result.
template <class W>
struct alignas(2 * sizeof(W)) Ranked {
  using V = Lane<W>;
  using Bits = Unsigned<sizeof(W)>;
  static constexpr std::uint32_t kNoRow = ~0U;

  std::uint32_t row;
  Bits rank;  ///< 0 for NaN, or else one more than the distance's bits.

  static PULLBACK_DEVICE Ranked of(V distance, std::uint32_t row) {
    return {row, is_nan(distance) ? 0 : to_bits(distance).value + 1};
  }
  static PULLBACK_DEVICE Ranked first() { return {0, 0}; }
  /// No neighbour, which comes after every real one.
  static PULLBACK_DEVICE Ranked none() { return of(math::Format<V>::kInfinity, kNoRow); }

  PULLBACK_DEVICE bool is_real() const { return row != kNoRow; }
  PULLBACK_DEVICE Ranked successor() const { return {is_real() ? row + 1 : row, rank}; }
  PULLBACK_DEVICE std::int64_t index() const { return static_cast<std::int32_t>(row); }
  PULLBACK_DEVICE V distance() const {
    return rank == 0 ? math::Format<V>::kNan : from_bits(Lane<Bits>(rank - 1));
  }

  friend PULLBACK_DEVICE bool operator<(Ranked a, Ranked b) {
    if constexpr (sizeof(W) == 4) {
      return (std::uint64_t{a.rank} << 32 | a.row) < (std::uint64_t{b.rank} << 32 | b.row);
    } else {
      return a.rank < b.rank || (a.rank == b.rank && a.row < b.row);
    }
  }
  friend PULLBACK_DEVICE Ranked earliest(Ranked a, Ranked b) { return either(b < a, b, a); }
  friend PULLBACK_DEVICE Ranked latest(Ranked a, Ranked b) { return either(b < a, a, b); }

 private:
  static PULLBACK_DEVICE Ranked either(bool takes_a, Ranked a, Ranked b) {
    return {takes_a ? a.row : b.row, takes_a ? a.rank : b.rank};
  }
};

}  // namespace pullback::gpu
