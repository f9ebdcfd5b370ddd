#pragma once

#include <algorithm>

#include "plan/launch.h"

namespace pullback::cpu {

/// Cuts a Rows launch into tiles of a few rows, the tiles into chunks for the threads, and rows
/// that are too long to stage into pieces. Shapes and strides alone decide, so that sums come out
/// the same on any number of threads.
struct RowTiling {
  static constexpr std::int64_t kMostRows = 128;
  static constexpr std::int64_t kMostRowsInPieces = 16;
  static constexpr std::int64_t kStagingBytes = 200 << 10;

  /// The lanes of any target's block. A piece is a multiple of this, and the last takes the rest.
  static constexpr std::int64_t kPieceUnit = 64;

  explicit RowTiling(const Rows& launch);

  /// Whether its layout keeps the loop from it, or it has to be added to.
  static bool needs_staging(const RowOperand& operand);
  /// For each column of a staged row.
  static std::int64_t staged_bytes(const RowOperand& operand);

  std::int64_t first_tile(std::int64_t chunk) const {
    return tiles / chunks * chunk + std::min(chunk, tiles % chunks);
  }
  std::int64_t first_column(std::int64_t piece) const {
    return piece == pieces ? width : piece * piece_columns;
  }
  std::int64_t first_piece(std::int64_t span) const { return pieces * span / spans; }

  std::int64_t width;
  int row_axis;
  std::int64_t rows;  ///< Of a tile, along that axis. The last there may have fewer.
  Shape grid;         ///< The launch's extents, with that axis counted in tiles.
  std::int64_t tiles;
  std::int64_t chunks = 1;  ///< Each has a partial sum of its own.
  std::int64_t piece_columns;
  std::int64_t pieces = 1;
  std::int64_t spans = 1;  ///< If there are several, the threads share each tile by its pieces.
  bool has_column_sums = false;
};

}  // namespace pullback::cpu
