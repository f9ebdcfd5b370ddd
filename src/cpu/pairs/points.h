#pragma once

#include <algorithm>
#include <cstring>

#include "cpu/tiles/matrix_view.h"
#include "plan/launch.h"
#include "plan/odometer.h"

namespace pullback::cpu {

/// The matrix that an operand of Pairs has at one index of the batch. Absent if the operand is.
inline MatrixView matrix_at(const Operand& operand, const Odometer& batch) {
  if (!operand) return {};
  const std::int64_t size = operand.element_bytes();
  return {operand.data + batch.offset(operand.strides) * size,
          operand.strides[operand.strides.size() - 2] * size, operand.strides.back() * size,
          operand.dtype};
}

/// The real rows of a matrix of points. No others may be read.
struct Cloud {
  MatrixView points;
  std::int64_t size = 0;

  Cloud from(std::int64_t row) const { return {points.from(row, 0), size - row}; }
  const std::byte* row(std::int64_t row) const { return points.data + row * points.row_stride; }
};

inline Cloud cloud_at(const Operand& points, std::int64_t rows, const Operand& lengths,
                      const Odometer& batch) {
  if (!lengths) return {matrix_at(points, batch), rows};
  const std::int64_t at = batch.offset(lengths.strides);
  const std::int64_t length = lengths.dtype == DType::Int32
                                  ? reinterpret_cast<const std::int32_t*>(lengths.data)[at]
                                  : reinterpret_cast<const std::int64_t*>(lengths.data)[at];
  return {matrix_at(points, batch), std::clamp<std::int64_t>(length, 0, rows)};
}

/// The batch, with extent 1 on the axes along which neither operand varies.
inline Shape varying_axes(Shape batch, const Operand& operand, const Operand& other = {}) {
  for (int axis = 0; axis < batch.size(); ++axis) {
    if (operand.strides[axis] == 0 && (!other || other.strides[axis] == 0)) batch[axis] = 1;
  }
  return batch;
}

}  // namespace pullback::cpu
