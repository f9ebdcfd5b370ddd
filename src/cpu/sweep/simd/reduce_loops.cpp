#include "cpu/simd/storage.h"
#include "cpu/sweep/simd/tables.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

template <class ReduceOp, class W>
struct Reducing {
  using V = Vector<W>;
  using B = Block<W>;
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

  /// For more than four blocks, which it halves until it has three or four.
  static PULLBACK_SIMD V row_to_vector(W* row, std::int64_t length) {
    while (length > 4 * B::kLanes) {
      const std::int64_t half = (length + 2 * kLanes - 1) / (2 * kLanes) * kLanes;
      combine_into(row, row + half, length - half);
      length = half;
    }
    const auto in_row = [&](std::int64_t at) PULLBACK_SIMD {
      return select(B::first(length - at), B::load(row + at), ReduceOp::template identity<B>());
    };
    return reduce_horizontally<ReduceOp>(
        ReduceOp::combine(ReduceOp::combine(B::load(row), B::load(row + B::kLanes)),
                          ReduceOp::combine(in_row(2 * B::kLanes), in_row(3 * B::kLanes))));
  }

  /// Of up to kFewVectors, with no more than 7 additions to a term, since the smallest parts come
  /// first. `head` is the part of the first vector that makes the rest whole ones.
  static PULLBACK_SIMD V short_row_to_vector(const W* row, std::int64_t head, std::int64_t rest) {
    V total = load_first(row, head);
    for (row += head; rest % 4 != 0; --rest, row += kLanes) {
      total = ReduceOp::combine(total, V::load(row));
    }
    if (rest % 8 != 0) {
      total = ReduceOp::combine(total, reduce_horizontally<ReduceOp>(B::load(row)));
      rest -= 4, row += B::kLanes;
    }
    for (; rest > 0; rest -= 8, row += 2 * B::kLanes) {
      const B both = ReduceOp::combine(B::load(row), B::load(row + B::kLanes));
      total = ReduceOp::combine(total, reduce_horizontally<ReduceOp>(both));
    }
    return total;
  }

  /// Of kLanes vectors from `next`, lane i is the reduction of vector i. Each level halves two
  /// vectors by adjacent pairs, which costs a row about one step instead of one for each level.
  template <int kCount = kLanes>
  static PULLBACK_SIMD V reduce_each(const auto& next) {
    if constexpr (kCount == 1) {
      return next();
    } else {
      const auto low = reduce_each<kCount / 2>(next).v[0];
      const auto high = reduce_each<kCount / 2>(next).v[0];
      return ReduceOp::combine(V(hn::ConcatEven(V::kTag, high, low)),
                               V(hn::ConcatOdd(V::kTag, high, low)));
    }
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

  /// Rows of a head and kRest vectors never leave the registers. Those past the last repeat it.
  template <int kRest>
  static void reduce_few_vectors(const W* row, std::int64_t rows, std::int64_t length, W* sums) {
    const W* const last = row + (rows - 1) * length;
    for (std::int64_t first = 0; first < rows; first += kLanes) {
      reduce_each([&]() PULLBACK_SIMD {
        prefetch_ahead<(kRest + 1) * kLanes>(row);
        const V total = short_row_to_vector(row, length - kRest * kLanes, kRest);
        row = std::min(row + length, last);
        return total;
      }).store(sums + first);
    }
  }

  static void reduce_each_row(std::byte* values, std::int64_t rows, std::int64_t length,
                              std::byte* totals) {
    W* row = reinterpret_cast<W*>(values);
    W* sums = reinterpret_cast<W*>(totals);
    if (length == 2) return reduce_tuples<2>(row, rows, sums);
    if (length == 3) return reduce_tuples<3>(row, rows, sums);
    if (length == 4) return reduce_tuples<4>(row, rows, sums);
    const std::int64_t rest = (length - 1) / kLanes;
    if (rest == 0) return reduce_few_vectors<0>(row, rows, length, sums);
    if (rest == 1) return reduce_few_vectors<1>(row, rows, length, sums);
    if (rest == 2) return reduce_few_vectors<2>(row, rows, length, sums);
    if (rest == 3) return reduce_few_vectors<3>(row, rows, length, sums);

    for (std::int64_t first = 0; first < rows; first += kLanes) {
      V vectors[kLanes];
      for (std::int64_t i = 0; i < kLanes; ++i, row += length) {
        vectors[i] = first + i >= rows ? V(0)
                     : rest < ReduceLoops::kFewVectors
                         ? short_row_to_vector(row, length - rest * kLanes, rest)
                         : row_to_vector(row, length);
      }
      const V* next = vectors;
      reduce_each([&]() PULLBACK_SIMD { return *next++; }).store(sums + first);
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
