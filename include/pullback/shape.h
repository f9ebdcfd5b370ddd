#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <string>

namespace pullback {

inline constexpr int kMaxRank = 16;

/// Text is not one.
template <class R>
concept IntegerRange =
    std::ranges::forward_range<R> && std::integral<std::ranges::range_value_t<R>> &&
    !std::same_as<std::ranges::range_value_t<R>, char>;

/// One integer for each axis, held inline.
class Dims {
 public:
  /// Ops work on views with up to two axes more than their operands have.
  static constexpr int kCapacity = kMaxRank + 2;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) { assign(values); }
  template <IntegerRange R>
  Dims(const R& values) {
    assign(values);
  }
  static Dims filled(int size, std::int64_t value);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int axis) const { return begin()[axis]; }
  std::int64_t& operator[](int axis) { return begin()[axis]; }
  std::int64_t back() const { return end()[-1]; }
  std::int64_t& back() { return end()[-1]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return begin() + size_; }
  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return begin() + size_; }

  void push_back(std::int64_t value) {
    if (size_ == kCapacity) refuse_rank(size_ + 1);
    begin()[size_++] = value;
  }
  void insert(int axis, std::int64_t value);
  void erase(int axis);

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  template <class R>
  void assign(const R& values) {
    const auto rank = std::ranges::distance(values);
    if (rank > kMaxRank) refuse_rank(rank);
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }
  [[noreturn]] static void refuse_rank(std::int64_t rank);

  std::array<std::int64_t, kCapacity> values_{};
  int size_ = 0;
};

using Shape = Dims;
using Strides = Dims;  ///< In elements. They may be zero or negative.

/// Throws if an extent is negative or the product overflows 64 bits.
std::int64_t element_count(const Shape& shape);

Strides row_major_strides(const Shape& shape);

/// As Python prints a tuple: "(4, 7)".
std::string to_string(const Dims& dims);

/// The axes of a reduction. Left out, or a literal `{}`, means all; an empty container means none.
/// Negative axes count from the end.
class Axes {
 public:
  Axes() = default;
  Axes(std::int64_t axis) : list_{axis}, all_(false) {}
  Axes(std::initializer_list<std::int64_t> axes) : list_(axes), all_(false) {}
  template <IntegerRange R>
  Axes(const R& axes) : list_(axes), all_(false) {}

  static Axes none() { return Axes(Dims()); }

  bool all() const { return all_; }
  const Dims& list() const { return list_; }

 private:
  Dims list_;
  bool all_ = true;
};

}  // namespace pullback
