#include "cpu/tiles/tiling.h"

#include <bit>
#include <cstdlib>

#include "plan/axes.h"

namespace pullback::cpu {
namespace {

constexpr std::int64_t kLongRow = 256;
constexpr std::int64_t kFewColumns = 64;

/// A transposed operand is read in pieces of this many elements.
constexpr std::int64_t kTransposedRun = 16;

/// The axis along which an operand is contiguous that is not so along the last, or -1.
int transposed_axis(const Shape& extents, std::span<const Operand* const> operands) {
  for (const Operand* operand : operands) {
    if (!*operand || std::abs(operand->strides.back()) <= 1) continue;
    for (int axis = 0; axis < extents.size() - 1; ++axis) {
      if (operand->strides[axis] == 1 && extents[axis] > 4) return axis;
    }
  }
  return -1;
}

/// The axis before the last, unless the two make a tiny matrix and there are many of those.
int natural_row_axis(const Shape& extents) {
  int best = extents.size() - 2;
  for (int axis = best - 1; axis >= 0 && extents[best] * extents.back() < kLongRow; --axis) {
    if (extents[axis] > extents[best]) best = axis;
  }
  return best;
}

/// A run of the loop has a fixed cost, so several rows make one run if staging them costs less.
/// A row that repeats is staged only once, and one value for each row is quickly spread.
std::int64_t shortest_long_row(const Shape& extents, std::span<const Operand* const> operands,
                               int row_axis) {
  const auto is_cheap_to_join = [&](const Operand* operand) {
    return !*operand || operand->strides[row_axis] == 0 || operand->strides.back() == 0 ||
           (operand->strides.back() == 1 && operand->strides[row_axis] == extents.back());
  };
  return row_axis >= 0 && std::ranges::all_of(operands, is_cheap_to_join) ? 8 * kLongRow : kLongRow;
}

}  // namespace

Tiling::Tiling(const Shape& extents, std::span<const Operand* const> operands,
               std::int64_t element_bytes, const Operand* shared, bool small_groups)
    : column_axis_(extents.size() - 1), all_columns_(extents.back()) {
  const std::int64_t capacity = kTileBytes / element_bytes;
  const int transposed = transposed_axis(extents, operands);
  row_axis_ = transposed >= 0 ? transposed : natural_row_axis(extents);
  if (row_axis_ >= 0) all_rows_ = extents[row_axis_];

  const auto repeats = [&](int axis) { return shared != nullptr && shared->strides[axis] == 0; };
  short_rows = all_columns_ < shortest_long_row(extents, operands, row_axis_);
  const std::int64_t fewest_rows = transposed >= 0 ? std::min(all_rows_, kTransposedRun) : 1;
  columns =
      std::min(all_columns_, capacity / std::int64_t(std::bit_ceil(std::uint64_t(fewest_rows))));
  if (small_groups && row_axis_ >= 0 && repeats(row_axis_) && !repeats(column_axis_)) {
    columns = std::min(columns, kFewColumns);
    short_rows = true;
  }
  rows = std::max<std::int64_t>(capacity / columns, 1);
  // In round numbers, short rows make whole blocks and whole lines.
  if (short_rows && rows > 8) rows -= rows % (rows > 256 ? 64 : rows > 64 ? 32 : 8);
  rows = std::min(rows, all_rows_);

  for (const bool in_group : {false, true}) {
    for (int axis = 0; axis < extents.size(); ++axis) {
      const std::int64_t count = divide_up(extents[axis], step_along(axis));
      if (repeats(axis) != in_group || count == 1) continue;
      if (axis == row_axis_) row_place_ = grid.size();
      if (axis == column_axis_) column_place_ = grid.size();
      grid.push_back(count);
      grid_axes_.push_back(axis);
      (in_group ? tiles_per_group : groups) *= count;
    }
  }
}

Tiling::Walk Tiling::walk(const Operand& operand, std::int64_t unit) const {
  Walk walk{{operand.data, row_axis_ < 0 ? 0 : operand.strides[row_axis_] * unit,
             operand.strides[column_axis_] * unit, operand.dtype},
            {}};
  for (const std::int64_t axis : grid_axes_) {
    walk.grid_strides.push_back(operand.strides[static_cast<int>(axis)] * step_along(axis) * unit);
  }
  return walk;
}

}  // namespace pullback::cpu
