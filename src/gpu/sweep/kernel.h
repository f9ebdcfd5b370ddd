#pragma once

#include "gpu/sweep/block_reduce.h"
#include "gpu/sweep/one_of.h"
#include "gpu/tiles/pack.h"

// The general kernel of some formulas and an element size. Layouts, dtypes, which formula it is and
// which outputs are wanted are branches that the whole grid takes alike. Here F is a OneOf.
namespace pullback::gpu {

/// A thread's part of one tile, from its loads to its stores.
template <class F, class W, int kBytes>
class Fragment {
  using V = Lane<W>;
  static constexpr int kLanes = kPackBytes / kBytes;
  static constexpr int kSmallest = std::min(kSmallestElement<W>, kBytes);
  static constexpr int kPlainInputs = F::kInputs - F::kWideInputs;

 public:
  using Reducer = BlockReduce<F, W, kLanes>;

  PULLBACK_DEVICE void fetch(const Tiling& tiling, const ThreadCoord& coord,
                             const Cursor<kLanes>& cursor) {
    at_end_ = cursor.at_end;
    lanes_ = cursor.lanes;
    if constexpr (F::kGuard >= 0) {
      const TiledOperand& guard = tiling.operands[F::kGuard];
      wide_.back() =
          load<kSmallest, sizeof(W), kLanes>(guard, cursor.offsets[F::kGuard], coord, lanes_);
      if (!has_nan(widen<W>(guard, wide_.back()))) lanes_ = 0;
    }
    PULLBACK_UNROLLED
    for (int in = 0; in < kPlainInputs; ++in) {
      plain_[in] =
          load<kSmallest, kBytes, kLanes>(tiling.operands[in], cursor.offsets[in], coord, lanes_);
    }
    PULLBACK_UNROLLED
    for (int in = kPlainInputs; in < (F::kGuard >= 0 ? F::kGuard : F::kInputs); ++in) {
      wide_[in - kPlainInputs] = load<kSmallest, sizeof(W), kLanes>(
          tiling.operands[in], cursor.offsets[in], coord, lanes_);
    }
    PULLBACK_UNROLLED
    for (int out = 0; out < F::kOutputs; ++out) offsets_[out] = cursor.offsets[kFirstOutput + out];
  }

  /// Stores each output, or adds it to the reduction.
  PULLBACK_DEVICE void apply(const SweepArgs<W>& args, const ThreadCoord& coord,
                             Reducer& reducer) const {
    if (lanes_ == 0) return;
    const auto outputs = evaluate(args);
    PULLBACK_UNROLLED
    for (int out = 0; out < F::kOutputs; ++out) {
      const TiledOperand& operand = args.tiling.operands[kFirstOutput + out];
      if (F::kMayReduce && (!F::kMayStore || operand.access == Access::Reduced)) {
        reducer.add(outputs[out], lanes_);
      } else if (operand.access != Access::Absent) {
        deliver<kSmallest, kBytes, F::kMayAccumulate>(operand, offsets_[out], coord, lanes_,
                                                      outputs[out]);
      }
    }
  }

  PULLBACK_DEVICE void write_reduced(const SweepArgs<W>& args, const Reducer& reducer,
                                     std::uint32_t chunk) const {
    std::int64_t origin = offsets_[0];
    PULLBACK_UNROLLED
    for (int out = 1; out < F::kOutputs; ++out) {
      if (args.tiling.operands[kFirstOutput + out].access == Access::Reduced)
        origin = offsets_[out];
    }
    reducer.write(args, args.tiling.operands[kFirstOutput + args.reduce.output],
                  origin + chunk * args.reduce.chunk_stride, at_end_);
  }

 private:
  static PULLBACK_DEVICE bool has_nan(const std::array<V, kLanes>& values) {
    bool found = false;
    PULLBACK_UNROLLED
    for (int lane = 0; lane < kLanes; ++lane) found |= is_nan(values[lane]);
    return found;
  }

  PULLBACK_DEVICE auto evaluate(const SweepArgs<W>& args) const {
    std::array<std::array<V, kLanes>, F::kInputs> inputs;
    PULLBACK_UNROLLED
    for (int in = 0; in < kPlainInputs; ++in) {
      inputs[in] = widen<W>(args.tiling.operands[in], plain_[in]);
    }
    PULLBACK_UNROLLED
    for (int in = kPlainInputs; in < F::kInputs; ++in) {
      inputs[in] = widen<W>(args.tiling.operands[in], wide_[in - kPlainInputs]);
    }
    return F::evaluate(args.choice, args.constants, inputs);
  }

  std::array<Pack<kBytes, kLanes>, kPlainInputs> plain_;
  std::array<Pack<sizeof(W), kLanes>, F::kWideInputs> wide_;
  std::array<std::int64_t, F::kOutputs> offsets_;
  std::uint32_t at_end_;
  int lanes_;
};

/// Four blocks get 64 registers a thread, and three get 80.
template <class F, class W, int kBytes>
inline constexpr int kResidentBlocks = kBytes == 4 || F::kInputs <= 2 ? 4 : 3;

template <class F, class W, int kBytes>
PULLBACK_KERNEL((kResidentBlocks<F, W, kBytes>))
void sweep(PULLBACK_ARGUMENT SweepArgs<W> args) {
  if (args.run_if != nullptr && *args.run_if == 0) return;
  // With few inputs, the loads of one tile are too few to keep the memory busy.
  constexpr int kAhead = F::kInputs <= 2 ? 2 : 1;
  const Tiling& tiling = args.tiling;
  const ThreadCoord coord = tiling.coord_of<kPackBytes / kBytes>(thread_index());
  typename Fragment<F, W, kBytes>::Reducer reducer;

  for (std::uint32_t index = block_index(); index < tiling.ranges; index += grid_size()) {
    const TileRange range = tiling.range_at(index);
    Cursor<kPackBytes / kBytes> cursor;
    for (std::uint32_t tile = range.begin; tile < range.end;) {
      std::array<Fragment<F, W, kBytes>, kAhead> fragments;
      PULLBACK_UNROLLED
      for (int ahead = 0; ahead < kAhead; ++ahead) {
        cursor.move_to(tiling, coord, tile + ahead, range.end);
        fragments[ahead].fetch(tiling, coord, cursor);
      }
      // The fragments go one by one through one copy of the formula's code.
      PULLBACK_ROLLED
      for (int turn = 0; turn < kAhead && tile < range.end; ++turn) {
        fragments.front().apply(args, coord, reducer);
        ++tile;
        if constexpr (F::kMayReduce) {
          if (args.reduce.output >= 0 && reducer.end_step(args.reduce, tile == range.end)) {
            fragments.front().write_reduced(args, reducer, range.chunk);
          }
        }
        fragments.front() = fragments.back();
      }
    }
  }
}

/// Reduces the partial totals of a reduction F, and finishes them as F would.
template <class F>
struct Finishing : math::Reduction<1> {
  using ReduceOp = typename F::ReduceOp;
  static constexpr math::Domain kDomain = math::Domain::WideFloats;

  template <class V>
  static PULLBACK_MATH math::Values<V, 1> apply(const math::ConstantsOf<V>& /*c*/, V partial) {
    return {partial};
  }
  template <class V>
  static PULLBACK_MATH V finish(const math::ConstantsOf<V>& c, V total) {
    return F::finish(c, total);
  }
};

template <class F, class W, int kBytes = sizeof(W)>
SweepKernel<W> kernel_of() {
  if constexpr (math::kTakes<F, W, kBytes>) {
    return sweep<F, W, kBytes>;
  } else {
    return nullptr;
  }
}

template <class Formula, class Formulas, class F = Peers<Formula, Formulas>>
SharedKernels shared_kernels_of() {
  return {F::template kChoice<Formula>,
          kernel_of<F, float, 2>(),
          {kernel_of<F, float>(), kernel_of<F, double>(), kernel_of<F, std::uint32_t>(),
           kernel_of<F, std::uint64_t>()}};
}

/// Only the family's reductions are finished.
template <class F>
using FinishingOrItself = std::conditional_t<F::kMayStore, F, Finishing<F>>;

template <class F, class Family>
GeneralKernels GeneralKernels::of() {
  GeneralKernels kernels{F::kInputs - F::kWideInputs, shared_kernels_of<F, Family>()};
  if constexpr (!F::kMayStore) {
    kernels.finishing =
        shared_kernels_of<Finishing<F>, typename Family::template Map<FinishingOrItself>>();
    kernels.is_reduction = true;
  }
  return kernels;
}

}  // namespace pullback::gpu
