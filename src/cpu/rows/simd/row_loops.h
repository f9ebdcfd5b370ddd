#pragma once

#include "cpu/rows/simd/row.h"
#include "cpu/rows/simd/tables.h"

// The build instantiates `row_family_loops` in a source file for each family of row formulas.
HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

template <class F, class T>
void run_tile(const void* wide_attributes, const RowTile& tile) {
  typename F::template Attributes<WideOf<T>> attributes;
  std::memcpy(&attributes, wide_attributes, sizeof attributes);
  Row<T, F> row(tile);
  for (std::int64_t i = 0, rows = tile.rows; i < rows; ++i) {
    row.move_to(i);
    math::run_row<F>(row, attributes);
  }
}

template <class T>
void flush_column_sums(std::byte* totals, std::byte* run, std::int64_t columns, bool first,
                       bool last) {
  using W = WideOf<T>;
  using V = Block<W>;
  W* highs = reinterpret_cast<W*>(totals);
  W* lows = reinterpret_cast<W*>(run);
  for (std::int64_t at = 0; at < columns; at += V::kLanes) {
    math::Total<math::Sum, V> total{V::load(lows + at), 0};
    if (!first) total.add(V::load(highs + at));
    if (last) {
      to_memory_order<T>(total.value()).store(highs + at);
    } else {
      total.high.store(highs + at);
      total.low.store(lows + at);
    }
  }
  // The last block was moved back to end with the row.
  if (const std::int64_t own = columns % V::kLanes; last && own > 0 && columns > V::kLanes) {
    W* block = highs + (columns - own);
    std::memmove(block, block + (V::kLanes - own), own * sizeof(W));
  }
}

template <class T, class... F>
const RowLoops& row_loops_at(math::List<F...> /*family*/, int member) {
  static constexpr std::array kTable{RowLoops{run_tile<F, T>, flush_column_sums<T>}...};
  return kTable[member];
}

template <class Family>
const RowLoops& row_family_loops(int member, DType dtype) {
  switch (dtype) {
    case DType::Float16:
      return row_loops_at<Float16>(Family(), member);
    case DType::BFloat16:
      return row_loops_at<BFloat16>(Family(), member);
    case DType::Float32:
      return row_loops_at<float>(Family(), member);
    default:
      return row_loops_at<double>(Family(), member);
  }
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
