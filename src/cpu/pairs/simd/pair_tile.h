#pragma once

#include "cpu/pairs/simd/block_sums.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// Some points of a against one block of b, as a source for BlockSums. Those of a are read where
/// they lie if they can be.
template <class W>
class PairTile {
 public:
  static constexpr std::int64_t kRows = 480 / sizeof(W);
  static constexpr std::int64_t kLanes = Block<W>::kLanes;
  using Sums = BlockSums<W, kRows>;

  explicit PairTile(std::int64_t d) : d_(d) {}

  /// Row i of the tile is row `row_of(i)` of a.
  template <class RowOf>
  void set_rows(const MatrixView& a, std::int64_t count, const RowOf& row_of) {
    a_ = a;
    rows_ = count;
    for (std::int64_t i = 0; i < count; ++i) starts_[i] = a.from(row_of(i), 0).data;
    points_start_ = kNothing;
  }

  /// The first block of `b`. Meanwhile the first of `next` is prefetched, and the `results`.
  void set_block(const Cloud& b, const Cloud& next, const Lookahead& results = {}) {
    b_ = b;
    panel_start_ = kNothing;
    ahead_ = {Lookahead(next.points, std::clamp<std::int64_t>(next.size, 0, kLanes), d_), results};
    if (!has_time_to_spare()) return;
    for (Lookahead& each : ahead_) each.spread_over(rows_ / kHeldPoints * divide_up(d_, kDepth));
  }

  std::span<const W* const> points(std::int64_t start, std::int64_t depth) {
    if (std::exchange(points_start_, start) != start) {
      const std::int64_t pitch = lies_ready<W>(a_) ? 0 : depth;
      for (std::int64_t i = 0; i < rows_; ++i) {
        points_[i] =
            coordinates(a_, starts_[i], start, depth, staged_.template as<W>() + i * pitch);
      }
    }
    return {points_.data(), static_cast<std::size_t>(rows_)};
  }

  Panel<W> panel(std::int64_t start, std::int64_t depth) {
    W* panel = panel_.template as<W>();
    if (std::exchange(panel_start_, start) != start) {
      pack_panel(b_, d_, start, depth, panel, has_time_to_spare() ? nullptr : ahead_.data());
    }
    return {panel, depth, kLanes, std::span(ahead_).first(has_time_to_spare() ? 2 : 0)};
  }

 private:
  static constexpr std::int64_t kNothing = -1;

  /// Whether summing a panel takes so much longer than packing it that it should do the
  /// prefetching.
  bool has_time_to_spare() const { return rows_ >= 5 * kHeldPoints && d_ >= kRun; }

  std::int64_t d_;
  MatrixView a_;
  Cloud b_;
  std::array<Lookahead, 2> ahead_;
  std::int64_t rows_ = 0;
  std::int64_t points_start_ = kNothing;
  std::int64_t panel_start_ = kNothing;
  std::array<const std::byte*, kRows> starts_;
  std::array<const W*, kRows> points_;
  Buffer<kRows * kDepth * sizeof(W)> staged_;
  Buffer<(kDepth + 3) * kLanes * sizeof(W)> panel_;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
