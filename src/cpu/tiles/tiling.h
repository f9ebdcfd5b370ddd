#pragma once

#include <algorithm>
#include <span>

#include "cpu/tiles/buffer.h"
#include "cpu/tiles/matrix_view.h"
#include "plan/launch.h"
#include "plan/odometer.h"

namespace pullback::cpu {

/// Of one operand in the wide type. At half of this, what each tile costs outweighs what L1 saves.
inline constexpr std::int64_t kTileBytes = 32 << 10;
using TileBuffer = Buffer<kTileBytes>;

/// Cuts a shape into tiles: matrices over its last axis and one other. The cut depends on shapes
/// and strides alone, so sums come out the same on any number of threads.
class Tiling {
 public:
  /// The axes where `shared` has stride 0 are walked last, so that the tiles of a group, which
  /// share its elements, follow each other. With `small_groups`, a group that spans rows has few
  /// columns.
  Tiling(const Shape& extents, std::span<const Operand* const> operands, std::int64_t element_bytes,
         const Operand* shared = nullptr, bool small_groups = false);

  /// Says where an operand's tiles are.
  struct Walk {
    MatrixView first;
    Strides grid_strides;

    MatrixView at(const Odometer& tile) const {
      return {first.data + tile.offset(grid_strides), first.row_stride, first.column_stride,
              first.dtype};
    }
  };
  Walk walk(const Operand& operand) const { return walk(operand, operand.element_bytes()); }
  Walk walk(const Operand& operand, std::int64_t unit) const;

  /// Those of a tile along which an operand has the stride 0.
  struct Axes {
    bool rows = false;
    bool columns = false;
  };
  Axes repeated_in(const Operand& operand) const {
    return {row_axis_ >= 0 && operand.strides[row_axis_] == 0, operand.strides[column_axis_] == 0};
  }
  /// Whether no two tiles meet the same element of it.
  bool keeps_apart(const Operand& operand) const {
    return std::ranges::none_of(grid_axes_,
                                [&](auto axis) { return operand.strides[int(axis)] == 0; });
  }

  /// Tiles at the edges are smaller.
  std::int64_t rows_at(const Odometer& tile) const {
    return row_place_ < 0 ? rows : std::min(rows, all_rows_ - tile[row_place_] * rows);
  }
  std::int64_t columns_at(const Odometer& tile) const {
    return column_place_ < 0 ? columns
                             : std::min(columns, all_columns_ - tile[column_place_] * columns);
  }

  /// How many tiles of full size follow each other along the grid's last axis, from this one on.
  std::int64_t full_tiles_ahead(const Odometer& tile) const {
    const int last = grid.size() - 1;
    const std::int64_t full = last == row_place_      ? all_rows_ / rows
                              : last == column_place_ ? all_columns_ / columns
                                                      : grid[last];
    return full - tile[last];
  }

  std::int64_t rows = 1;
  std::int64_t columns = 1;
  bool short_rows = false;  ///< Too short to be worth a loop each, so a tile is taken as one run.

  Shape grid;  ///< The count of tiles along each axis that has several, in the order of the walk.
  std::int64_t groups = 1;
  std::int64_t tiles_per_group = 1;

 private:
  std::int64_t step_along(std::int64_t axis) const {
    return axis == row_axis_ ? rows : axis == column_axis_ ? columns : 1;
  }

  int row_axis_ = -1;
  int column_axis_;
  std::int64_t all_rows_ = 1;
  std::int64_t all_columns_;
  Dims grid_axes_;
  int row_place_ = -1;
  int column_place_ = -1;
};

}  // namespace pullback::cpu
