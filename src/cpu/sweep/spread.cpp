#include "cpu/sweep/spread.h"

#include "plan/axes.h"

namespace pullback::cpu {

Spread::View Spread::over(std::int64_t rows, std::int64_t columns) {
  if (columns != columns_ || rows > rows_) {
    rows_ = rows;
    columns_ = columns;
    if (permutes(columns)) list_patterns();
    list_places();
  }
  return {places_.data(), permutes(columns) ? patterns_.data() : nullptr};
}

/// The row of every step_th element, from the first on and then from the second. Each list is two
/// vectors long.
void Spread::list_patterns() {
  for (std::int64_t first = 0, at = 0; first < step_; ++first) {
    for (std::int64_t i = 0; i < 2 * lanes_; ++i, ++at) {
      const std::int32_t row = std::int32_t(first + i * step_) / std::int32_t(columns_);
      lane_bytes_ == 4 ? patterns_.as<std::int32_t>()[at] = row
                       : patterns_.as<std::int64_t>()[at] = row;
    }
  }
}

void Spread::list_places() {
  const std::int64_t odd = step_ - 1;  // A mask and a shift, for dividing by step_.
  const auto place_at = [&](std::int64_t row, std::int64_t column) -> Place {
    if (permutes(columns_)) {
      return {std::uint16_t(row), std::uint16_t((column & odd) * 2 * lanes_ + (column >> odd))};
    }
    const std::int64_t lanes_in_row = std::min((columns_ - column + odd) >> odd, lanes_);
    return {std::uint16_t((row + 1) * lanes_ - lanes_in_row), 0};
  };

  const std::int64_t vectors = round_up(rows_ * columns_, 4 * lanes_) / lanes_;
  const std::int64_t rows_per_span = step_ * lanes_ / columns_;
  const std::int64_t columns_per_span = step_ * lanes_ % columns_;
  for (std::int64_t first = 0; first < step_; ++first) {
    for (std::int64_t vector = first, row = 0, column = first; vector < vectors; vector += step_) {
      places_[vector] = place_at(row, column);
      row += rows_per_span;
      column += columns_per_span;
      if (column >= columns_) column -= columns_, ++row;
    }
  }
}

}  // namespace pullback::cpu
