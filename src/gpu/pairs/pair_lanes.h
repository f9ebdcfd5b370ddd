#pragma once

#include "gpu/common/shuffles.h"
#include "gpu/pairs/measure.h"
#include "gpu/tiles/pack.h"

namespace pullback::gpu {

/// The team of measure.h for too few points to fill a tile, where memory is the limit. An aligned
/// run of lanes has one pair, and each takes a run of coordinates, so together they read whole
/// lines. With kPacks, aligned runs are loaded 16 bytes at a time.
template <class W, bool kPacks>
class PairLanes {
  using V = Lane<W>;

 public:
  using Grid = std::array<V, 1>;

  PULLBACK_DEVICE PairLanes(const Points<W>& points, typename Points<W>::Pair pair, int lanes)
      : points_(points), pair_(pair), lanes_(lanes), lane_(thread_index() & (lanes - 1)) {}

  /// Every lane has the same totals, and so the same condition.
  static PULLBACK_DEVICE bool any(bool condition) { return condition; }

  template <class ReduceOp, class Step>
  PULLBACK_DEVICE Grid reduce(const Step& step) const {
    constexpr int kRuns = kDepth / kRun;
    const bool is_packed =
        kPacks && lies_packed(points_.a, pair_.a) && lies_packed(points_.b, pair_.b);
    // Only the first lane of a slab has its sum, and only the leader has the total.
    auto total = math::Total<ReduceOp, V>::zero();
    PULLBACK_ROLLED
    for (std::int64_t first = 0; first < points_.d; first += lanes_ * kRun) {
      const int runs = (count_below(points_.d, first, lanes_ * kRun) + kRun - 1) / kRun;
      const V run = reduce_run<ReduceOp>(first + lane_ * kRun, is_packed, step);
      V slab = run;
      PULLBACK_UNROLLED
      for (int other = 1; other < kRuns; ++other) {
        if (other < runs) slab = ReduceOp::combine(slab, V(shuffle_xor(run.value, other, lanes_)));
      }
      total.add(slab);
      PULLBACK_ROLLED
      for (int other = kRuns; other < runs; other += kRuns) {
        total.add(V(shuffle_xor(slab.value, other, lanes_)));
      }
    }
    return {butterfly<Leader>(total.value(), lanes_)};
  }

 private:
  struct Leader {
    static PULLBACK_DEVICE V exchange(V own, int distance, int lanes) {
      const V other = shuffle_xor(own.value, distance, lanes);
      return select((thread_index() & distance) != 0, other, own);
    }
  };

  static PULLBACK_DEVICE bool lies_packed(const Matrix& matrix, std::int64_t point) {
    return matrix.column_stride == matrix.encoding.bytes &&
           reinterpret_cast<std::uintptr_t>(matrix.data + point) % kPackBytes == 0;
  }

  static PULLBACK_DEVICE std::array<V, kRun> load_run(const Matrix& matrix, std::int64_t point,
                                                      std::int64_t first) {
    std::array<V, kRun> values;
    with_unsigned<2, 4>(matrix.encoding.bytes, [&]<class Unit>(Unit) {
      const auto pack =
          *reinterpret_cast<const Pack<sizeof(Unit), kRun>*>(matrix.at(point, 0, first));
      const DType dtype = sizeof(Unit) == 4 ? DType::Float32 : matrix.encoding.dtype;
      PULLBACK_UNROLLED
      for (int at = 0; at < kRun; ++at) values[at] = decode<W>(pack.get(at), dtype);
    });
    return values;
  }

  template <class ReduceOp, class Step>
  PULLBACK_DEVICE V reduce_run(std::int64_t first, bool is_packed, const Step& step) const {
    const int count = count_below(points_.d, first, kRun);
    V run = ReduceOp::template identity<V>();
    if constexpr (kPacks) {
      if (is_packed && count == kRun) {
        const auto b = load_run(points_.b, pair_.b, first);
        const auto a = load_run(points_.a, pair_.a, first);
        PULLBACK_UNROLLED
        for (int at = 0; at < kRun; ++at) run = step(0, run, a[at] - b[at]);
        return run;
      }
    }
    PULLBACK_ROLLED
    for (int at = 0; at < count; ++at) run = step(0, run, points_.difference(pair_, first + at));
    return run;
  }

  const Points<W>& points_;
  typename Points<W>::Pair pair_;
  int lanes_;
  int lane_;
};

}  // namespace pullback::gpu
