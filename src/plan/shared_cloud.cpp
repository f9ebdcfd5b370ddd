#include "plan/shared_cloud.h"

#include <algorithm>
#include <utility>

namespace pullback {
namespace {

using OperandList = std::initializer_list<Operand*>;

/// The operands `by_row` have an axis for the rows of a, and those that are `shared` have none.
void join_clouds(Pairs& pairs, OperandList by_row, OperandList shared) {
  for (int axis = pairs.batch.size() - 1; axis >= 0; --axis) {
    const int rows = pairs.batch.size();
    const auto is_shared = [&](const Operand* operand) {
      return !*operand || operand->strides[axis] == 0;
    };
    const auto runs_on = [&](const Operand* operand) {
      return !*operand || pairs.n == 1 ||
             operand->strides[axis] == pairs.n * operand->strides[rows];
    };
    if (pairs.batch[axis] == 1 || !std::ranges::all_of(shared, is_shared) ||
        !std::ranges::all_of(by_row, runs_on)) {
      continue;
    }
    for (Operand* operand : by_row) {
      if (!*operand) continue;
      if (pairs.n == 1) operand->strides[rows] = operand->strides[axis];
      operand->strides[axis] = 0;
    }
    pairs.n *= std::exchange(pairs.batch[axis], 1);
  }
}

}  // namespace

Distances with_clouds_joined(Distances launch) {
  join_clouds(launch.pairs, {&launch.pairs.a, &launch.out, &launch.ties_with}, {&launch.pairs.b});
  return launch;
}

Nearest with_clouds_joined(Nearest launch) {
  if (launch.a_lengths || launch.exclude_self) return launch;  // They count rows within a cloud.
  join_clouds(launch.pairs, {&launch.pairs.a, &launch.distances, &launch.indices},
              {&launch.pairs.b, &launch.b_lengths});
  return launch;
}

}  // namespace pullback
