// Small operands whose elements lie so far apart that their offsets need more than 32 bits.
#include <cstring>

#include "limits/pages.h"
#include "reference/reference.h"
#include "support/check.h"

namespace pullback::test {
namespace {

/// Dense, but for one axis.
Tensor spread(DType dtype, const Shape& shape, int axis_from_end, Index stride) {
  Strides strides = dense_strides(shape);
  if (!shape.empty()) strides[std::max(shape.size() - axis_from_end, 0)] = stride;
  return on_fresh_pages(dtype, shape, strides);
}

/// Calls `move(element of the tensor, element of the array, bytes)` for each.
template <class Move>
void for_each_element(const Tensor& tensor, Array& array, Move move) {
  const auto width = static_cast<Index>(size_of(tensor.dtype()));
  std::byte* element = array.bytes().data();
  for (const Index offset : offsets(tensor.shape(), tensor.strides())) {
    move(static_cast<std::byte*>(tensor.raw_data()) + offset * width, element, width);
    element += width;
  }
}

void check_spread(const Call& call, int axis_from_end, Index stride) {
  std::vector<Tensor> inputs = Operands(call, {}).inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].has_values()) continue;
    Array values = call.inputs[i];
    inputs[i] = spread(values.dtype(), values.shape(), axis_from_end, stride);
    for_each_element(inputs[i], values, std::memcpy);
  }
  Operands dense(call, {});
  const std::vector<Tensor*> outputs = dense.outputs();
  for (Tensor* output : outputs) {
    if (output->defined())
      *output = spread(output->dtype(), output->shape(), axis_from_end, stride);
  }
  invoke(target().context, call, inputs, outputs);

  const std::vector<Expected> expected = reference(call);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]->defined()) continue;
    Array result(outputs[i]->dtype(), outputs[i]->shape());
    for_each_element(*outputs[i], result,
                     [](const void* from, void* to, Index bytes) { std::memcpy(to, from, bytes); });
    EXPECT_EQ(expected[i].fault_in(result), "") << describe(call) << ", output " << i << ", stride "
                                                << stride << " on axis " << -axis_from_end;
  }
}

TEST(FarStrides, EveryOpFindsItsElements) {
  // The first fits 32 bits, but its multiples do not.
  for (const Index stride : {(Index{1} << 30) + 1031, -(Index{1} << 32) - 1031}) {
    for (const DType dtype : {DType::Int8, DType::BFloat16, DType::Float32, DType::Complex64}) {
      for (const Call& call : sample_calls(dtype, 1500)) {
        check_spread(call, 1, stride);
        check_spread(call, 2, stride);
      }
    }
  }
}

}  // namespace
}  // namespace pullback::test
