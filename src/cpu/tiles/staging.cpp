#include "cpu/tiles/staging.h"

#include "cpu/tiles/non_temporal.h"
#include "plan/axes.h"

namespace pullback::cpu {
namespace {

/// Gathers into the end of the space that the wide elements will take, and widens from there.
void load_widened(const Target& target, const MatrixView& from, std::int64_t rows,
                  std::int64_t columns, std::int64_t wide_size, std::byte* buffer) {
  const std::int64_t count = round_up(rows * columns, 4 * target.vector_bytes / wide_size);
  if (count == rows * columns && is_one_run(from, rows, columns)) {
    return target.widen(from.dtype, from.data, buffer, count);
  }
  std::byte* narrow = buffer + count * (wide_size - std::int64_t(size_of(from.dtype)));
  target.gather(from, rows, columns, narrow);
  target.widen(from.dtype, narrow, buffer, count);
}

/// Calls `apply(from, count, to, to_is_staged)` on contiguous runs that cover two matrices. A side
/// that has no long ones is staged, a piece at a time.
template <class Apply>
void by_runs(const Target& target, const MatrixView& from, std::int64_t rows, std::int64_t columns,
             const MatrixView& to, bool reads_to, const Apply& apply) {
  constexpr std::int64_t kLongRow = 256;
  if (is_one_run(from, rows, columns) && is_one_run(to, rows, columns)) {
    return apply(from, rows * columns, to, false);
  }
  if (columns >= kLongRow && has_contiguous_rows(from, columns) &&
      has_contiguous_rows(to, columns)) {
    for (std::int64_t row = 0; row < rows; ++row) {
      apply(from.from(row, 0), columns, to.from(row, 0), false);
    }
    return;
  }

  constexpr std::int64_t kPieceBytes = 8 << 10;
  Buffer<kPieceBytes> from_buffer;
  Buffer<kPieceBytes> to_buffer;
  const std::int64_t capacity = kPieceBytes / std::max(element_bytes(from), element_bytes(to));
  const std::int64_t height = std::min(rows, std::max<std::int64_t>(capacity / columns, 8));
  const std::int64_t width = std::min(columns, capacity / height);
  for (std::int64_t row = 0; row < rows; row += height) {
    for (std::int64_t column = 0; column < columns; column += width) {
      const std::int64_t m = std::min(height, rows - row);
      const std::int64_t n = std::min(width, columns - column);
      MatrixView source = from.from(row, column);
      if (!is_one_run(source, m, n)) {
        target.gather(source, m, n, from_buffer.data());
        source.data = from_buffer.data();
      }
      const MatrixView place = to.from(row, column);
      if (is_one_run(place, m, n)) {
        apply(source, m * n, place, false);
        continue;
      }
      if (reads_to) target.gather(place, m, n, to_buffer.data());
      apply(source, m * n, {.data = to_buffer.data(), .dtype = to.dtype}, true);
      target.scatter(to_buffer.data(), n * element_bytes(to), m, n, place);
    }
  }
}

}  // namespace

void load_tile(const Target& target, const MatrixView& from, std::int64_t rows,
               std::int64_t columns, DType dtype, std::byte* buffer) {
  if (from.dtype == dtype) return target.gather(from, rows, columns, buffer);
  const auto size = static_cast<std::int64_t>(size_of(dtype));
  if (from.column_stride != 0 || columns == 1) {
    return load_widened(target, from, rows, columns, size, buffer);
  }
  Buffer<kTileBytes / 2> one_for_each_row;
  load_widened(target, from, rows, 1, size, one_for_each_row.data());
  target.gather({one_for_each_row.data(), size, 0, dtype}, rows, columns, buffer);
}

void store_tile(const Target& target, const Staged& from, std::int64_t rows, std::int64_t columns,
                const MatrixView& to, bool non_temporal) {
  if (to.dtype != from.dtype) target.narrow(to.dtype, from.buffer, from.buffer, rows * from.pitch);
  const auto size = static_cast<std::int64_t>(size_of(to.dtype));
  const std::int64_t bytes = rows * columns * size;
  const bool one_run = from.pitch == columns && is_one_run(to, rows, columns);
  if (non_temporal && one_run && bytes >= 1024 && suits_non_temporal(to.data, bytes)) {
    return target.copy_row_non_temporal(from.buffer, to.data, bytes, 0, bytes);
  }
  target.scatter(from.buffer, from.pitch * size, rows, columns, to);
}

void add_to_tile(const Target& target, const MatrixView& from, std::int64_t rows,
                 std::int64_t columns, const MatrixView& to) {
  by_runs(target, from, rows, columns, to, /*reads_to=*/true,
          [&](const MatrixView& terms, std::int64_t count, const MatrixView& sums,
              bool /*is_staged*/) { target.add_row(terms, count, sums); });
}

void add_to_tile(const Target& target, const Staged& from, std::int64_t rows, std::int64_t columns,
                 const MatrixView& to) {
  const auto size = static_cast<std::int64_t>(size_of(from.dtype));
  add_to_tile(target, MatrixView{from.buffer, from.pitch * size, size, from.dtype}, rows, columns,
              to);
}

void cast_tile(const Target& target, const MatrixView& from, std::int64_t rows,
               std::int64_t columns, const MatrixView& to, bool non_temporal) {
  by_runs(
      target, from, rows, columns, to, /*reads_to=*/false,
      [&](const MatrixView& source, std::int64_t count, const MatrixView& place, bool is_staged) {
        target.cast_row(source, count, place, non_temporal && !is_staged);
      });
}

}  // namespace pullback::cpu
