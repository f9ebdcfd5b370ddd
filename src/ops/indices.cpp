#include "ops/indices.h"

#include <utility>

#include "plan/axes.h"
#include "plan/odometer.h"

namespace pullback {
namespace {

template <class Index>
std::optional<std::int64_t> find_among(const Tensor& indices, std::int64_t count,
                                       std::int64_t excused) {
  Shape extents = indices.shape();
  Operand operand = operand_of(indices, indices.rank());
  simplify_axes(extents, std::array{&operand});
  const std::int64_t length = std::exchange(extents.back(), 1);
  for (Odometer at(extents); !at.done(); at.advance()) {
    const Index* first = indices.data<const Index>() + at.offset(operand.strides);
    for (std::int64_t i = 0; i < length; ++i) {
      const std::int64_t index = first[i * operand.strides.back()];
      if ((index < 0 || index >= count) && index != excused) return index;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::int64_t> find_out_of_range(const Call& call, const Tensor& indices,
                                              std::int64_t count, std::int64_t excused) {
  if (call.context().device() != Device::cpu() || indices.size() == 0) return std::nullopt;
  return indices.dtype() == DType::Int32 ? find_among<std::int32_t>(indices, count, excused)
                                         : find_among<std::int64_t>(indices, count, excused);
}

}  // namespace pullback
