#include "support/check.h"

namespace pullback::test {
namespace {

/// Calls whose outputs are all elementwise.
std::vector<Call> elementwise_calls(const Array& x, const Array& y, const Array& grad) {
  std::vector<Call> calls{{"swiglu", {x, y}}};
  for (const std::string& formula : formulas()) calls.push_back(fused_call(formula, x, y));
  for (std::size_t i = 0, forwards = calls.size(); i < forwards; ++i) {
    calls.push_back(backward_of(calls[i], grad));
  }
  calls.push_back({"subtract", {x, y}});
  calls.push_back({"scale", {x}, {{"scale", 0.7}, {"bias", 0.1}}});
  return calls;
}

TEST(SameBits, InEveryLayout) {
  Random random;
  for (const DType dtype : kFloats) {
    const Shape shape{3, 5, 37};
    const Array y = random.values(dtype, {5, 1}).broadcast_to(shape);
    for (const Call& call :
         elementwise_calls(random.values(dtype, shape, 3), y, random.values(dtype, shape))) {
      if (!takes_step(random)) continue;
      const std::vector<Array> dense = run(call);
      for (int trial = 0; trial < 3; ++trial) {
        const Placement placement{{random.pick(kLayouts), random.pick(kLayouts)},
                                  {random.pick(kLayouts)}};
        EXPECT_TRUE(same_bits(run(call, placement), dense)) << describe(call);
      }
    }
  }
}

TEST(SameBits, AtEveryPositionAndBesideAnyNeighbours) {
  constexpr Index kLength = 203;
  Random random;
  std::vector<Index> shuffled(kLength);
  for (Index i = 0; i < kLength; ++i) shuffled[i] = (i * 37 + 5) % kLength;
  const auto shuffle = [&](std::vector<Array> arrays) {
    for (Array& array : arrays) array = array.gathered({kLength}, shuffled);
    return arrays;
  };

  for (const DType dtype : kFloats) {
    // A run of huge values, in case a vector that holds one takes another path.
    Array x = random.values(dtype, {kLength});
    for (Index i = 0; i < 20; ++i) x.set(i, 200 * x[i]);
    for (Call call :
         elementwise_calls(x, random.values(dtype, {kLength}), random.values(dtype, {kLength}))) {
      if (!takes_step(random)) continue;
      const std::vector<Array> expected = shuffle(run(call));
      call.inputs = shuffle(call.inputs);
      EXPECT_TRUE(same_bits(run(call), expected)) << describe(call);
    }
  }
}

TEST(SameBits, WhetherAnOperandIsBroadcastOrStored) {
  Random random;
  for (const DType dtype : kFloats) {
    const Array x = random.values(dtype, {120, 45});
    for (const std::string& formula : formulas()) {
      if (!takes_step(random)) continue;
      const Array y = random.values(dtype, random.part_of(x.shape()));
      const Call small = fused_call(formula, x, y);
      const Call stored = fused_call(formula, x, y.broadcast_to(x.shape()));
      EXPECT_TRUE(same_bits({run(small).at(0)}, {run(stored).at(0)})) << describe(small);
      EXPECT_TRUE(
          same_bits({run(backward_of(small, x)).at(0)}, {run(backward_of(stored, x)).at(0)}))
          << describe(small);
    }
  }
}

TEST(SameBits, InEveryRunAndThroughTheRegistry) {
  Random random;
  for (const DType dtype : kAllDTypes) {
    for (const Call& call : sample_calls(dtype, 2000)) {
      if (!takes_step(random)) continue;
      SCOPED_TRACE(describe(call));
      Operands operands(call, {});
      pullback::call(target().context, call.op,
                     {operands.inputs(), call.attributes, operands.outputs()});
      EXPECT_TRUE(same_bits(operands.results(), run(call)));
    }
  }
}

}  // namespace
}  // namespace pullback::test
