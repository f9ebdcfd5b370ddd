#pragma once

#include "gpu/sweep/reduce_rows.h"
#include "gpu/sweep/short_vectors.h"
#include "gpu/sweep/sum_columns.h"

// The kernels of a formula for the common layouts, one for each walk and dtype.
namespace pullback::gpu {

template <class Fragment>
PULLBACK_KERNEL(4)
void map_packs(PULLBACK_ARGUMENT MapArgs<float> args) {
  for_each_pack<Fragment>(args, args.lattice.size);
}

/// The other formulas are rare, or only ever see a reduction's few results.
template <class F>
inline constexpr bool kIsLean = math::kTakes<F, float, 2>&& F::kGuard < 0;

template <class Fragment, class F = typename Fragment::Formula>
PackKernels pack_kernels_of() {
  PackKernels kernels{nullptr, nullptr, nullptr, Fragment::kAhead};
  if constexpr (F::kMayStore) kernels.map = map_packs<Fragment>;
  if constexpr (F::kOftenReducesRows) kernels.rows = reduce_rows<Fragment>;
  if constexpr (F::kOftenSumsColumns && Fragment::kIsWhole) kernels.columns = sum_columns<Fragment>;
  return kernels;
}

template <class F, class T>
DTypeKernels dtype_kernels_of() {
  DTypeKernels kernels{};
  if constexpr (kIsLean<F>) kernels.whole = pack_kernels_of<PackFragment<F, T>>();
  if constexpr (F::kOftenOnSmallImages && sizeof(T) == 2) {
    kernels.halves = pack_kernels_of<PackFragment<F, T, kLanesOf<T> / 2>>();
  }
  if constexpr (F::kOftenOnShortVectors) {
    kernels.vectors = {walk_vectors<VectorFragment<F, T, 2>>, walk_vectors<VectorFragment<F, T, 3>>,
                       walk_vectors<VectorFragment<F, T, 4>>};
  }
  return kernels;
}

template <class F, class Family>
LeanFormula LeanFormula::of() {
  LeanFormula formula{F::kInputs,
                      F::kWideInputs,
                      kLeanOutputs<F>,
                      dtype_kernels_of<F, Float16>(),
                      dtype_kernels_of<F, BFloat16>(),
                      dtype_kernels_of<F, float>(),
                      nullptr,
                      nullptr};
  if constexpr (F::kMarksForRescaling) {
    formula.single_norms = reduce_rows<ElementFragment<F, float>>;
    formula.double_norms = reduce_rows<ElementFragment<F, double>>;
  }
  return formula;
}

}  // namespace pullback::gpu
