#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/tiles/matrix_view.h"

namespace pullback::cpu {

/// Prefetches a matrix into L2 in the order of memory, a few lines at a time. A loop that is bound
/// by arithmetic calls it on the way, where one burst would stall.
class Lookahead {
 public:
  static constexpr std::int64_t kLine = 64;

  Lookahead() = default;

  /// It does nothing unless the rows are contiguous, and few enough to stay in a cache.
  Lookahead(const MatrixView& matrix, std::int64_t rows, std::int64_t columns)
      : row_(matrix.data),
        row_stride_(matrix.row_stride),
        row_bytes_(columns * matrix.column_stride) {
    const bool is_contiguous = matrix.column_stride == std::int64_t(size_of(matrix.dtype));
    if (!is_contiguous || rows * row_bytes_ > 2 << 20) return;
    lines_ = rows * ((row_bytes_ + kLine - 1) / kLine);
    rows_left_ = rows;
    if (row_stride_ == row_bytes_ && rows > 0) {
      row_bytes_ *= rows;
      rows_left_ = 1;
    }
  }

  /// So many calls of `step` will cover it.
  void spread_over(std::int64_t steps) { step_lines_ = (lines_ + steps - 1) / steps; }

  void step() { advance(step_lines_); }

  void advance(std::int64_t lines) {
    while (lines > 0 && rows_left_ > 0) {
      const std::byte* row = row_;
      const std::int64_t end = std::min(at_ + lines * kLine, row_bytes_);
      std::int64_t at = at_;
      for (; at < end; at += kLine, --lines)
        __builtin_prefetch(row + at, /*write=*/0, /*locality=*/2);
      at_ = at;
      if (at < row_bytes_) return;
      row_ += row_stride_;
      at_ = 0;
      --rows_left_;
    }
  }

 private:
  const std::byte* row_ = nullptr;
  std::int64_t row_stride_ = 0;
  std::int64_t row_bytes_ = 0;
  std::int64_t rows_left_ = 0;
  std::int64_t at_ = 0;
  std::int64_t lines_ = 0;
  std::int64_t step_lines_ = 0;
};

}  // namespace pullback::cpu
