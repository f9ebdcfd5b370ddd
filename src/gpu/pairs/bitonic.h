#pragma once

#include <cstdint>

#include "gpu/runtime/platform.h"

namespace pullback::gpu {

/// A step of a bitonic sort, in the form whose comparators all put the smaller key first. So the
/// keys that would pad the count to a power of two never move, and need not exist.
template <class Key>
struct BitonicStep {
  Key* keys;
  std::uint32_t count;
  std::uint32_t merged = 1;  ///< The length of the sorted runs that are being merged in pairs.
  std::uint32_t gap = 1;     ///< The step of that merge: from `merged` down to 1.

  PULLBACK_DEVICE std::uint32_t low_of(std::uint32_t comparator) const {
    return comparator + (comparator & ~(gap - 1));
  }

  PULLBACK_DEVICE void compare(std::uint32_t comparator) const {
    const std::uint32_t low = low_of(comparator);
    const std::uint32_t high = gap == merged ? low ^ (2 * gap - 1) : low + gap;
    if (high >= count) return;
    const Key first = keys[low];
    const Key second = keys[high];
    if (second < first) {
      keys[low] = second;
      keys[high] = first;
    }
  }

  /// The share of one among so many threads.
  PULLBACK_DEVICE void take(int rank, int threads) const {
    PULLBACK_ROLLED
    for (std::uint32_t at = rank; low_of(at) < count; at += threads) compare(at);
  }

  PULLBACK_DEVICE void advance() { gap = gap == 1 ? merged *= 2 : gap / 2; }
};

}  // namespace pullback::gpu
