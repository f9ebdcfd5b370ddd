#include "cpu/simd/entry_points.h"

// Moving matrices of any strides, bit for bit.
HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// Rows of kPiece to twice as many bytes, each as two pieces that may overlap. A call to memcpy
/// would cost several times as much.
template <std::int64_t kPiece = 128>
void copy_rows(const MatrixView from, std::int64_t rows, std::int64_t bytes, const MatrixView to) {
  if constexpr (kPiece > 1) {
    if (bytes < kPiece) return copy_rows<kPiece / 2>(from, rows, bytes, to);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* source = from.data + row * from.row_stride;
    std::byte* target = to.data + row * to.row_stride;
    if (bytes > 2 * kPiece) {
      std::memcpy(target, source, bytes);
    } else {
      std::memcpy(target, source, kPiece);
      std::memcpy(target + bytes - kPiece, source + bytes - kPiece, kPiece);
    }
  }
}

template <std::int64_t kSize>
struct Copying {
  // An element of 16 bytes never meets these vectors.
  using Bits = hwy::UnsignedFromSize<std::min<std::size_t>(kSize, 8)>;
  using Full = hn::ScalableTag<Bits>;
  using Square = hn::Full128<Bits>;
  static constexpr std::int64_t kLanes = hn::MaxLanes(Full());
  static constexpr std::int64_t kSide = hn::MaxLanes(Square());

  /// The longer side is the inner loop.
  static void by_elements(const MatrixView& from, std::int64_t rows, std::int64_t columns,
                          const MatrixView& to) {
    const bool along_rows = columns >= 8 || columns >= rows;
    const std::int64_t from_step = along_rows ? from.column_stride : from.row_stride;
    const std::int64_t to_step = along_rows ? to.column_stride : to.row_stride;
    const std::int64_t length = along_rows ? columns : rows;
    for (std::int64_t line = 0; line < (along_rows ? rows : columns); ++line) {
      const std::byte* source =
          from.data + line * (along_rows ? from.row_stride : from.column_stride);
      std::byte* target = to.data + line * (along_rows ? to.row_stride : to.column_stride);
      HWY_UNROLL(4)
      for (std::int64_t i = 0; i < length; ++i) {
        std::memcpy(target + i * to_step, source + i * from_step, kSize);
      }
    }
  }

  /// The same line of each of the squares that fit in D.
  template <class D>
  static PULLBACK_SIMD hn::Vec<D> load_lines(D tag, const std::byte* line, std::int64_t pitch) {
    if constexpr (hn::MaxLanes(D()) == kSide) {
      const hn::Repartition<std::uint8_t, D> bytes;
      return hn::BitCast(tag, hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(line)));
    } else {
      const hn::Half<D> half;
      return hn::Combine(tag, load_lines(half, line + kSide * pitch, pitch),
                         load_lines(half, line, pitch));
    }
  }

  /// Interleaving the two halves of a square's vectors, once for each bit of its side, transposes
  /// it.
  template <class D>
  static PULLBACK_SIMD void transpose_squares(D tag, const std::byte* from, std::int64_t from_pitch,
                                              std::byte* to, std::int64_t to_pitch) {
    const hn::Repartition<std::uint8_t, D> bytes;
    hn::Vec<D> now[kSide];
    hn::Vec<D> next[kSide];
    HWY_UNROLL(16)
    for (int i = 0; i < kSide; ++i) now[i] = load_lines(tag, from + i * from_pitch, from_pitch);
    HWY_UNROLL(4)
    for (int span = 1; span < kSide; span *= 2) {
      HWY_UNROLL(8)
      for (int i = 0; i < kSide / 2; ++i) {
        next[2 * i] = hn::InterleaveLower(tag, now[i], now[i + kSide / 2]);
        next[2 * i + 1] = hn::InterleaveUpper(tag, now[i], now[i + kSide / 2]);
      }
      HWY_UNROLL(16)
      for (int i = 0; i < kSide; ++i) now[i] = next[i];
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kSide; ++i) {
      hn::StoreU(hn::BitCast(bytes, now[i]), bytes,
                 reinterpret_cast<std::uint8_t*>(to + i * to_pitch));
    }
  }

  /// Prefetches the `count` pieces of `bytes` that come kAhead later. The hardware cannot foresee
  /// them.
  static PULLBACK_SIMD void prefetch_lines(const std::byte* piece, std::int64_t pitch,
                                           std::int64_t count, std::int64_t bytes) {
    constexpr std::int64_t kAhead = 16;
    if (std::abs(pitch) < 2048) return;
    for (std::int64_t i = kAhead; i < kAhead + count; ++i) {
      for (std::int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(piece + i * pitch + at);
    }
  }

  /// The columns of `from` are contiguous, and the rows of `to`. With more than two squares at a
  /// time, lines that are a page apart would overflow their set in L1.
  template <class D = hn::CappedTag<Bits, 2 * kSide>>
  static void transpose(const MatrixView from, std::int64_t rows, std::int64_t columns,
                        const MatrixView to) {
    constexpr std::int64_t kWidth = hn::MaxLanes(D());
    const std::int64_t whole_rows = rows & -kSide;
    const std::int64_t whole_columns = columns & -kWidth;
    const auto squares_at = [&](std::int64_t row, std::int64_t column) PULLBACK_SIMD {
      transpose_squares(D(), from.data + row * kSize + column * from.column_stride,
                        from.column_stride, to.data + row * to.row_stride + column * kSize,
                        to.row_stride);
    };
    // The side whose lines lie far apart is walked a few lines at a time, and prefetched.
    if (std::abs(from.column_stride) >= std::abs(to.row_stride)) {
      for (std::int64_t column = 0; column < whole_columns; column += kWidth) {
        prefetch_lines(from.from(0, column).data, from.column_stride, kWidth, rows * kSize);
        for (std::int64_t row = 0; row < whole_rows; row += kSide) squares_at(row, column);
      }
    } else {
      for (std::int64_t row = 0; row < whole_rows; row += kSide) {
        prefetch_lines(to.from(row, 0).data, to.row_stride, kSide, columns * kSize);
        for (std::int64_t column = 0; column < whole_columns; column += kWidth) {
          squares_at(row, column);
        }
      }
    }
    if (whole_columns < columns) {
      const MatrixView rest = from.from(0, whole_columns);
      const MatrixView place = to.from(0, whole_columns);
      kWidth > kSide ? transpose<Square>(rest, whole_rows, columns - whole_columns, place)
                     : by_elements(rest, whole_rows, columns - whole_columns, place);
    }
    if (whole_rows < rows) {
      by_elements(from.from(whole_rows, 0), rows - whole_rows, columns, to.from(whole_rows, 0));
    }
  }

  static void copy(const MatrixView& from, std::int64_t rows, std::int64_t columns,
                   const MatrixView& to) {
    if (columns == 1 && rows > 1) return copy(from.transposed(), 1, rows, to.transposed());
    const std::int64_t bytes = columns * kSize;
    if (from.column_stride == kSize && to.column_stride == kSize) {
      if (rows == 1 || (from.row_stride == bytes && to.row_stride == bytes)) {
        std::memcpy(to.data, from.data, rows * bytes);
      } else {
        copy_rows(from, rows, bytes, to);
      }
    } else if (kSize < 16 && from.row_stride == kSize && to.column_stride == kSize) {
      transpose(from, rows, columns, to);
    } else if (kSize < 16 && from.column_stride == kSize && to.row_stride == kSize) {
      transpose(from.transposed(), /*rows=*/columns, /*columns=*/rows, to.transposed());
    } else {
      by_elements(from, rows, columns, to);
    }
  }

  /// Repeats one element along each row. A store may run on into the next row, or the slack.
  static void repeat(const MatrixView from, std::int64_t rows, std::int64_t columns, Bits* to) {
    const Full tag;
    std::int64_t row = 0;
    for (; from.row_stride == kSize && columns <= 4 && row + kLanes <= rows; row += kLanes) {
      const hn::Repartition<std::uint8_t, Full> bytes;
      const auto* source = reinterpret_cast<const std::uint8_t*>(from.data + row * kSize);
      const auto v = hn::BitCast(tag, hn::LoadU(bytes, source));
      if (columns == 2) hn::StoreInterleaved2(v, v, tag, to + row * 2);
      if (columns == 3) hn::StoreInterleaved3(v, v, v, tag, to + row * 3);
      if (columns == 4) hn::StoreInterleaved4(v, v, v, v, tag, to + row * 4);
    }
    for (; row < rows; ++row) {
      Bits element;
      std::memcpy(&element, from.data + row * from.row_stride, sizeof element);
      const auto v = hn::Set(tag, element);
      Bits* place = to + row * columns;
      hn::StoreU(v, tag, place);
      if (columns <= kLanes) continue;
      // The rest is aligned, and in fours.
      const auto past = reinterpret_cast<std::uintptr_t>(place) / sizeof(Bits) % kLanes;
      for (std::int64_t at = kLanes - std::int64_t(past); at < columns; at += 4 * kLanes) {
        HWY_UNROLL(4)
        for (int i = 0; i < 4; ++i) hn::StoreU(v, tag, place + at + i * kLanes);
      }
    }
  }

  static void gather(const MatrixView& from, std::int64_t rows, std::int64_t columns,
                     std::byte* to) {
    if (kSize < 16 && from.column_stride == 0 && columns > 1) {
      return repeat(from, rows, columns, reinterpret_cast<Bits*>(to));
    }
    copy(from, rows, columns, {to, columns * kSize, kSize});
  }
};

template <class Visitor>
PULLBACK_SIMD inline void with_size(DType dtype, const Visitor& visit) {
  switch (size_of(dtype)) {
    case 1:
      return visit(Copying<1>());
    case 2:
      return visit(Copying<2>());
    case 4:
      return visit(Copying<4>());
    case 8:
      return visit(Copying<8>());
    default:
      return visit(Copying<16>());
  }
}

}  // namespace

void gather(const MatrixView& from, std::int64_t rows, std::int64_t columns, std::byte* to) {
  with_size(from.dtype,
            [&](auto copying) PULLBACK_SIMD { copying.gather(from, rows, columns, to); });
}

void scatter(const std::byte* from, std::int64_t pitch, std::int64_t rows, std::int64_t columns,
             const MatrixView& to) {
  const MatrixView source{const_cast<std::byte*>(from), pitch, std::int64_t(size_of(to.dtype))};
  with_size(to.dtype, [&](auto copying) PULLBACK_SIMD { copying.copy(source, rows, columns, to); });
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
