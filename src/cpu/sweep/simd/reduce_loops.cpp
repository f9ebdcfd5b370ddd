#include "cpu/simd/lanes.h"
#include "cpu/sweep/simd/tables.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

template <class ReduceOp, class W>
struct Reducing {
  using V = Vector<W>;
  using Total = math::Total<ReduceOp, V>;
  static constexpr std::int64_t kLanes = V::kLanes;

  static PULLBACK_SIMD V or_identity(typename V::Mask mask, V values) {
    if constexpr (std::is_same_v<ReduceOp, math::Sum>) return keep_where(mask, values);
    return select(mask, values, ReduceOp::template identity<V>());
  }
  static PULLBACK_SIMD V load_first(const W* from, std::int64_t count) {
    return or_identity(V::first(count), V::load(from));
  }

  /// One level of a tree.
  static PULLBACK_SIMD void combine_into(W* into, const W* from, std::int64_t count) {
    std::int64_t at = 0;
    for (; at + kLanes <= count; at += kLanes) {
      ReduceOp::combine(V::load(into + at), V::load(from + at)).store(into + at);
    }
    if (at < count)
      ReduceOp::combine(V::load(into + at), load_first(from + at, count - at)).store(into + at);
  }

  static PULLBACK_SIMD V row_to_vector(W* row, std::int64_t length) {
    using B = Block<W>;
    while (length > 4 * B::kLanes) {
      const std::int64_t half = (length + 2 * kLanes - 1) / (2 * kLanes) * kLanes;
      combine_into(row, row + half, length - half);
      length = half;
    }
    V total = ReduceOp::template identity<V>();
    std::int64_t at = length & -B::kLanes;
    if (at < length) {
      std::int64_t rest = length & -kLanes;
      total = load_first(row + rest, length - rest);
      for (; rest > at; rest -= kLanes)
        total = ReduceOp::combine(total, V::load(row + rest - kLanes));
    }
    if (at == 0) return total;
    B blocks = B::load(row);
    if (at >= 2 * B::kLanes) blocks = ReduceOp::combine(blocks, B::load(row + B::kLanes));
    if (at >= 3 * B::kLanes) {
      B later = B::load(row + 2 * B::kLanes);
      if (at == 4 * B::kLanes) later = ReduceOp::combine(later, B::load(row + 3 * B::kLanes));
      blocks = ReduceOp::combine(blocks, later);
    }
    const V of_blocks = reduce_horizontally<ReduceOp>(blocks);
    return length % B::kLanes == 0 ? of_blocks : ReduceOp::combine(of_blocks, total);
  }

  /// Lane i of the result is the reduction of vector i. Each level halves the vectors by adjacent
  /// pairs, which costs a row about one step instead of one for each level.
  static PULLBACK_SIMD V reduce_each(V* vectors) {
    HWY_UNROLL(4)
    for (std::int64_t count = kLanes / 2; count > 0; count /= 2) {
      HWY_UNROLL(8)
      for (std::int64_t i = 0; i < count; ++i) {
        const auto low = vectors[2 * i].v[0];
        const auto high = vectors[2 * i + 1].v[0];
        vectors[i] = ReduceOp::combine(V(hn::ConcatEven(V::kTag, high, low)),
                                       V(hn::ConcatOdd(V::kTag, high, low)));
      }
    }
    return vectors[0];
  }

  template <int kLength>
  static void reduce_tuples(const W* values, std::int64_t rows, W* sums) {
    for (std::int64_t row = 0; row < rows; row += kLanes, values += kLength * kLanes) {
      V a, b, c, d;
      if constexpr (kLength == 2) {
        hn::LoadInterleaved2(V::kTag, values, a.v[0], b.v[0]);
      } else if constexpr (kLength == 3) {
        hn::LoadInterleaved3(V::kTag, values, a.v[0], b.v[0], c.v[0]);
        b = ReduceOp::combine(b, c);
      } else {
        hn::LoadInterleaved4(V::kTag, values, a.v[0], b.v[0], c.v[0], d.v[0]);
        a = ReduceOp::combine(a, c);
        b = ReduceOp::combine(b, d);
      }
      ReduceOp::combine(a, b).store(sums + row);
    }
  }

  /// Rows of up to kFewVectors, a vector of rows at a time. Rows past the last repeat it. A term
  /// meets up to 2 additions in its block, 9 along its row and 4 across lanes.
  static constexpr std::int64_t kFewVectors = 28;
  static void reduce_short_rows(const W* values, std::int64_t rows, std::int64_t length, W* sums) {
    const std::int64_t last = (length - 1) & -kLanes;
    const auto in_row = V::first(length - last);
    const auto reduce_some = [&](const auto& row_at) PULLBACK_SIMD {
      V vectors[kLanes];
      HWY_UNROLL(16)
      for (std::int64_t i = 0; i < kLanes; ++i) {
        vectors[i] = or_identity(in_row, V::load(row_at(i) + last));
      }
      std::int64_t at = 0;
      for (; at + 4 * kLanes <= last; at += 4 * kLanes) {
        HWY_UNROLL(16)
        for (std::int64_t i = 0; i < kLanes; ++i) {
          vectors[i] = ReduceOp::combine(
              vectors[i], reduce_horizontally<ReduceOp>(Block<W>::load(row_at(i) + at)));
        }
      }
      for (; at < last; at += kLanes) {
        HWY_UNROLL(16)
        for (std::int64_t i = 0; i < kLanes; ++i) {
          vectors[i] = ReduceOp::combine(vectors[i], V::load(row_at(i) + at));
        }
      }
      reduce_each(vectors).store(sums);
    };
    for (; rows >= kLanes; rows -= kLanes, values += kLanes * length, sums += kLanes) {
      reduce_some([&](std::int64_t i) { return values + i * length; });
    }
    if (rows > 0)
      reduce_some([&](std::int64_t i) { return values + std::min(i, rows - 1) * length; });
  }

  static void reduce_each_row(std::byte* values, std::int64_t rows, std::int64_t length,
                              std::byte* sums) {
    W* row = reinterpret_cast<W*>(values);
    W* out = reinterpret_cast<W*>(sums);
    if (length == 2) return reduce_tuples<2>(row, rows, out);
    if (length == 3) return reduce_tuples<3>(row, rows, out);
    if (length == 4) return reduce_tuples<4>(row, rows, out);
    if (length <= kFewVectors * kLanes) return reduce_short_rows(row, rows, length, out);
    for (std::int64_t first = 0; first < rows; first += kLanes) {
      V vectors[kLanes];
      for (std::int64_t i = 0; i < kLanes; ++i, row += length) {
        vectors[i] = first + i < rows ? row_to_vector(row, length) : V(0);
      }
      reduce_each(vectors).store(out + first);
    }
  }

  static void reduce_rows_together(std::byte* values, std::int64_t rows, std::int64_t columns) {
    W* matrix = reinterpret_cast<W*>(values);
    for (; rows > 1; rows -= rows / 2) {
      combine_into(matrix, matrix + (rows - rows / 2) * columns, rows / 2 * columns);
    }
  }

  static PULLBACK_SIMD V load(const std::byte* data, std::int64_t at) {
    return V::load(reinterpret_cast<const W*>(data) + at);
  }

  static void add_to_totals(std::byte* highs, std::byte* lows, const std::byte* terms,
                            const std::byte* term_lows, std::int64_t count, bool first) {
    for (std::int64_t at = 0; at < count; at += kLanes) {
      const Total term{load(terms, at), term_lows != nullptr ? load(term_lows, at) : V(0)};
      Total total = term;
      if (!first) {
        total = {load(highs, at), load(lows, at)};
        term_lows != nullptr ? total.add(term) : total.add(term.high);
      }
      total.high.store(reinterpret_cast<W*>(highs) + at);
      total.low.store(reinterpret_cast<W*>(lows) + at);
    }
  }

  static void round_totals(std::byte* highs, const std::byte* lows, std::int64_t count) {
    for (std::int64_t at = 0; at < count; at += kLanes) {
      Total{load(highs, at), load(lows, at)}.value().store(reinterpret_cast<W*>(highs) + at);
    }
  }
};

}  // namespace

template <class ReduceOp, class W>
const ReduceLoops ReduceLoopsOf<ReduceOp, W>::kLoops{
    Reducing<ReduceOp, W>::reduce_each_row, Reducing<ReduceOp, W>::reduce_rows_together,
    Reducing<ReduceOp, W>::add_to_totals, Reducing<ReduceOp, W>::round_totals};

template struct ReduceLoopsOf<math::Sum, float>;
template struct ReduceLoopsOf<math::Sum, double>;
template struct ReduceLoopsOf<math::Sum, std::uint32_t>;
template struct ReduceLoopsOf<math::Sum, std::uint64_t>;
template struct ReduceLoopsOf<math::Max, float>;
template struct ReduceLoopsOf<math::Max, double>;

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
