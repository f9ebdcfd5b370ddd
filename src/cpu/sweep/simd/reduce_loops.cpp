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

  /// A vector of rows at a time. Rows past the last repeat it. A term meets up to 7 additions
  /// before those across lanes, since the smallest parts of a row come first.
  static void reduce_short_rows(const std::byte* values, std::int64_t rows, std::int64_t length,
                                std::byte* totals) {
    const W* first = reinterpret_cast<const W*>(values);
    W* sums = reinterpret_cast<W*>(totals);
    const std::int64_t head = (length - 1) % kLanes + 1;
    const auto in_head = V::first(head);
    const auto reduce_some = [&](const auto& row_at) PULLBACK_SIMD {
      V vectors[kLanes];
      HWY_UNROLL(16)
      for (std::int64_t i = 0; i < kLanes; ++i)
        vectors[i] = or_identity(in_head, V::load(row_at(i)));

      std::int64_t at = head;
      const auto take = [&](const auto& part_at) PULLBACK_SIMD {
        HWY_UNROLL(16)
        for (std::int64_t i = 0; i < kLanes; ++i) {
          vectors[i] = ReduceOp::combine(vectors[i], part_at(row_at(i) + at));
        }
      };
      for (; (length - at) % B::kLanes != 0; at += kLanes) {
        take([](const W* part) PULLBACK_SIMD { return V::load(part); });
      }
      if ((length - at) % (2 * B::kLanes) != 0) {
        take([](const W* part)
                 PULLBACK_SIMD { return reduce_horizontally<ReduceOp>(B::load(part)); });
        at += B::kLanes;
      }
      for (; at < length; at += 2 * B::kLanes) {
        take([](const W* part) PULLBACK_SIMD {
          return reduce_horizontally<ReduceOp>(
              ReduceOp::combine(B::load(part), B::load(part + B::kLanes)));
        });
      }
      reduce_each(vectors).store(sums);
    };
    for (; rows >= kLanes; rows -= kLanes, first += kLanes * length, sums += kLanes) {
      // Rows that are read side by side mislead the hardware's prefetcher.
      for (std::int64_t at = 0; at < kLanes * length; at += B::kLanes) {
        prefetch_ahead<B::kLanes>(first + at, kLanes * length * sizeof(W) + kPrefetchDistance);
      }
      reduce_some([&](std::int64_t i) { return first + i * length; });
    }
    if (rows > 0)
      reduce_some([&](std::int64_t i) { return first + std::min(i, rows - 1) * length; });
  }

  static void reduce_each_row(std::byte* values, std::int64_t rows, std::int64_t length,
                              std::byte* sums) {
    W* row = reinterpret_cast<W*>(values);
    W* out = reinterpret_cast<W*>(sums);
    if (length == 2) return reduce_tuples<2>(row, rows, out);
    if (length == 3) return reduce_tuples<3>(row, rows, out);
    if (length == 4) return reduce_tuples<4>(row, rows, out);
    if (length <= ReduceLoops::kFewVectors * kLanes)
      return reduce_short_rows(values, rows, length, sums);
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
    Reducing<ReduceOp, W>::reduce_each_row, Reducing<ReduceOp, W>::reduce_short_rows,
    Reducing<ReduceOp, W>::reduce_rows_together, Reducing<ReduceOp, W>::add_to_totals,
    Reducing<ReduceOp, W>::round_totals};

template struct ReduceLoopsOf<math::Sum, float>;
template struct ReduceLoopsOf<math::Sum, double>;
template struct ReduceLoopsOf<math::Sum, std::uint32_t>;
template struct ReduceLoopsOf<math::Sum, std::uint64_t>;
template struct ReduceLoopsOf<math::Max, float>;
template struct ReduceLoopsOf<math::Max, double>;

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
