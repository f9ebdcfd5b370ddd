#include "cpu/sweep/tile_reducer.h"

#include <bit>
#include <cstring>

#include "math/reduce_ops.h"
#include "plan/axes.h"

namespace pullback::cpu {

TileReducer::TileReducer(const Routes& routes, int output)
    : loops_(*routes.loops.reduce),
      tiling_(routes.tiling),
      reduces_(tiling_.repeated_in(routes.sweep.outputs[output])),
      lane_bytes_(routes.lane_bytes),
      block_(routes.block) {
  const auto tree_levels =
      static_cast<int>(reduces_.rows ? std::bit_width(std::uint64_t(tiling_.rows - 1)) : 0);
  longest_run_ = reduces_.columns ? 1 : std::max(math::kLongestRun - tree_levels, 2);
}

TileReducer::Slot TileReducer::slot_for(std::int64_t rows, std::int64_t columns) {
  // A horizontally reduced block must lie within one row. What is left of a row stays as it is.
  const std::int64_t left_over = columns % block_;
  const bool horizontal = reduces_.columns && (!tiling_.short_rows || left_over == 0);
  const std::int64_t length = horizontal ? (columns - left_over) / 4 + left_over : columns;

  if (run_ == longest_run_ || (run_ > 0 && (rows != rows_ || length != length_))) flush();
  matrix_ = values_.data();
  rows_ = rows;
  length_ = length;
  const Sink sink = horizontal ? Sink::Horizontal : run_ > 0 ? Sink::Accumulate : Sink::Wide;
  ++run_;
  return {values_.data(), length * lane_bytes_, sink};
}

bool TileReducer::take_in_place(const std::byte* values, std::int64_t rows, std::int64_t columns) {
  const std::int64_t lanes = block_ / 4;
  const bool is_short =
      columns > std::max<std::int64_t>(lanes - 1, 4) && columns <= ReduceLoops::kFewVectors * lanes;
  if (!is_short || !reduces_.columns || reduces_.rows || tiling_.tiles_per_group > 1) return false;
  matrix_ = const_cast<std::byte*>(values);
  rows_ = rows;
  length_ = columns;
  return true;
}

std::byte* TileReducer::collapse() {
  run_ = 0;
  if (reduces_.columns) {
    count_ = reduces_.rows ? 1 : rows_;
    loops_.reduce_each_row(matrix_, count_, reduces_.rows ? rows_ * length_ : length_,
                           row_sums_.data());
    return row_sums_.data();
  }
  if (reduces_.rows) loops_.reduce_rows_together(matrix_, rows_, length_);
  count_ = reduces_.rows ? length_ : rows_ * length_;
  return matrix_;
}

void TileReducer::flush() {
  const std::byte* sums = collapse();
  loops_.add_to_totals(highs_.data(), lows_.data(), sums, nullptr, count_, !has_totals_);
  has_totals_ = true;
}

std::byte* TileReducer::take_totals() {
  if (!has_totals_) return collapse();
  if (run_ > 0) flush();
  loops_.round_totals(highs_.data(), lows_.data(), count_);
  has_totals_ = false;
  return highs_.data();
}

std::int64_t TileReducer::partial_bytes(const Tiling& tiling, Tiling::Axes reduces,
                                        std::int64_t lane_bytes) {
  const std::int64_t totals =
      (reduces.rows ? 1 : tiling.rows) * (reduces.columns ? 1 : tiling.columns);
  return 2 * round_up(totals * lane_bytes, kLargestBlockBytes);
}

void TileReducer::save_partial(std::byte* partial) {
  flush();
  const std::int64_t half = partial_bytes(tiling_, reduces_, lane_bytes_) / 2;
  std::memcpy(partial, highs_.data(), half);
  std::memcpy(partial + half, lows_.data(), half);
  has_totals_ = false;
}

void TileReducer::merge_partial(const std::byte* partial, std::int64_t count) {
  const std::byte* lows = partial + partial_bytes(tiling_, reduces_, lane_bytes_) / 2;
  loops_.add_to_totals(highs_.data(), lows_.data(), partial, lows, count, !has_totals_);
  has_totals_ = true;
  count_ = count;
}

}  // namespace pullback::cpu
