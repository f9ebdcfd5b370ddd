#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/rows/replay.h"
#include "math/row_operands.h"

// How the host code of a Rows launch calls its SIMD loops.
namespace pullback::cpu {

/// An operand with columns, whose rows are each contiguous.
struct RowPort {
  static constexpr std::uintptr_t kCached = ~std::uintptr_t{0};

  std::byte* data = nullptr;
  std::int64_t pitch = 0;  ///< In bytes, as the prefetch distances are.
  bool is_wide = false;
  /// At the ends of a row, a block may write columns again, or past the row in a Buffer.
  bool takes_whole_blocks = true;

  // How far ahead an input is prefetched: within its row if that is long, and by whole rows.
  std::int64_t near_ahead = 0;
  std::int64_t far_ahead = 0;

  /// A store is non-temporal if its address has none of these bits.
  std::uintptr_t misalignment = kCached;
};

/// A row's label, and a number for each operand: its own if it has no columns, and else its value
/// at the label.
struct RowScalars {
  math::Label label;
  std::int64_t label_column;
  std::array<double, math::kMaxRowOperands> values;
};

/// What a run of the formula does. All but the first are steps of a Replay.
enum class RowPass : std::uint8_t {
  Whole,
  Probe,    ///< On no columns. It finds the pending reduction, and stores the scalars.
  Measure,  ///< Adds to the pending reduction.
  Write,    ///< Stores what has columns.
};

/// Some rows, whole or the same piece of each. A piece narrower than a block is in a Buffer.
struct RowTile {
  std::array<RowPort, math::kMaxRowOperands> ports{};
  std::uint32_t present = 0;  ///< A bit for each operand.
  RowScalars* scalars = nullptr;
  Replay* replays = nullptr;
  RowPass pass = RowPass::Whole;
  bool aligns_output = false;  ///< Blocks start where the first output's cache lines do.
  std::int64_t rows = 0;
  std::int64_t first_column = 0;
  std::int64_t columns = 0;
  std::int64_t width = 0;  ///< Of the whole row.
};

/// For one row formula in one dtype.
struct RowLoops {
  /// The attributes are in the wide type.
  void (*run)(const void* attributes, const RowTile& tile);

  /// A ColumnSum's port is a run of a few rows, in the loop's own order of lanes and blocks. This
  /// adds it to the totals, and leaves in it what that rounded off. After the `last`, the totals
  /// are in the order of the columns.
  void (*flush_column_sums)(std::byte* totals, std::byte* run, std::int64_t columns, bool first,
                            bool last);
};

}  // namespace pullback::cpu
