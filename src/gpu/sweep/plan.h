#pragma once

#include <tuple>

#include "gpu/tiles/tiling.h"
#include "math/constants.h"

// What a sweep's kernel is told, and how the host finds it.
namespace pullback::gpu {

/// One pass over a tile's totals in shared memory. Along one axis, the first slot takes in all of
/// the `terms` there are.
struct ReducePass {
  Divider rows;  ///< Of the box that is left afterwards, which has `size` slots.
  Divider columns;
  int size;
  int pitch;  ///< Of that axis, in slots.
  int terms;
  int sharers_shift;  ///< 2^shift threads share those terms, and merge them with shuffles.
};

struct ReducePlan {
  static constexpr int kMaxPasses = 3;
  static constexpr int kLastTerms = 4;

  int output;           ///< Which one is reduced, or -1.
  std::uint32_t steps;  ///< How many tiles in a row are reduced into each other.
  int pass_count;
  std::array<ReducePass, kMaxPasses> passes;
  ReducePass last;  ///< Goes to the output.

  /// A launch that leaves partial totals for another does not finish them.
  bool finishes;
  std::int64_t chunk_stride;
  std::int32_t* set_on_nan;
};

template <class W>
struct SweepArgs {
  const std::int32_t* run_if;
  int choice;  ///< Among the formulas that share the kernel.
  math::Constants<W> constants;
  ReducePlan reduce;
  Tiling tiling;
};

template <class W>
using SweepKernel = void (*)(SweepArgs<W>);

/// For each lane type W, the kernel whose packs hold elements of W. It takes narrower ones too, one
/// at a time. Null where the formula's domain leaves W out.
using LaneKernels = std::tuple<SweepKernel<float>, SweepKernel<double>, SweepKernel<std::uint32_t>,
                               SweepKernel<std::uint64_t>>;

/// The kernels that a formula shares with those like it.
struct SharedKernels {
  int choice;

  /// For both float16 and bfloat16. Its packs hold 16-bit elements, but for wide inputs.
  SweepKernel<float> half;
  LaneKernels full;
};

struct GeneralKernels {
  int first_wide_input;
  SharedKernels sweeping;

  /// These reduce and finish the partial totals of a math::Reduction. Those of any other formula
  /// are plain sums.
  SharedKernels finishing{};
  bool is_reduction = false;

  template <class F, class Family>
  static GeneralKernels of();
};

}  // namespace pullback::gpu
