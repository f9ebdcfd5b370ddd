#pragma once

#include "cpu/rows/host_total.h"
#include "cpu/rows/row_runner.h"

namespace pullback::cpu {

/// The operands of a tile that have one number for each row, and the sums of those outputs.
class TileScalars {
 public:
  explicit TileScalars(const RowRoutes& routes);

  RowScalars* data() { return rows_.data(); }

  /// What is at the labels is read here too, before an output can overwrite it.
  void load(const Odometer& tile);
  void store(const Odometer& tile);

  /// Writes the sums so far as that chunk's, and starts them again.
  void finish_sums(std::int64_t chunk);

 private:
  void load_labels(const MatrixView& labels, std::int64_t rows);

  const RowRoutes& routes_;
  bool has_labels_;
  bool has_scalars_;
  std::array<HostTotal, math::kMaxRowOperands> sums_{};
  std::array<RowScalars, RowTiling::kMostRows> rows_;
};

}  // namespace pullback::cpu
