#pragma once

#include <cmath>

#include "cpu/pairs/search_plan.h"
#include "cpu/pairs/simd/panel.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// Proves that most pairs are farther apart than a query's limit, at p = 2, for half the cost of a
/// matrix product. It reports no distance, so its roundings reach no result.
///
/// The points are centred, and each is rounded to 16-bit integers at a length of S. That moves it
/// by at most sqrt(d) / 2, so the exact product P of two gives cos <= (P + S sqrt(d) + d / 4) /
/// S^2. With their lengths a and b in units of the limit, a pair is out if a^2 + b^2 - 2 a b cos
/// > 1. Any NaN fails that test, which is how points that it cannot judge get through.
template <class W>
class Screen {
 public:
  static constexpr std::int64_t kRows = Block<W>::kLanes;  ///< Of b, at a time.

  Screen(std::int64_t d, std::byte* memory)
      : d_(d),
        pitch_(round_up(d, SearchPlan::kMostLanes)),
        slack_(static_cast<std::int32_t>(kLength * std::sqrt(d) + static_cast<double>(d) / 4) + 1),
        centre_(reinterpret_cast<W*>(memory)),
        centred_(reinterpret_cast<float*>(centre_ + pitch_)),
        block_(reinterpret_cast<std::int16_t*>(centred_ + pitch_)),
        panels_(block_ + kRows * pitch_) {}

  /// Query i is row `rows[i]` of a. None has a limit yet.
  void set_queries(const Cloud& a, std::span<const int> rows) {
    queries_ = std::ssize(rows);
    choose_centre(a, rows);
    const std::int64_t words = words_;
    for (std::int64_t i = 0; i < round_up(queries_, kGroup); ++i) {
      if (i < queries_) lengths_[i] = quantize(a.points, a.row(rows[i]), block_);
      std::int16_t* lane = panels_ + (i / kGroup * words * kGroup + i % kGroup) * 2;
      for (std::int64_t word = 0; word < words; ++word) {
        std::memcpy(lane + word * kGroup * 2, block_ + word * 2, 4);
      }
      // A lane without a query turns everything away.
      inverse_limits_[i] = 0;
      slopes_[i] = 0;
      offsets_[i] = i < queries_ ? kNan : 1;
    }
  }

  /// Pairs at this distance or less must get through, and so must those at NaN.
  void set_limit(std::int64_t query, W distance) {
    // A larger limit is as valid. These floors keep the terms in range, and above all underflow.
    const float length = lengths_[query];
    const float limit = std::max({0x1p-110F, length * 0x1p-10F, static_cast<float>(distance)});
    const bool in_range = length < 0x1p120F && limit < 0x1p120F;
    const float a = length / limit;
    inverse_limits_[query] = (1 - kMargin) / limit;
    slopes_[query] = 2 * a / (kLength * kLength * (1 - kMargin));
    offsets_[query] = in_range ? a * a * (1 - 2 * kMargin) - (1 + 2 * kMargin) : kNan;
  }

  /// Sets bit j of `passed[i]` unless row j of b is proved beyond the limit of query i. Meanwhile
  /// it prefetches the first block of `next`.
  void test(const Cloud& b, const Cloud& next, std::uint64_t* passed) {
    const std::int64_t count = std::min(kRows, b.size);
    // A row takes about as long to round as a group of queries takes to multiply with it.
    Lookahead ahead(next.points, std::min(kRows, next.size), d_);
    ahead.spread_over((divide_up(queries_, kGroup) + 1) * divide_up(count, kHeld));
    for (std::int64_t j = 0; j < count; ++j) {
      if (j % kHeld == 0) ahead.step();
      row_lengths_[j] = quantize(b.points, b.row(j), block_ + j * pitch_);
    }
    std::fill_n(passed, round_up(queries_, kGroup), 0);
    for (std::int64_t i = 0; i < queries_; i += kGroup) {
      for (std::int64_t j = 0; j < count; j += kHeld) {
        ahead.step();
        test_group(i, j, count, passed + i);
      }
    }
  }

 private:
  using Tag = hn::ScalableTag<std::int32_t>;
  using Shorts = hn::Repartition<std::int16_t, Tag>;
  using Products = Bundle<Tag, 0, 1>;
  using Group = Bundle<hn::ScalableTag<float>, 0, 1>;
  static constexpr std::int64_t kGroup = Group::kLanes;  ///< Queries, across the lanes.
  static constexpr std::int64_t kHeld = 4;  ///< Rows of b whose products are in registers.

  static constexpr float kLength =
      32000;  ///< S. Each coordinate fits 16 bits, and each product 31.
  static constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

  /// Covers the roundings of the lengths (under 2^-16), of this test, and of the exact distance.
  static constexpr float kMargin = 0x1p-13F;

  /// Any point near the data will do. The smallest query is not huge or infinite unless all are.
  void choose_centre(const Cloud& a, std::span<const int> rows) {
    std::fill_n(centre_, pitch_, 0);
    int chosen = rows[0];
    float least = std::numeric_limits<float>::infinity();
    for (const int row : rows.first(std::min<std::size_t>(rows.size(), 16))) {
      const float length = quantize(a.points, a.row(row), block_);
      if (length > 0 && length < least) std::tie(least, chosen) = std::pair(length, row);
    }
    for (std::int64_t start = 0; std::isfinite(least) && start < d_; start += kDepth) {
      const std::int64_t depth = std::min(kDepth, d_ - start);
      std::copy_n(coordinates(a.points, a.row(chosen), start, depth, row_.template as<W>()), depth,
                  centre_ + start);
    }
  }

  /// Fills `centred_` to the end of its last block, and gives the sum of its squares.
  PULLBACK_SIMD float centre(const MatrixView& points, const std::byte* point) {
    Floats squares = 0;
    for (std::int64_t start = 0; start < d_; start += kDepth) {
      const std::int64_t depth = std::min(kDepth, d_ - start);
      const W* from = coordinates(points, point, start, depth, row_.template as<W>());
      std::int64_t i = 0;
      if constexpr (std::is_same_v<W, float>) {
        for (; i + Floats::kLanes <= depth; i += Floats::kLanes) {
          const Floats v = Floats::load(from + i) - Floats::load(centre_ + start + i);
          v.store(centred_ + start + i);
          squares = fma(v, v, squares);
        }
      }
      if (i < depth) squares = centre_rest(from + i, start + i, depth - i, squares);
    }
    return sum_of(squares);
  }

  /// For a last part of a block, and for doubles.
  PULLBACK_SIMD Floats centre_rest(const W* from, std::int64_t start, std::int64_t count,
                                   Floats squares) {
    float* to = centred_ + start;
    Floats(0).store(to + (count - 1) / Floats::kLanes * Floats::kLanes);
    if constexpr (std::is_same_v<W, float>) {
      subtract(from, centre_ + start, count, to);
    } else {
      W* wide = differences_.template as<W>();
      subtract(from, centre_ + start, count, wide);
      const hn::Rebind<float, hn::ScalableTag<W>> narrow;
      for (std::int64_t i = 0; i < count; i += Vector<W>::kLanes) {
        hn::StoreU(hn::DemoteTo(narrow, Vector<W>::load(wide + i).v[0]), narrow, to + i);
      }
    }
    for (std::int64_t i = 0; i < count; i += Floats::kLanes) {
      squares = fma(Floats::load(to + i), Floats::load(to + i), squares);
    }
    return squares;
  }

  static PULLBACK_SIMD float sum_of(Floats a) {
    return hn::GetLane(hn::SumOfLanes(Floats::kTag, reduce_horizontally<math::Sum>(a).v[0]));
  }

  /// Multiplies `centred_` by a power of two, and gives the sum of its squares.
  HWY_NOINLINE float lift(float factor) {
    Floats squares = 0;
    for (std::int64_t i = 0; i < d_; i += Floats::kLanes) {
      const Floats v = Floats::load(centred_ + i) * factor;
      v.store(centred_ + i);
      squares = fma(v, v, squares);
    }
    return sum_of(squares);
  }

  /// Gives the centred point's length. If that is 0 or not finite, the integers are all 0.
  HWY_NOINLINE float quantize(const MatrixView& points, const std::byte* point, std::int16_t* to) {
    float squares = centre(points, point);
    float unit = 1;
    if (HWY_UNLIKELY(squares < 0x1p-80F || squares > 0x1p120F)) {
      unit = squares < 1 ? 0x1p-96F : 0x1p96F;
      squares = lift(1 / unit);
    }
    const float length = std::sqrt(squares);
    if (HWY_UNLIKELY(!(length > 0 && std::isfinite(length)))) {
      std::fill_n(to, pitch_, 0);
      return length;
    }
    const float scale = kLength / length;
    for (std::int64_t i = 0; i < d_; i += Floats::kLanes) {
      const Floats v = Floats::load(centred_ + i) * scale;
      // Both sides of a product are reordered alike.
      const auto pair = [&](int first) PULLBACK_SIMD {
        hn::StoreU(hn::ReorderDemote2To(Shorts(), hn::NearestInt(v.v[first]),
                                        hn::NearestInt(v.v[first + 1])),
                   Shorts(), to + i + first * Floats::kPerVector);
      };
      pair(0);
      pair(2);
    }
    return length * unit;
  }

  static PULLBACK_SIMD Products multiply_add(Products pairs, std::int32_t pair, Products sums) {
    const auto others = hn::BitCast(Shorts(), hn::Set(Tag(), pair));
    return Products::of([&](std::int64_t i) PULLBACK_SIMD {
      auto odd = hn::Zero(Tag());
      const auto even = hn::ReorderWidenMulAccumulate(Tag(), hn::BitCast(Shorts(), pairs.v[i]),
                                                      others, hn::Zero(Tag()), odd);
      return hn::Add(sums.v[i], hn::RearrangeToOddPlusEven(even, odd));
    });
  }

  PULLBACK_SIMD void test_group(std::int64_t i, std::int64_t j, std::int64_t count,
                                std::uint64_t* passed) {
    const std::int64_t words = words_;
    const std::int64_t pitch = pitch_ / 2;
    const auto* panel = reinterpret_cast<const std::int32_t*>(panels_) + i * words;
    const auto* rows = reinterpret_cast<const std::int32_t*>(block_) + j * pitch;
    Products p0 = slack_, p1 = slack_, p2 = slack_, p3 = slack_;
    HWY_UNROLL(4)
    for (std::int64_t word = 0; word < words; ++word) {
      const Products pairs = Products::load(panel + word * kGroup);
      p0 = multiply_add(pairs, rows[word], p0);
      p1 = multiply_add(pairs, rows[word + pitch], p1);
      p2 = multiply_add(pairs, rows[word + 2 * pitch], p2);
      p3 = multiply_add(pairs, rows[word + 3 * pitch], p3);
    }

    const auto is_out = [&](Products product, std::int64_t row) PULLBACK_SIMD {
      const Group cosine = Group::of(
          [&](std::int64_t k) PULLBACK_SIMD { return hn::ConvertTo(Group::kTag, product.v[k]); });
      const Group b = Group::load(&inverse_limits_[i]) * row_lengths_[row];
      return 0 < fma(b, b - Group::load(&slopes_[i]) * cosine, Group::load(&offsets_[i]));
    };
    const std::array out{is_out(p0, j), is_out(p1, j + 1), is_out(p2, j + 2), is_out(p3, j + 3)};
    if (HWY_LIKELY(all(out[0] & out[1] & out[2] & out[3]))) return;
    for (std::int64_t row = j; row < std::min(j + kHeld, count); ++row) {
      for (std::uint64_t lanes = lane_bits(!out[row - j]); lanes != 0; lanes &= lanes - 1) {
        passed[std::countr_zero(lanes)] |= std::uint64_t{1} << row;
      }
    }
  }

  std::int64_t d_;
  std::int64_t pitch_;
  std::int64_t words_ =
      round_up(d_, 2 * Floats::kPerVector) / 2;  ///< Pairs of integers in a point.
  std::int32_t slack_;
  W* centre_;
  float* centred_;
  std::int16_t* block_;
  std::int16_t* panels_;
  std::int64_t queries_ = 0;

  using PerQuery = std::array<float, SearchPlan::kMostQueries>;
  PerQuery lengths_;
  PerQuery inverse_limits_;
  PerQuery slopes_;
  PerQuery offsets_;
  std::array<float, kRows> row_lengths_{};
  Buffer<kDepth * sizeof(W)> row_;
  Buffer<kDepth * sizeof(W)> differences_;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
