#pragma once

#include <span>

#include "plan/launch.h"
#include "pullback/tensor.h"

namespace pullback {

/// The tensor as an operand of a launch of that rank, aligned at the right. Its axes of extent 1
/// get stride 0. A tensor without values gives an absent operand.
Operand operand_of(const Tensor& tensor, int rank);

/// Drops axes of extent 1, orders the rest as most operands lie in memory, and merges neighbours
/// that all of them step through evenly. On a tied vote, the earlier operand wins.
/// `bystander` is permuted and merged along with them, and has no vote.
void simplify_axes(Shape& extents, std::span<Operand* const> operands,
                   Strides* bystander = nullptr);

/// Dense strides for the shape of `model`, with the axes in the order that its strides have.
Strides dense_strides_like(const Tensor& model);

/// Whether an axis longer than 1 has stride 0.
bool repeats_elements(const Tensor& tensor);

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}
constexpr std::int64_t round_up(std::int64_t count, std::int64_t size) {
  return divide_up(count, size) * size;
}

}  // namespace pullback
