// Extents and strides up to the ends of int64, on tensors without memory, against arithmetic that
// cannot overflow. Under UBSan, this also shows that no check overflows on its way to a refusal.
#include <algorithm>
#include <cmath>
#include <map>

#include "forward.h"
#include "rules.h"
#include "support/indexing.h"
#include "trials.h"
#include "view.h"

namespace pullback::test {
namespace {

constexpr Real kTooMany = 0x1p63L;

/// Swaps some extents for huge ones, the same way in every shape, so that they still broadcast.
class Inflation {
 public:
  explicit Inflation(Random& random) : random_(random) {}

  Shape operator()(Shape shape) {
    for (Index& extent : shape) {
      if (extent < 2) continue;
      const auto [swap, is_new] = swaps_.try_emplace(extent, extent);
      if (is_new && random_.one_in(2)) swap->second = extreme_number(random_);
      extent = swap->second;
    }
    return shape;
  }

 private:
  Random& random_;
  std::map<Index, Index> swaps_;
};

bool can_exist(const Shape& shape, const Strides& strides, DType dtype) {
  Real span = 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) return false;
    span += (shape[axis] - 1) * std::abs(static_cast<Real>(strides[axis]));
  }
  const bool empty = std::count(shape.begin(), shape.end(), 0) > 0;
  return elements_but_for_zeros(shape) < kTooMany && (empty || span * size_of(dtype) < kTooMany);
}

/// Undefined if it cannot exist.
Tensor with_any_strides(const Shape& shape, DType dtype, Random& random) {
  Strides strides = shape;
  for (Index& stride : strides) {
    stride = random.one_in(10) ? extreme_number(random) : random.between(-1, 1);
  }
  Tensor tensor;
  const auto refusal = refusal_of([&] { tensor = Tensor::abstract(shape, dtype, strides); });
  if (refusal.has_value() == can_exist(shape, strides, dtype)) {
    report(to_string(shape), " by ", to_string(strides), " gave ", refusal.value_or("no error"));
  }
  return tensor;
}

/// Only a call that has an operand too large for a dense array may be refused.
std::vector<Tensor> check_sizes(const Call& call, const std::vector<Tensor>& inputs,
                                const std::optional<Shape>& walked) {
  std::vector<Tensor> out(3);
  const auto refusal = refusal_of([&] {
    invoke(Context::abstract(), call, inputs, {out.data(), &out[1], &out[2]});
  });

  std::string shapes;
  Real largest = walked ? elements_but_for_zeros(*walked) : 0;
  for (const Tensor& input : inputs) {
    shapes += to_string(input.shape());
    largest = std::max(largest, elements_but_for_zeros(input.shape()));
  }
  const bool too_many = largest >= kTooMany && !call.op.starts_with("nearest");
  const bool surely_fits = largest * 64 * size_of(DType::Complex128) < kTooMany;
  if (refusal ? walked && surely_fits : !walked || too_many) {
    report(describe(call), " on ", shapes, " gave ", refusal.value_or("no error"));
  }
  if (refusal && !refusal->starts_with(call.op + ": ")) report(call.op, " is not in ", *refusal);
  for (const Tensor& output : out) {
    if (output.defined() && !can_exist(output.shape(), output.strides(), output.dtype())) {
      report(describe(call), " on ", shapes, " gave shape ", to_string(output.shape()));
    }
  }
  return out;
}

/// The result stands for its gradient.
std::vector<Tensor> backward_inputs(const std::string& op, std::vector<Tensor> in,
                                    const std::vector<Tensor>& results) {
  const Tensor& grad = results[0];
  in.resize(3);
  if (op.starts_with("tri")) return {grad};
  if (op == "p_norm" || op.starts_with("expand")) return {in[0], grad};
  if (op == "nearest") return {in[0], in[1], results[1], grad};
  if (op == "add_rms_norm") return {results[1], in[2], grad, grad};
  if (op == "rope") return {grad, in[1], in[2]};
  if (op == "cross_entropy") return {in[0], in[1], grad, in[2], results[1]};
  return {in[0], in[1], grad};
}

}  // namespace

void try_sizes(Random& random) {
  Call call = any_forward(random, 60);
  Inflation inflated(random);
  if (call.has("shape")) call.attributes["shape"] = inflated(call.dims("shape"));
  std::vector<Shape> shapes;
  std::vector<Tensor> inputs;
  for (const Array& input : call.inputs) {
    shapes.push_back(inflated(input.shape()));
    inputs.push_back(with_any_strides(shapes.back(), input.dtype(), random));
    if (!inputs.back().defined()) return;
    if (!input.defined()) inputs.back() = {};
  }
  const std::optional<Shape> walked = shape_walked(call, shapes);
  const std::vector<Tensor> results = check_sizes(call, inputs, walked);
  if (!results[0].defined()) return;

  // Nothing says whether such an output overlaps itself, but finding out must not overflow.
  Tensor supplied = with_any_strides(results[0].shape(), results[0].dtype(), random);
  refusal_of([&] { invoke(Context::abstract(), call, inputs, {&supplied}); });

  if (!has_backward(call)) return;
  check_sizes({call.op + "_grad", {}, call.attributes}, backward_inputs(call.op, inputs, results),
              walked);
}

}  // namespace pullback::test
