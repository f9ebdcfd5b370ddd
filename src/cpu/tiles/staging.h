#pragma once

#include "cpu/runtime/target.h"
#include "cpu/tiles/tiling.h"

// Whatever a loop cannot read or write where it lies goes through a buffer. That
// is why one loop for each formula serves every layout.
namespace pullback::cpu {

/// Reads a matrix into a dense Buffer as `dtype`, which is its own or its wide type.
void load_tile(const Target& target, const MatrixView& from, std::int64_t rows,
               std::int64_t columns, DType dtype, std::byte* buffer);

/// A matrix in a Buffer, whose rows start `pitch` elements apart.
struct Staged {
  std::byte* buffer;
  DType dtype;
  std::int64_t pitch;
};

/// The reverse. The buffer is overwritten if it has to be narrowed. With `non_temporal`, the
/// stores may bypass the cache.
void store_tile(const Target& target, const Staged& from, std::int64_t rows, std::int64_t columns,
                const MatrixView& to, bool non_temporal = false);

/// Adds a matrix of any size to another, and rounds once. Either may have the other's wide type.
/// A term of 0 leaves the bits as they are.
void add_to_tile(const Target& target, const MatrixView& from, std::int64_t rows,
                 std::int64_t columns, const MatrixView& to);
void add_to_tile(const Target& target, const Staged& from, std::int64_t rows, std::int64_t columns,
                 const MatrixView& to);

/// Converts a matrix of any size from one float to another.
void cast_tile(const Target& target, const MatrixView& from, std::int64_t rows,
               std::int64_t columns, const MatrixView& to, bool non_temporal);

/// A Buffer that remembers what it holds, so that a broadcast tile is staged only once.
template <std::size_t kBytes>
class StagingBuffer {
 public:
  bool holds(const MatrixView& from, std::int64_t rows, std::int64_t columns) const {
    return from.data == source_ && rows == rows_ && columns == columns_;
  }

  std::byte* load(const Target& target, const MatrixView& from, std::int64_t rows,
                  std::int64_t columns, DType dtype) {
    if (!holds(from, rows, columns)) {
      load_tile(target, from, rows, columns, dtype, buffer_.data());
      source_ = from.data;
      rows_ = rows;
      columns_ = columns;
    }
    return buffer_.data();
  }

 private:
  Buffer<kBytes> buffer_;
  const std::byte* source_ = nullptr;
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
};

}  // namespace pullback::cpu
