#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "pullback/tensor.h"
#include "support/array.h"

namespace pullback::test {

/// How an operand lies in memory. An input that was made by broadcasting gets zero strides in
/// every layout but Dense.
enum class Layout {
  Dense,
  Unaligned,     ///< Dense, one element past an aligned address.
  Transposed,    ///< The last two axes are swapped.
  ColumnMajor,   ///< All axes are in reverse order.
  ChannelsLast,  ///< Axis 1 is innermost.
  Padded,        ///< Rows are slices of longer ones.
  Stepped,       ///< Every other element.
  Reversed,      ///< All strides are negative.
  Scrambled,     ///< Some of each.
  Heads,         ///< The last axis but one is a slice of a longer one, as q is of a packed qkv.
  Allocated,     ///< An output that the op allocates.
  Unwanted,      ///< An output that is not asked for.
};

inline constexpr std::array kLayouts = {
    Layout::Dense,       Layout::Unaligned,    Layout::Transposed,
    Layout::ColumnMajor, Layout::ChannelsLast, Layout::Padded,
    Layout::Stepped,     Layout::Reversed,     Layout::Scrambled};

std::string_view name(Layout layout);

/// An array on the target, with guard bytes before it and in its gaps, and after it if it is
/// writable. A read-only one's guards are NaN, so that using them shows.
class Placed {
 public:
  enum class Access { ReadOnly, Writable };

  explicit Placed(const Array& array, Layout layout = Layout::Dense,
                  Access access = Access::ReadOnly);

  /// Writable, and full of guard bytes.
  Placed(DType dtype, const Shape& shape, Layout layout = Layout::Dense);

  const Tensor& tensor() const { return tensor_; }
  bool unchanged() const;
  bool guards_intact() const;

 private:
  void lay_out(DType dtype, const Shape& shape, const Shape& distinct, Layout layout,
               Access access);
  void upload();
  std::vector<std::byte> download() const;

  std::vector<std::byte> image_;  // What was uploaded.
  std::size_t origin_ = 0;        // Where the first element is in it.
  Tensor tensor_;
};

/// A writable tensor on the target, for cases that need no guards.
Tensor place(const Array& array, Layout layout = Layout::Dense);

/// The elements of any tensor on the target.
Array read(const Tensor& tensor);

}  // namespace pullback::test
