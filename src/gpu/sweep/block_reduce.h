#pragma once

#include "gpu/common/element.h"
#include "gpu/common/shuffles.h"
#include "gpu/sweep/plan.h"
#include "math/reduce_ops.h"

namespace pullback::gpu {

/// Reduces a formula's output over a block's tiles, in an order that the plan fixes. Each lane
/// first reduces its own slot of every tile; then the block reduces the slots, an axis at a time.
/// Nothing depends on the size of a warp.
template <class F, class W, int kLanes>
class BlockReduce {
  using V = Lane<W>;
  using ReduceOp = typename F::ReduceOp;
  using Total = math::Total<ReduceOp, V>;

  /// The steps that a lane adds up in a register before it goes to its Total in shared memory.
  static constexpr std::uint32_t kRun = 8;
  static_assert(kRun + ReducePlan::kLastTerms <= math::kLongestRun);

  struct Slots {
    alignas(kPackBytes) std::array<V, kThreads * kLanes> high;
    alignas(kPackBytes) std::array<V, Total::kRounds ? kThreads * kLanes : 1> low;
  };

 public:
  PULLBACK_DEVICE BlockReduce() { clear_run(); }

  PULLBACK_DEVICE void add(const std::array<V, kLanes>& terms, int lanes) {
    PULLBACK_UNROLLED
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < lanes) run_[lane] = ReduceOp::combine(run_[lane], terms[lane]);
    }
  }

  /// The whole block calls this after each tile. True if `write` is due.
  PULLBACK_DEVICE bool end_step(const ReducePlan& plan, bool ends_range) {
    const bool done = ++steps_ == plan.steps || ends_range;
    if (done || (Total::kRounds && steps_ % kRun == 0)) flush_partial_sums(done);
    if (done) steps_ = 0;
    return done;
  }

  PULLBACK_DEVICE void write(const SweepArgs<W>& args, const TiledOperand& out, std::int64_t origin,
                             std::uint32_t at_end) const {
    barrier();
    PULLBACK_ROLLED
    for (int pass = 0; pass < args.reduce.pass_count; ++pass) {
      narrow_down(args.tiling, args.reduce.passes[pass]);
      barrier();
    }

    const ReducePass& last = args.reduce.last;
    const Box extents = args.tiling.extents_at(at_end);
    PULLBACK_ROLLED
    for (int index = thread_index(); index < last.size; index += block_size()) {
      Box point = point_of(last, index);
      const int slot = slot_of(args.tiling, point);
      point[kColumn] = args.tiling.template column_of<kLanes>(point[kColumn]);
      if (!Tiling::inside(point, extents)) continue;
      V total = slots().high[slot];
      PULLBACK_UNROLLED
      for (int term = 1; term < ReducePlan::kLastTerms; ++term) {
        if (term < last.terms)
          total = ReduceOp::combine(total, slots().high[slot + term * last.pitch]);
      }
      if (args.reduce.finishes) {
        total = F::finish(args.choice, args.constants, total);
        if (is_nan(total) && args.reduce.set_on_nan != nullptr) *args.reduce.set_on_nan = 1;
      }
      deliver(out.data + origin + out.offset_of(point), out.encoding, out.accumulates, total);
    }
    barrier();  // The next tile's totals go in the same slots.
  }

 private:
  static PULLBACK_DEVICE Slots& slots() { return shared<Slots>(); }

  PULLBACK_DEVICE void clear_run() {
    PULLBACK_UNROLLED
    for (int lane = 0; lane < kLanes; ++lane) run_[lane] = ReduceOp::template identity<V>();
  }

  PULLBACK_DEVICE void flush_partial_sums(bool done) {
    const int first = thread_index() * kLanes;
    if constexpr (Total::kRounds) {
      if (steps_ > kRun) {
        PULLBACK_UNROLLED
        for (int lane = 0; lane < kLanes; ++lane) {
          Total total{slots().high[first + lane], slots().low[first + lane]};
          total.add(run_[lane]);
          run_[lane] = done ? total.value() : total.high;
          slots().low[first + lane] = total.low;
        }
      } else if (!done) {
        PULLBACK_UNROLLED
        for (int lane = 0; lane < kLanes; ++lane) slots().low[first + lane] = 0;
      }
    }
    PULLBACK_UNROLLED
    for (int lane = 0; lane < kLanes; ++lane) slots().high[first + lane] = run_[lane];
    clear_run();
  }

  static PULLBACK_DEVICE void narrow_down(const Tiling& tiling, const ReducePass& pass) {
    const int sharers = 1 << pass.sharers_shift;
    const int rank = thread_index() & (sharers - 1);
    PULLBACK_ROLLED
    for (int index = thread_index() >> pass.sharers_shift; index < pass.size;
         index += block_size() >> pass.sharers_shift) {
      const int slot = slot_of(tiling, point_of(pass, index));
      Total total = Total::zero();
      PULLBACK_ROLLED
      for (int term = rank; term < pass.terms; term += sharers) {
        total.add(slots().high[slot + term * pass.pitch]);
      }
      total = butterfly<TotalTree<ReduceOp, V>>(total, sharers);
      if (rank == 0) slots().high[slot] = total.value();
    }
  }

  static PULLBACK_DEVICE Box point_of(const ReducePass& pass, int index) {
    const auto [rest, column] = pass.columns.divide(index);
    const auto [plane, row] = pass.rows.divide(rest);
    return {static_cast<int>(plane), static_cast<int>(row), static_cast<int>(column)};
  }

  static PULLBACK_DEVICE int slot_of(const Tiling& tiling, const Box& point) {
    return point[kPlane] * static_cast<int>(tiling.plane_slots.divisor) +
           point[kRow] * static_cast<int>(tiling.row_slots.divisor) + point[kColumn];
  }

  std::array<V, kLanes> run_;
  std::uint32_t steps_ = 0;
};

}  // namespace pullback::gpu
