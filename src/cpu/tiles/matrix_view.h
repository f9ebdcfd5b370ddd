#pragma once

#include <cstddef>
#include <cstdint>

#include "pullback/dtype.h"

namespace pullback::cpu {

/// A matrix in memory. Its strides are in bytes.
struct MatrixView {
  std::byte* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  DType dtype = DType::Float32;

  /// The part of it that starts there.
  MatrixView from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride, dtype};
  }
  MatrixView transposed() const { return {data, column_stride, row_stride, dtype}; }
};

inline std::int64_t element_bytes(const MatrixView& view) {
  return static_cast<std::int64_t>(size_of(view.dtype));
}

inline bool has_contiguous_rows(const MatrixView& view, std::int64_t columns) {
  return columns == 1 || view.column_stride == element_bytes(view);
}

inline bool is_one_run(const MatrixView& view, std::int64_t rows, std::int64_t columns) {
  return has_contiguous_rows(view, columns) &&
         (rows == 1 || view.row_stride == columns * element_bytes(view));
}

}  // namespace pullback::cpu
