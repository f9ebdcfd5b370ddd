#pragma once

#include "gpu/pairs/measure.h"
#include "gpu/pairs/patches.h"
#include "gpu/runtime/limits.h"

// The distances between a few points of a and a few of b, tiled like a matrix product: a block
// copies a slab of coordinates to shared memory, and each thread has a small grid of pairs.
namespace pullback::gpu {

/// A block is a square of threads.
inline constexpr int kSide = 16;
static_assert(kSide * kSide == kThreads);

PULLBACK_DEVICE int thread_row() { return thread_index() / kSide; }
PULLBACK_DEVICE int thread_column() { return thread_index() % kSide; }

/// The part of a matrix that a block reads.
struct Submatrix {
  std::int64_t origin;
  std::int64_t first_row;
  std::int64_t first_column;
  int rows;
  int columns;
};

/// The block calls `put(row, column, value)` for the elements of a submatrix, which is at most
/// kRows by kColumns. A thread starts all its loads before it uses one.
template <class W, int kRows, int kColumns, class Put>
PULLBACK_DEVICE void read_submatrix(const Matrix& matrix, const Submatrix& part, const Put& put) {
  constexpr int kEach = kRows * kColumns / kThreads;
  constexpr int kFew = 4;
  const int width = part.columns <= kFew ? kFew : kColumns;
  const int column = thread_index() & (width - 1);
  const int top = part.columns <= kFew ? thread_index() / kFew : thread_index() / kColumns;
  const int step = part.columns <= kFew ? kThreads / kFew : kThreads / kColumns;
  if (column >= part.columns || top >= part.rows) return;

  const std::byte* first = matrix.at(part.origin, part.first_row + top, part.first_column + column);
  std::array<Unsigned<sizeof(W)>, kEach> bits{};
  with_unsigned<kSmallestElement<W>, sizeof(W)>(matrix.encoding.bytes, [&]<class Unit>(Unit) {
    PULLBACK_UNROLLED
    for (int each = 0; each < kEach; ++each) {
      if (top + each * step >= part.rows) break;
      bits[each] = *reinterpret_cast<const Unit*>(first + each * step * matrix.row_stride);
    }
  });
  PULLBACK_UNROLLED
  for (int each = 0; each < kEach; ++each) {
    if (top + each * step >= part.rows) break;
    put(top + each * step, column, decode<W>(bits[each], matrix.encoding.dtype));
  }
}

/// A thread has `kDown` points of a and kAcross of b. Each lies kSide after the one before, so that
/// neighbouring threads write neighbouring results.
template <class W, int kDown>
class PairTile {
  using V = Lane<W>;

 public:
  static constexpr int kAcross = 4;
  static constexpr int kRows = kSide * kDown;
  static constexpr int kColumns = kSide * kAcross;
  using Grid = std::array<V, kDown * kAcross>;

  PULLBACK_DEVICE PairTile(const Points<W>& points, const Patch& patch)
      : points_(points), patch_(patch) {}

  static PULLBACK_DEVICE int row_of(int pair) { return thread_row() + pair / kAcross * kSide; }
  static PULLBACK_DEVICE int column_of(int pair) {
    return thread_column() + pair % kAcross * kSide;
  }

  /// Calls `visit(pair, i, j)` for those of the thread's pairs that exist.
  template <class Visitor>
  PULLBACK_DEVICE void for_each_pair(const Visitor& visit) const {
    PULLBACK_UNROLLED
    for (int pair = 0; pair < kDown * kAcross; ++pair) {
      if (row_of(pair) < patch_.rows && column_of(pair) < patch_.columns) {
        visit(pair, patch_.i + row_of(pair), patch_.j + column_of(pair));
      }
    }
  }

  static PULLBACK_DEVICE bool any(bool condition) { return any_in_block(condition); }

  /// As measure.h says. The whole block calls it. Pairs that do not exist get any value.
  template <class ReduceOp, class Step>
  PULLBACK_DEVICE Grid reduce(const Step& step) const {
    std::array<math::Total<ReduceOp, V>, kDown * kAcross> totals;
    each([&](int pair) { totals[pair] = math::Total<ReduceOp, V>::zero(); });
    std::int64_t first = 0;
    do {
      const int depth = count_below(points_.d, first, kDepth);
      barrier();
      stage<kDown>(points_.a, {patch_.origin[kA], patch_.i, first, patch_.rows, depth}, slab().a);
      stage<kAcross>(points_.b, {patch_.origin[kB], patch_.j, first, patch_.columns, depth},
                     slab().b);
      barrier();
      if (thread_row() < patch_.rows) {
        const Grid slab_totals = reduce_slab<ReduceOp>(depth, step);
        each([&](int pair) { totals[pair].add(slab_totals[pair]); });
      }
      first += kDepth;
    } while (first < points_.d);

    Grid values;
    each([&](int pair) { values[pair] = totals[pair].value(); });
    return values;
  }

 private:
  /// One coordinate of a thread's points, for one load.
  template <int kCount>
  struct alignas(kCount * sizeof(W) < 16 ? kCount * sizeof(W) : 16) Group {
    std::array<V, kCount> at;
  };
  /// The spare group spreads the coordinates of a point over the banks.
  template <int kCount>
  using Staged = std::array<std::array<Group<kCount>, kSide + 1>, kDepth>;

  struct Slab {
    Staged<kDown> a;
    Staged<kAcross> b;
  };
  static PULLBACK_DEVICE Slab& slab() { return shared<Slab>(); }

  template <class Visitor>
  static PULLBACK_DEVICE void each(const Visitor& visit) {
    PULLBACK_UNROLLED
    for (int pair = 0; pair < kDown * kAcross; ++pair) visit(pair);
  }

  template <int kCount>
  static PULLBACK_DEVICE void stage(const Matrix& matrix, const Submatrix& part,
                                    Staged<kCount>& staged) {
    read_submatrix<W, kSide * kCount, kDepth>(
        matrix, part, [&](int point, int coordinate, V value) {
          staged[coordinate][point % kSide].at[point / kSide] = value;
        });
  }

  template <class ReduceOp, class Step>
  static PULLBACK_DEVICE Grid reduce_slab(int depth, const Step& step) {
    Grid totals;
    each([&](int pair) { totals[pair] = ReduceOp::template identity<V>(); });
    PULLBACK_ROLLED
    for (int begin = 0; begin < depth; begin += kRun) {
      Grid run;
      each([&](int pair) { run[pair] = ReduceOp::template identity<V>(); });
      const int end = count_below(depth, begin, kRun) + begin;
      PULLBACK_ROLLED
      for (int coordinate = begin; coordinate < end; ++coordinate) {
        const Group<kDown> a = slab().a[coordinate][thread_row()];
        const Group<kAcross> b = slab().b[coordinate][thread_column()];
        each([&](int pair) {
          run[pair] = step(pair, run[pair], a.at[pair / kAcross] - b.at[pair % kAcross]);
        });
      }
      each([&](int pair) { totals[pair] = ReduceOp::combine(totals[pair], run[pair]); });
    }
    return totals;
  }

  const Points<W>& points_;
  const Patch& patch_;
};

/// Whether a step is so cheap that loads would limit it, unless a thread has many pairs.
template <class Norm, class W>
inline constexpr bool kCheapSteps = sizeof(W) == 4 && (!Norm::kSumsPowers || kSumsSquares<Norm>);

}  // namespace pullback::gpu
