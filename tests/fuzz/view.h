#pragma once

#include <ostream>
#include <vector>

#include "pullback/tensor.h"
#include "support/random.h"

namespace pullback::test {

/// Where an operand lies in a block of memory. Questions are answered element by element.
struct View {
  DType dtype = DType::Float32;
  Shape shape{};
  Strides strides{};
  Index lowest = 0;  ///< Its first byte in the block.

  Index width() const { return static_cast<Index>(size_of(dtype)); }
  Index end() const;  ///< Past its last byte.

  /// The first byte of each element, in row-major order.
  std::vector<Index> addresses() const;
  Tensor in(std::byte* block) const;

  bool overlaps_itself() const;
  bool overlaps(const View& other) const;
  bool is_clear_of(const View& other) const;  ///< One ends before the other begins.
  bool is_same_as(const View& other) const;
};

std::ostream& operator<<(std::ostream& out, const View& view);

/// A number at which 32-bit or 64-bit arithmetic goes wrong, or its negative.
Index extreme_number(Random& random);

/// What slicing, reversing and transposing a dense array give.
Strides nested_strides(const Shape& shape, Random& random);

/// Small and arbitrary, so that elements may interleave or repeat.
Strides wild_strides(const Shape& shape, Random& random);

/// A first byte up to about `most`, with the least alignment that the dtype may have.
Index random_start(DType dtype, Index most, Random& random);

}  // namespace pullback::test
