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

void expect_slopes(const Call& call) {
  constexpr Real kStep = 0x1p-20;
  static Random steps;
  if (!takes_step(steps)) return;
  const std::vector<Array> results = run(call);
  const Array grad = doubles(results.at(0).shape(), 9);
  const std::vector<Array> gradients = run(backward_of(call, grad, results));

  for (std::size_t operand = 0; operand < call.inputs.size(); ++operand) {
    const Array& input = call.inputs[operand];
    for (Index i = 0; input.has_values() && i < input.size(); ++i) {
      const auto moved_by = [&](Real step) {
        Call moved = call;
        moved.inputs[operand].set(i, input[i] + step);
        return weighted_result(moved, grad);
      };
      const Real slope = (moved_by(kStep) - moved_by(-kStep)) / (2 * kStep);
      ASSERT_NEAR(gradients.at(operand)[i], slope, 1e-6 * (1 + std::abs(slope)))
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

TEST(FiniteDifferences, LinearOps) {
  for (const char* op : {"tril", "triu", "tril_triu"}) {
    expect_slopes({op, {doubles({2, 3, 4}, 1)}, {{"diagonal", Scalar(1)}}});
  }
  expect_slopes({"expand", {doubles({3, 1}, 1)}, {{"shape", Dims{2, 3, 4}}}});
  expect_slopes({"expand_as", {doubles({3, 1}, 1), Array::shape_only({2, 3, 4})}});
}

}  // namespace
}  // namespace pullback::test
