#pragma once

#include "cpu/rows/loops.h"
#include "cpu/rows/row_tiling.h"
#include "cpu/runtime/target.h"
#include "cpu/tiles/buffer.h"
#include "cpu/tiles/matrix_view.h"
#include "plan/odometer.h"

namespace pullback::cpu {

/// How each operand of a Rows launch reaches its formula's loop. It is the same for every tile.
struct RowRoutes {
  RowRoutes(const Target& target, const Rows& launch, const RowTiling& tiling);

  struct Route {
    int index;
    const RowOperand* operand;
    std::int64_t staged_at = -1;  ///< In a thread's buffer, if it goes through that.
  };

  /// Where an operand's part of a tile is.
  MatrixView view(const RowOperand& operand, const Odometer& tile) const;
  std::int64_t rows_at(const Odometer& tile) const {
    const int axis = tiling.row_axis;
    return std::min(tiling.rows, launch.extents[axis] - tile[axis] * tiling.rows);
  }

  const Target& target;
  const Rows& launch;
  const RowTiling& tiling;
  const RowLoops& loops;
  std::int64_t lane_bytes;
  alignas(double) std::array<std::byte, sizeof(Rows::attributes)> attributes;
  RowTile first;  ///< All that no tile changes.
  bool non_temporal = false;
  bool writes_columns = false;

  /// A frame is staged whole at the start of the buffer, and the loop runs on it in place.
  const RowOperand* frame_input = nullptr;
  const RowOperand* frame_output = nullptr;

  std::array<std::int64_t, math::kMaxRowOperands> in_frame{};  ///< Offsets in its row.

  /// The other operands with columns, but for sums.
  std::array<Route, math::kMaxRowOperands> routes;
  int route_count = 0;
};

/// One thread's buffers, and the way of a tile's piece through them.
class RowRunner {
 public:
  explicit RowRunner(const RowRoutes& routes);

  /// The caller sets the pass, the scalars, the replays and the ports of column sums.
  RowTile& tile() { return tile_; }

  void run(const Odometer& tile, std::int64_t piece);

 private:
  const RowRoutes& routes_;
  RowTile tile_;

  /// What each staged input holds, so that a broadcast one is staged once.
  struct Staging {
    const std::byte* source = nullptr;
    std::int64_t rows = 0;
    std::int64_t columns = 0;

    bool operator==(const Staging&) const = default;
  };
  std::array<Staging, math::kMaxRowOperands> staged_{};
  Buffer<RowTiling::kStagingBytes + 2 * kLargestBlockBytes*(2 + math::kMaxRowOperands)> buffer_;
};

}  // namespace pullback::cpu
