#pragma once

#include "gpu/pairs/patches.h"
#include "pullback/device.h"

namespace pullback::gpu {

/// The patch that a block measures. Every choice gives the same bits.
struct Measuring {
  int height;
  int width;
  int lanes;  ///< That share a pair. 0 for tiles in shared memory.

  /// For launches with at most so many points of a.
  static Measuring of(const Pairs& pairs, std::int64_t most_rows);

  /// `patches` have this size, and `out` for their third operand. `shift` is added to its offsets.
  void enqueue(const Pairs& pairs, const Patches& patches, const Operand& out, std::int64_t shift,
               Stream stream) const;
};

template <class W>
struct DistancesArgs {
  Points<W> points;
  Patches patches;
  Matrix out;
  std::int64_t shift = 0;
  int lanes = 0;
  Matrix ties_with{};

  PULLBACK_DEVICE void write(const Patch& patch, std::int64_t i, std::int64_t j,
                             Lane<W> value) const {
    out.set(patch.origin[kThird] + shift, i, j, value);
  }
};

}  // namespace pullback::gpu
