#pragma once

#include <span>

#include "cpu/pairs/lookahead.h"
#include "cpu/simd/storage.h"

HWY_BEFORE_NAMESPACE();
#include "math/p_norms.h"

// Distances are measured from one point to a block of others. Those lie across the lanes, in a
// panel with a row for each coordinate. So short points waste no lane, and a pair's terms are
// added in one order whichever loop meets it: in runs, the runs of one depth, and then the depths.
namespace pullback::cpu::PULLBACK_TARGET {

/// The terms have one sign, so the bound allows twice the roundings of a sum: 15 within a run, and
/// 7 among the runs of one depth. The depths are added with compensation.
inline constexpr std::int64_t kRun = 16;
inline constexpr std::int64_t kDepth = 128;

/// Any sum of squares is safe with its differences times this, or over it.
template <class W>
inline constexpr W kLift = sizeof(W) == 4 ? 0x1p96 : 0x1p768;

template <class W>
struct Panel {
  const W* rows;
  std::int64_t depth;  ///< At most kDepth.
  std::int64_t pitch = Block<W>::kLanes;
  std::span<Lookahead> ahead{};  ///< Metric::sum may step these, once for each kHeldPoints points.
};

/// So many points fit in 16 registers beside their totals.
inline constexpr std::int64_t kHeldPoints = 6;

template <class Visit>
PULLBACK_SIMD inline void for_each_held(const Visit& visit) {
  [&]<int... kRow>(std::integer_sequence<int, kRow...>) PULLBACK_SIMD {
    (visit(std::integral_constant<int, kRow>()), ...);
  }
  (std::make_integer_sequence<int, kHeldPoints>());
}

/// `accumulate(total, difference)` takes in one coordinate.
template <class ReduceOp, class W, class Accumulate>
PULLBACK_SIMD inline Block<W> reduce_panel(const W* point, const Panel<W>& panel,
                                           const Accumulate& accumulate) {
  using V = Block<W>;
  V total = ReduceOp::template identity<V>();
  std::int64_t i = 0;
  do {
    V run = ReduceOp::template identity<V>();
    const std::int64_t end = std::min(i + kRun, panel.depth);
    do {
      run = accumulate(run, point[i] - V::load(panel.rows + i * panel.pitch));
    } while (++i < end);
    if (panel.depth <= kRun) return run;
    total = ReduceOp::combine(total, run);
  } while (i < panel.depth);
  return total;
}

/// The loops of one norm, on blocks in memory. Every method of search and of tiling calls these, so
/// all give the same bits, and none is compiled again for each norm.
///
/// A plain total of powers that overflowed or underflowed is unsafe. Its block is then summed again
/// in a scale that each lane takes from its total, or from its unit: the difference that weighs
/// most.
template <class W>
struct Metric {
  using C = const math::Constants<W>&;

  bool takes_largest;  ///< Depths are combined by Max, and not by Sum.
  bool is_monotonic;   ///< A distance never falls when a difference grows, not even by rounding.
  bool grad_uses_norm;

  /// A block of plain totals for each point. The panel's pitch is one block.
  void (*sum)(C, std::span<const W* const> points, const Panel<W>&, W* totals);

  /// False, with nothing written, if a total is unsafe.
  bool (*root)(C, const W* totals, W* distances);

  /// As `sum`, for the units. Null if the scale needs none.
  void (*units)(C, std::span<const W* const> points, const Panel<W>&, W* units);
  /// False if every unsafe lane has a unit of 0 or infinity, which is then its distance.
  bool (*needs_scaled_sum)(C, const W* totals, const W* units);
  void (*scaled_sum)(C, const W* point, const Panel<W>&, const W* totals, const W* units,
                     W* scaled);
  void (*scaled_root)(C, const W* totals, const W* units, const W* scaled, W* distances);

  /// All of those in turn, for points of one depth.
  void (*measure)(C, const W* point, const Panel<W>&, W* distances);

  /// A plain total above this gives a greater distance.
  W (*total_beyond)(C, W distance);

  /// Turns the differences of one pair into their gradients. `count` is in whole vectors.
  void (*grad)(C, W* differences, std::int64_t count, W norm, W g);

  /// By its place in math::PNorms.
  static const Metric& of(int norm);
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
