#pragma once

#include "cpu/sweep/routes.h"

namespace pullback::cpu {

/// Takes the values of a reduced output, tile after tile of one group, down to their totals.
///
/// A value meets at most 15 plain roundings: a tree along a row, or a short run of tiles and a tree
/// across rows. The rest is added up in math::Totals.
class TileReducer {
 public:
  TileReducer(const Routes& routes, int output);

  Tiling::Axes reduces() const { return reduces_; }

  /// Where, and how, the loop is to leave a tile's values.
  struct Slot {
    std::byte* data;
    std::int64_t pitch;  ///< In bytes.
    Sink sink;
  };
  Slot slot_for(std::int64_t rows, std::int64_t columns);

  /// In place of a slot, for a dense tile in the wide type. False if it cannot be read there.
  bool take_in_place(const std::byte* values, std::int64_t rows, std::int64_t columns);

  /// The group's totals, a dense matrix in a Buffer. The next tile starts another group.
  std::byte* take_totals();

  /// For a group that is split among threads: the unrounded totals of one range of its tiles, and
  /// their merging.
  static std::int64_t partial_bytes(const Tiling& tiling, Tiling::Axes reduces,
                                    std::int64_t lane_bytes);
  void save_partial(std::byte* partial);
  void merge_partial(const std::byte* partial, std::int64_t count);

 private:
  std::byte* collapse();
  void flush();

  const ReduceLoops& loops_;
  const Tiling& tiling_;
  Tiling::Axes reduces_;
  std::int64_t lane_bytes_;
  std::int64_t block_;
  int longest_run_;

  // The matrix that is yet to be collapsed: `run_` tiles, combined.
  std::byte* matrix_ = nullptr;
  int run_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t length_ = 0;

  std::int64_t count_ = 0;  ///< Of totals.
  bool has_totals_ = false;

  TileBuffer values_;
  TileBuffer row_sums_;
  TileBuffer highs_;
  TileBuffer lows_;
};

}  // namespace pullback::cpu
