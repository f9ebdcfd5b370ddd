#include "cpu/rows/row_scalars.h"

#include <cstring>
#include <utility>

namespace pullback::cpu {
namespace {

template <class T>
T element_at(const std::byte* data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

double float_at(const MatrixView& view) {
  switch (view.dtype) {
    case DType::Float16:
      return static_cast<float>(element_at<Float16>(view.data));
    case DType::BFloat16:
      return static_cast<float>(element_at<BFloat16>(view.data));
    case DType::Float32:
      return element_at<float>(view.data);
    default:
      return element_at<double>(view.data);
  }
}

void set_wide(std::byte* data, DType dtype, double value) {
  const auto single = static_cast<float>(value);
  dtype == DType::Float64 ? std::memcpy(data, &value, sizeof value)
                          : std::memcpy(data, &single, sizeof single);
}

}  // namespace

TileScalars::TileScalars(const RowRoutes& routes)
    : routes_(routes),
      has_labels_(routes.launch.operands.front().role == math::RowRole::Labels),
      has_scalars_(
          !std::ranges::all_of(routes.launch.operands, math::has_columns, &RowOperand::role)) {}

void TileScalars::load_labels(const MatrixView& labels, std::int64_t rows) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* data = labels.from(row, 0).data;
    const std::int64_t label = labels.dtype == DType::Int32 ? element_at<std::int32_t>(data)
                                                            : element_at<std::int64_t>(data);
    rows_[row].label_column = label;
    rows_[row].label = label == routes_.launch.ignored_label        ? math::Label::Ignored
                       : label >= 0 && label < routes_.launch.width ? math::Label::Class
                                                                    : math::Label::OutOfRange;
  }
}

void TileScalars::load(const Odometer& tile) {
  if (!has_scalars_) return;
  const std::int64_t rows = routes_.rows_at(tile);
  for (int i = 0; i < math::kMaxRowOperands; ++i) {
    const RowOperand& operand = routes_.launch.operands[i];
    if (!operand || math::is_output(operand.role)) continue;
    const MatrixView view = routes_.view(operand, tile);
    if (operand.role == math::RowRole::Labels) {
      load_labels(view, rows);
      continue;
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      RowScalars& scalars = rows_[row];
      if (operand.role == math::RowRole::RowInput) {
        scalars.values[i] = float_at(view.from(row, 0));
      } else if (has_labels_ && scalars.label == math::Label::Class) {
        scalars.values[i] = float_at(view.from(row, scalars.label_column));
      }
    }
  }
}

void TileScalars::store(const Odometer& tile) {
  if (!has_scalars_) return;
  const std::int64_t rows = routes_.rows_at(tile);
  for (int i = 0; i < math::kMaxRowOperands; ++i) {
    const RowOperand& operand = routes_.launch.operands[i];
    if (!operand || operand.role != math::RowRole::RowOutput) continue;
    if (operand.summed) {
      for (std::int64_t row = 0; row < rows; ++row) sums_[i].add(rows_[row].values[i]);
      continue;
    }
    const MatrixView view = routes_.view(operand, tile);
    for (std::int64_t row = 0; row < rows; ++row) {
      set_wide(view.from(row, 0).data, operand.dtype, rows_[row].values[i]);
    }
  }
}

void TileScalars::finish_sums(std::int64_t chunk) {
  if (!has_scalars_) return;
  for (int i = 0; i < math::kMaxRowOperands; ++i) {
    const RowOperand& operand = routes_.launch.operands[i];
    if (!operand.summed || operand.role != math::RowRole::RowOutput) continue;
    set_wide(operand.data + chunk * operand.element_bytes(), operand.dtype,
             std::exchange(sums_[i], {}).value().value);
  }
}

}  // namespace pullback::cpu
