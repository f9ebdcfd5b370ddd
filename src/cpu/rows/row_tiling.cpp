#include "cpu/rows/row_tiling.h"

#include <cstdlib>

#include "cpu/runtime/work_queue.h"
#include "plan/axes.h"

namespace pullback::cpu {
namespace {

constexpr std::int64_t kRowTileBytes = 32 << 10;
constexpr std::int64_t kMostTasks = 128;
constexpr std::int64_t kMostColumnSumBytes = 12 << 20;

/// Rows that lie closer together than their columns are staged a cache line at a time.
bool is_transposed(const RowOperand& operand) {
  return operand && !operand.summed && operand.strides.back() != 0 &&
         std::abs(operand.strides.back()) < std::abs(operand.column_stride);
}

/// A thread runs a row best alone, from its own cache. It cannot if rows are few, if one would take
/// too long to interrupt, or if there is room for few rows of column sums.
bool shares_rows(const RowTiling& tiling) {
  return tiling.width > kElementsPerPoll ||
         (tiling.has_column_sums && tiling.width > 4 * kElementsPerThread) ||
         (tiling.tiles < 4 && tiling.width >= 2 * kElementsPerThread);
}

}  // namespace

bool RowTiling::needs_staging(const RowOperand& operand) {
  return operand && math::has_columns(operand.role) && !operand.summed &&
         (operand.column_stride != 1 || operand.accumulates);
}

std::int64_t RowTiling::staged_bytes(const RowOperand& operand) {
  const DType dtype = operand.accumulates ? wide_type(operand.dtype) : operand.dtype;
  return static_cast<std::int64_t>(size_of(dtype)) * math::values_per_column(operand.role);
}

RowTiling::RowTiling(const Rows& launch)
    : width(launch.width),
      row_axis(launch.extents.size() - 1),
      grid(launch.extents),
      piece_columns(launch.width) {
  const auto lane_bytes = static_cast<std::int64_t>(size_of(wide_type(launch.dtype)));
  bool has_sums = false;
  bool reads_columns = false;
  std::int64_t staged = 0;
  for (const RowOperand& operand : launch.operands) {
    has_sums |= operand.summed;
    has_column_sums |= operand.role == math::RowRole::ColumnSum;
    reads_columns |= operand && operand.role != math::RowRole::Weight && has_columns(operand.role);
    if (needs_staging(operand)) staged += staged_bytes(operand);
  }
  if (!reads_columns) width = piece_columns = 0;

  const std::int64_t fitting =
      kRowTileBytes / lane_bytes / std::max({width, 2 * launch.frame, std::int64_t{1}});
  rows = fitting;
  if (std::ranges::any_of(launch.operands, is_transposed)) {
    rows = std::max(rows, kMostRowsInPieces);
  } else if (row_axis > 0 && launch.frame == 0 && grid.back() * 4 < std::min(fitting, kMostRows) &&
             grid[row_axis - 1] > grid.back()) {
    // A few short heads would not pay for a tile. The tiles of all heads cover one small region.
    --row_axis;
    rows = std::clamp(4 * fitting / grid.back(), grid.back(), fitting);
  }
  rows = std::clamp<std::int64_t>(rows, 1, has_column_sums ? math::kLongestColumnRun : kMostRows);
  rows = std::min(rows, grid[row_axis]);
  grid[row_axis] = divide_up(grid[row_axis], rows);
  tiles = element_count(grid);

  const bool shares = shares_rows(*this);
  if (shares) piece_columns = kElementsPerThread;
  if (const std::int64_t room = kStagingBytes / rows / std::max<std::int64_t>(staged, 1);
      staged > 0 && room < piece_columns + (shares ? kPieceUnit : 0)) {
    piece_columns = (room - kPieceUnit) & -kPieceUnit;
  }
  if (piece_columns < width) pieces = divide_up(width - kPieceUnit + 1, piece_columns);

  if (shares) {
    spans = std::min({pieces, width / kElementsPerThread, kMostTasks});
  } else if (!has_sums) {
    chunks = tiles;
  } else {
    // A chunk's column sums cost as much as a few rows do.
    const std::int64_t all_rows = tiles * rows;
    const std::int64_t fewest_rows = std::max(
        kElementsPerThread / std::max(width, kPieceUnit),
        has_column_sums ? std::clamp<std::int64_t>(all_rows / 16, 8, 64) : std::int64_t{1});
    const std::int64_t most =
        has_column_sums ? kMostColumnSumBytes / (4 * lane_bytes * round_up(width + 1, kPieceUnit))
                        : 8 * kMostTasks;
    chunks = std::max<std::int64_t>(
        std::min({all_rows / fewest_rows, tiles, most, has_column_sums ? kMostTasks : most}), 1);
  }
}

}  // namespace pullback::cpu
