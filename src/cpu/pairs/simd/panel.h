#pragma once

#include "cpu/pairs/points.h"
#include "cpu/pairs/simd/metric.h"
#include "cpu/tiles/staging.h"
#include "plan/axes.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

template <class W>
bool lies_ready(const MatrixView& points) {
  return points.dtype == dtype_of<W>() && points.column_stride == sizeof(W);
}

/// `count` coordinates of a point from `start` on, as W: where they lie, or else in the Buffer.
template <class W>
PULLBACK_SIMD inline const W* coordinates(const MatrixView& points, const std::byte* point,
                                          std::int64_t start, std::int64_t count, W* buffer) {
  point += start * points.column_stride;
  if (HWY_LIKELY(lies_ready<W>(points))) return reinterpret_cast<const W*>(point);
  if (points.dtype == dtype_of<W>() && count < 8) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(buffer + i, point + i * points.column_stride, sizeof(W));
    }
  } else {
    load_tile(kTarget, {const_cast<std::byte*>(point), 0, points.column_stride, points.dtype}, 1,
              count, dtype_of<W>(), reinterpret_cast<std::byte*>(buffer));
  }
  return buffer;
}

/// a - b, and zeros to the end of its last vector.
template <class W>
PULLBACK_SIMD inline void subtract(const W* a, const W* b, std::int64_t count, W* to) {
  using One = Vector<W>;
  std::int64_t i = 0;
  for (; i + One::kLanes <= count; i += One::kLanes)
    (One::load(a + i) - One::load(b + i)).store(to + i);
  if (i == count) return;
  One(0).store(to + i);
  for (; i < count; ++i) to[i] = a[i] - b[i];
}

/// Writes `depth` coordinates from `start` on of the cloud's first block of points as a panel,
/// which needs three rows of slack. Lanes past the cloud's end repeat its last point.
///
/// Meanwhile it prefetches as much as it reads, if it is given a Lookahead.
template <class W>
void pack_panel(const Cloud& cloud, std::int64_t d, std::int64_t start, std::int64_t depth,
                W* panel, Lookahead* ahead = nullptr);

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
