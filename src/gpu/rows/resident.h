#pragma once

#include "gpu/rows/fragment.h"

namespace pullback::gpu {

/// The walk for aligned rows that fit in a group's registers. A thread loads its fragments at once,
/// and keeps its columns from row to row, and so its share of the column sums. In a map, a row is
/// one fragment.
///
/// A thread has kShare fragments. Without kStays, their column sums leave no room for them all, and
/// each pass fetches them again from the cache, a batch at a time.
template <class F, class T, bool kStays>
class Resident : public RowElements<F, float, LeanPlace<kLeanAxes + Map<F>>> {
  using Base = RowElements<F, float, LeanPlace<kLeanAxes + Map<F>>>;
  using Starts = RowStarts<Base>;
  using V = Lane<float>;
  static constexpr int kLanes = kPackBytes / sizeof(T);
  static constexpr int kShare = Map<F> ? 1 : kStays ? kResidentPacks : kRefetchedColumns / kLanes;
  static constexpr bool kSumsFit = kColumnSums<F> * kShare * kLanes <= kResidentSums;
  static constexpr int kBatch = kStays ? kShare : kSumsFit ? kResidentPacks : 2;
  static_assert(!kHas<F, RowRole::RowOutput>, "its sum would need two partial sums for each group");
  using Fragment = RowFragment<F, T, !Map<F> && kStays>;
  using Weights = typename Fragment::Weights;

 public:
  using typename Base::Index;

  static constexpr int kMostThreads =
      kStays ? largest_resident_group(kColumnSums<F>, kLanes) : kLargestHeavyGroup;
  /// So few threads have the registers to keep their weights too, widened once for all rows.
  static constexpr bool kHoldsWeights = kMostThreads < kLargestHeavyGroup;
  static constexpr bool kTakesManyRows = kColumnSums<F> > 0;
  /// 32-bit elements leave time for the tests, and refetched ones no registers for a second copy.
  static constexpr bool kUnswitches = sizeof(T) == 2 && kStays;
  static constexpr int kRoundings = Fragment::kRoundings + kShare - 1;

  /// The column sums of a run of rows. Their totals are the group's row of partial sums, and what a
  /// flush rounds off starts the next run.
  class Carried {
   public:
    PULLBACK_DEVICE void end_row(const Resident& row, bool is_last) {
      if (++rows_ % math::kLongestColumnRun != 0 && !is_last) return;
      for_each_slot<F, RowRole::ColumnSum>([&](auto sums) PULLBACK_PASS {
        if (!runs.front().given[sums.kIndex] || !row.has(sums)) return;
        PULLBACK_OFF_MAIN_PATH;
        V* totals = row.partial_sums(sums, row.group_index);
        PULLBACK_UNROLLED
        for (int which = 0; which < kShare; ++which) {
          const std::uint32_t first = row.first_column(which);
          if (row.is_inside(first)) flush(runs[which].values[sums.kIndex], totals + first);
        }
      });
    }

    std::array<typename Fragment::Runs, kShare> runs{};
    std::array<Weights, kHoldsWeights ? kShare : 0> weights;

   private:
    PULLBACK_DEVICE void flush(std::array<V, kLanes>& run, V* totals) const {
      auto& stored = *reinterpret_cast<Pack<4, kLanes>*>(totals);
      Pack<4, kLanes> highs{};
      if (rows_ > math::kLongestColumnRun) highs = stored;
      PULLBACK_UNROLLED
      for (int lane = 0; lane < kLanes; ++lane) {
        math::Total<math::Sum, V> total{run[lane], 0};
        total.add(__builtin_bit_cast(float, highs.words[lane]));
        highs.words[lane] = to_bits(total.high).value;
        run[lane] = total.low;
      }
      stored = highs;
    }

    std::uint32_t rows_ = 0;
  };

  PULLBACK_DEVICE Resident(const RowArgs& args, Index group_index, Index row, Carried& carried)
      : Base(args, group_index, row), carried_(carried), own_column_(this->group.rank * kLanes) {
    if constexpr (kStays) fetch(Starts(*this), first_column(0));
  }

  PULLBACK_DEVICE void hold_weights() {
    const Starts starts(*this);
    PULLBACK_UNROLLED
    for (int which = 0; which < kShare; ++which) {
      carried_.weights[which] = Fragment::load_weights(starts, inside_or_0(first_column(which)));
    }
  }

  template <class ReduceOp, class Pass>
  PULLBACK_DEVICE auto reduce_own(const Pass& terms) {
    const Starts starts(*this);
    using Terms = decltype(fragments_[0].template reduce<ReduceOp>({}, terms));
    using Reducer = Reducing<ReduceOp, Terms>;
    Terms total = Reducer::identity();
    PULLBACK_UNROLLED
    for (int which = 0; which < kShare; ++which) {
      const std::uint32_t first = first_column(which);
      // Given a way out of a batch, the compiler would put off each load until its use.
      if ((kStays || which % kBatch == 0) && !is_inside(first)) break;
      if (!kStays && which % kBatch == 0) fetch(starts, first);
      const Terms sum =
          Reducer::combine(total, fragments_[which % kBatch].template reduce<ReduceOp>(
                                      weights_of(which, starts, inside_or_0(first)), terms));
      if (is_inside(first)) total = sum;
    }
    return total;
  }

  template <class Pass>
  PULLBACK_DEVICE void visit_own(const Pass& visit) {
    const Starts starts(*this);
    PULLBACK_UNROLLED
    for (int which = 0; which < kShare; ++which) {
      const std::uint32_t first = first_column(which);
      if (!is_inside(first)) return;
      if (!kStays && which % kBatch == 0) fetch</*kAgain=*/true>(starts, first);
      fragments_[which % kBatch].apply(starts, first, weights_of(which, starts, first), visit,
                                       &carried_.runs[which]);
    }
  }

 private:
  PULLBACK_DEVICE std::uint32_t first_column(int fragment) const {
    return Map<F> ? 0 : opaque(own_column_) + fragment * kLanes * this->group.size;
  }
  PULLBACK_DEVICE bool is_inside(std::uint32_t column) const {
    return Map<F> || column < static_cast<std::uint32_t>(this->args.width);
  }

  /// Loading the first column in vain spares a branch.
  PULLBACK_DEVICE std::uint32_t inside_or_0(std::uint32_t column) const {
    return is_inside(column) ? column : 0;
  }

  /// Rows share the weights, so a pass can read them from the cache.
  PULLBACK_DEVICE Weights weights_of(int fragment, const Starts& starts,
                                     std::uint32_t first) const {
    if constexpr (kHoldsWeights) {
      return carried_.weights[fragment];
    } else {
      return Fragment::load_weights(starts, first);
    }
  }

  template <bool kAgain = false>
  PULLBACK_DEVICE void fetch(const Starts& starts, std::uint32_t first) {
    PULLBACK_UNROLLED
    for (int i = 0; i < kBatch; ++i, first += kLanes * this->group.size) {
      fragments_[i].template fetch<kAgain>(starts, inside_or_0(first));
    }
  }

  Carried& carried_;
  std::uint32_t own_column_;
  std::array<Fragment, kBatch> fragments_;
};

}  // namespace pullback::gpu
