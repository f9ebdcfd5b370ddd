#pragma once

#include <algorithm>

#include "gpu/pairs/points.h"
#include "gpu/runtime/limits.h"
#include "plan/axes.h"

namespace pullback::gpu {

/// How many leading rows of each cloud are real.
struct Lengths {
  const std::byte* data;  ///< Null if all are.
  bool has_64_bits;
  std::int64_t rows;

  static Lengths of(const Operand& lengths, std::int64_t rows) {
    return {lengths.data, lengths.dtype == DType::Int64, rows};
  }

  PULLBACK_DEVICE std::int64_t at(std::int64_t offset) const {
    if (data == nullptr) return rows;
    const std::int64_t length = has_64_bits ? *reinterpret_cast<const std::int64_t*>(data + offset)
                                            : *reinterpret_cast<const std::int32_t*>(data + offset);
    return length < 0 ? 0 : length < rows ? length : rows;
  }
};

inline std::int64_t queries_of(const Pairs& pairs) { return element_count(pairs.batch) * pairs.n; }

/// Some points of one cloud of a, against some of b.
struct Patch {
  Offsets origin;  ///< Of the clouds, in the operands' slots.
  std::int64_t i;
  std::int64_t j;
  std::int64_t query;  ///< The number of a[i] in the whole batch.
  std::int64_t part;   ///< j over the width.
  int rows;            ///< These two leave padding out. They are both positive, or both 0.
  int columns;
};

/// Cuts the pairs into patches of one size. A band is those that have the same points of a.
class Patches {
 public:
  struct Operands {
    Operand third{};
    Operand fourth{};
    Operand a_lengths{};
    Operand b_lengths{};
  };

  /// None of them, until a window is set.
  Patches(const Pairs& pairs, const Operands& others, std::int64_t height, std::int64_t width)
      : a_lengths_(Lengths::of(others.a_lengths, pairs.n)),
        b_lengths_(Lengths::of(others.b_lengths, pairs.m)),
        height_(static_cast<int>(height)),
        width_(static_cast<int>(width)) {
    Offsets steps{};
    steps[kQuery] = height;
    add_counter(bands_, kI, pairs.n, height, steps);
    std::int64_t queries = pairs.n;
    for (int axis = pairs.batch.size() - 1; axis >= 0; --axis) {
      steps = steps_along(axis, {&pairs.a, &pairs.b, &others.third, &others.fourth,
                                 &others.a_lengths, &others.b_lengths});
      steps[kQuery] = queries;
      bands_.add_axis(pairs.batch[axis], steps);
      queries *= pairs.batch[axis];
    }
  }

  std::int64_t bands() const { return bands_.size; }

  /// The first query of a band, or the count of all for the band after the last.
  std::int64_t first_query(std::int64_t band) const {
    const std::int64_t per_cloud = divide_up(a_lengths_.rows, height_);
    return band / per_cloud * a_lengths_.rows + band % per_cloud * height_;
  }

  Patches window(std::int64_t first_band, std::int64_t end_band, std::int64_t first_j,
                 std::int64_t end_j) const {
    Patches patches = *this;
    patches.first_band_ = static_cast<std::uint32_t>(first_band);
    patches.first_j_ = first_j;
    patches.end_j_ = end_j;
    patches.first_part_ = first_j / width_;
    patches.across_ = Divider::by(divide_up(end_j - first_j, width_));
    patches.size_ = checked_count((end_band - first_band) * patches.across_.divisor);
    return patches;
  }
  Patches all() const { return window(0, bands(), 0, b_lengths_.rows); }

  PULLBACK_MATH std::uint32_t size() const { return size_; }
  PULLBACK_MATH int width() const { return width_; }

  PULLBACK_DEVICE Patch operator[](std::uint32_t index) const {
    const auto [band, part] = across_.divide(index);
    const Offsets origin = bands_.read(first_band_ + band).offsets;
    const std::int64_t j = first_j_ + std::int64_t{part} * width_;
    const std::int64_t n = a_lengths_.at(origin[kFifth]);
    const std::int64_t m = b_lengths_.at(origin[kSixth]);
    const std::int64_t end_j = m < end_j_ ? m : end_j_;
    const bool is_real = origin[kI] < n && j < end_j;
    return {origin,
            origin[kI],
            j,
            origin[kQuery],
            first_part_ + part,
            is_real ? count_below(n, origin[kI], height_) : 0,
            is_real ? count_below(end_j, j, width_) : 0};
  }

 private:
  static constexpr PairSlot kQuery = kJ;

  Odometer bands_{};
  Lengths a_lengths_;
  Lengths b_lengths_;
  int height_;
  int width_;

  std::uint32_t first_band_ = 0;
  std::uint32_t size_ = 0;
  std::int64_t first_j_ = 0;
  std::int64_t end_j_ = 0;
  std::int64_t first_part_ = 0;
  Divider across_{};
};

}  // namespace pullback::gpu
