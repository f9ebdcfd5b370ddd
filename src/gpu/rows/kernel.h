#pragma once

#include "gpu/rows/resident.h"
#include "gpu/rows/streamed.h"
#include "gpu/rows/strided.h"

// A kernel for each row formula and walk.
namespace pullback::gpu {

/// The `row` of math/row_formula.h. A walk takes each thread over its own columns.
template <class Walker>
class Row : public Walker {
  static_assert(Walker::kRoundings + Group::kRoundings <= math::kRowRoundings);

 public:
  PULLBACK_DEVICE Row(const RowArgs& args, typename Walker::Index group_index,
                      typename Walker::Index row, typename Walker::Carried& carried)
      : Walker(args, group_index, row, carried) {}

  template <class Pass>
  PULLBACK_DEVICE auto sum(const Pass& terms) {
    return reduce<math::Sum>(terms);
  }
  template <class Pass>
  PULLBACK_DEVICE auto max(const Pass& term) {
    return reduce<Largest>([&](auto at) PULLBACK_PASS { return math::values(term(at)); }).at[0];
  }
  template <class Pass>
  PULLBACK_DEVICE void each(const Pass& visit) {
    // Every thread reads the label's column, and one of them may be about to overwrite it.
    if constexpr (kHas<typename Walker::Formula, RowRole::Labels>) this->group.sync();
    this->visit_own(visit);
  }

 private:
  template <class ReduceOp, class Pass>
  PULLBACK_DEVICE auto reduce(const Pass& terms) {
    return this->group.template reduce<ReduceOp>(this->template reduce_own<ReduceOp>(terms));
  }
};

template <class F, class W>
PULLBACK_DEVICE auto attributes_of(const RowArgs& args) {
  typename F::template Attributes<W> attributes;
  if constexpr (sizeof(W) == 4) {
    __builtin_memcpy(&attributes, &args.single_attributes, sizeof attributes);
  } else {
    __builtin_memcpy(&attributes, &args.double_attributes, sizeof attributes);
  }
  return attributes;
}

/// It has no loop over the grid, whose counters the fullest kernels would spill.
template <class Walker>
PULLBACK_KERNEL_OF(Walker::kMostThreads, 1)
void walk_rows(PULLBACK_ARGUMENT RowArgs args) {
  using F = typename Walker::Formula;
  using Index = typename Walker::Index;
  const auto groups = static_cast<Index>(args.groups);
  const Index group = static_cast<Index>(args.first_group) + block_index() * args.groups_per_block +
                      (thread_index() >> args.group_shift);
  if (group >= groups) return;

  const auto attributes = attributes_of<F, typename Walker::Scalar::Element>(args);
  typename Walker::Carried carried;
  if constexpr (requires { requires Walker::kHoldsWeights; }) {
    Walker(args, group, group, carried).hold_weights();
  }
  bool is_last = false;
  PULLBACK_ROLLED
  for (Index index = group; !is_last; index += groups) {
    Row<Walker> row(args, group, index, carried);
    math::run_row<F>(row, attributes);
    is_last = !Walker::kTakesManyRows || index + groups >= static_cast<Index>(args.rows);
    carried.end_row(row, is_last);
  }
}

template <class F, class T>
RowKernel lean_kernel() {
  if constexpr (!kHas<F, RowRole::Labels>) {
    return walk_rows<Resident<F, T, /*kStays=*/true>>;
  } else if constexpr (kHas<F, RowRole::Input>) {
    return walk_rows<Streamed<F, T>>;
  } else {
    return nullptr;
  }
}

/// Only where a resident row cannot be as wide.
template <class F, class T>
RowKernel refetched_kernel() {
  constexpr int kLanes = kPackBytes / sizeof(T);
  if constexpr (largest_resident_group(kColumnSums<F>, kLanes) * kResidentPacks * kLanes <
                kWidestRefetched) {
    return walk_rows<Resident<F, T, /*kStays=*/false>>;
  } else {
    return nullptr;
  }
}

template <class F, class Family>
RowKernels RowKernels::of() {
  return {Map<F>,
          kColumnSums<F>,
          walk_rows<Strided<F, float>>,
          walk_rows<Strided<F, double>>,
          {lean_kernel<F, Float16>(), lean_kernel<F, BFloat16>(), lean_kernel<F, float>()},
          {refetched_kernel<F, Float16>(), refetched_kernel<F, BFloat16>(),
           refetched_kernel<F, float>()}};
}

}  // namespace pullback::gpu
