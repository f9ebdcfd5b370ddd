// Each backward against the slope of the library's own forward. No derivative is written here.
#include <cmath>

#include "support/check.h"

namespace pullback::test {
namespace {

Array doubles(const Shape& shape, int seed) { return Random(seed).values(DType::Float64, shape); }

Real weighted_result(const Call& call, const Array& grad) {
  const Array result = run(call).at(0);
  Real total = 0;
  for (Index i = 0; i < result.size(); ++i) total += result[i] * grad[i];
  return total;
}

/// `outputs` says which of the backward's outputs is the gradient of each input that has one.
void expect_slopes(const Call& call, const Dims& outputs = {0, 1, 2}) {
  constexpr Real kStep = 0x1p-20;
  static Random steps;
  if (!takes_step(steps)) return;
  const std::vector<Array> results = run(call);
  const Array grad = doubles(results.at(0).shape(), 9);
  const std::vector<Array> gradients = run(backward_of(call, grad, results));

  for (int operand = 0; operand < outputs.size(); ++operand) {
    const Array& input = call.input(operand);
    for (Index i = 0; input.has_values() && i < input.size(); ++i) {
      const auto moved_by = [&](Real step) {
        Call moved = call;
        moved.inputs[operand].set(i, input[i] + step);
        return weighted_result(moved, grad);
      };
      const Real slope = (moved_by(kStep) - moved_by(-kStep)) / (2 * kStep);
      ASSERT_NEAR(gradients.at(outputs[operand])[i], slope, 1e-6 * (1 + std::abs(slope)))
          << describe(call) << ", input " << operand << ", element " << i;
    }
  }
}

TEST(FiniteDifferences, Swiglu) {
  expect_slopes({"swiglu", {doubles({2, 5}, 1), doubles({2, 5}, 2)}});
  expect_slopes({"swiglu", {doubles({2, 6}, 1)}});
}

TEST(FiniteDifferences, Fused) {
  for (const std::string& formula : formulas()) {
    expect_slopes(fused_call(formula, doubles({2, 1, 3}, 1), doubles({2, 3}, 2)));
  }
}

TEST(FiniteDifferences, Distances) {
  for (const double p : kPowers) {
    expect_slopes({"p_norm", {doubles({3, 4}, 1)}, {{"p", p}, {"axis", Dims{0}}}});
    expect_slopes({"dist", {doubles({2, 1, 3}, 1), doubles({2, 3}, 2)}, {{"p", p}}});
    const std::vector points{doubles({2, 2, 3}, 1), doubles({4, 3}, 2)};
    expect_slopes({"cdist", points, {{"p", p}}});
    if (p > 0) expect_slopes({"nearest", points, {{"p", p}, {"k", Scalar(2)}}});
  }
}

TEST(FiniteDifferences, Normalizations) {
  const Array x = doubles({3, 5}, 1);
  expect_slopes({"rms_norm", {x}, {{"eps", 0.0}}});
  expect_slopes({"rms_norm", {x, doubles({5}, 2)}, {{"eps", 0.3}, {"offset", 1.0}}});
  expect_slopes({"add_rms_norm", {x, doubles({3, 5}, 3), doubles({5}, 2)}}, {0, 0, 1});
  expect_slopes({"layer_norm", {x}, {{"eps", 0.0}}});
  expect_slopes({"layer_norm", {x, doubles({5}, 2), doubles({5}, 3)}, {{"eps", 0.3}}});
}

TEST(FiniteDifferences, GatesRopeAndCrossEntropy) {
  Random random;
  for (int trial = 0; trial < 25; ++trial) {
    for (const std::string op : {"gated", "rope", "cross_entropy"}) {
      Call call = random_row_call(op, DType::Float64, {2, 5}, random);
      // Whole numbers would lie on the kinks.
      call.inputs[0] = doubles(call.inputs[0].shape(), trial);
      const bool has_y = op == "gated" && call.inputs.size() == 2;
      if (has_y) call.inputs[1] = doubles({2, 5}, 100 + trial);
      expect_slopes(call, has_y ? Dims{0, 1} : Dims{0});
    }
  }
}

TEST(FiniteDifferences, LinearOps) {
  for (const char* op : {"tril", "triu", "tril_triu"}) {
    expect_slopes({op, {doubles({2, 3, 4}, 1)}, {{"diagonal", Scalar(1)}}});
  }
  expect_slopes({"expand", {doubles({3, 1}, 1)}, {{"shape", Dims{2, 3, 4}}}});
  expect_slopes({"expand_as", {doubles({3, 1}, 1), Array::shape_only({2, 3, 4})}});
}

}  // namespace
}  // namespace pullback::test
