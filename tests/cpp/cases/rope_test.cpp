#include "support/check.h"

namespace pullback::test {
namespace {

Call rope_of(const Array& x, const Array& cos, const Array& sin, bool interleaved) {
  return {"rope", {x, cos, sin}, {{"interleaved", Scalar(interleaved)}}};
}

TEST(Rope, TurnsHalvesOrNeighbours) {
  for (const DType dtype : kFloats) {
    const Array x(dtype, {5}, {1, 2, 3, 4, 5});
    const Array cos(dtype, {2}, {0, 2});
    const Array sin(dtype, {2}, {1, 0.5});
    EXPECT_TRUE(is_near(run(rope_of(x, cos, sin, false)).at(0), {-3, 2, 1, 9, 5}));
    EXPECT_TRUE(is_near(run(rope_of(x, cos, sin, true)).at(0), {-2, 1, 4, 9.5, 5}));
    EXPECT_TRUE(is_near(run(backward_of(rope_of(x, cos, sin, false), x)).at(0), {3, 6, -1, 7, 5}));
  }
}

TEST(Rope, TakesTablesForPositionsInAnyArrangement) {
  Random random;
  const Shape shape{2, 3, 9, 128};
  for (const Shape& table : {Shape{64}, Shape{9, 64}, Shape{3, 1, 64}, Shape{2, 1, 9, 64},
                             Shape{2, 3, 9, 16}, Shape{1, 1, 9, 1}, Shape{9, 0}}) {
    for (const bool interleaved : {false, true}) {
      const DType dtype = random.pick(kFloats);
      sweep(rope_of(random.values(dtype, shape), random.values(wide_type(dtype), table),
                    random.values(wide_type(dtype), table), interleaved),
            random);
    }
  }
}

TEST(Rope, TurnsAPartOfShortHeads) {
  Random random;
  for (const auto& [width, pairs] : {std::pair<Index, Index>{80, 16},
                                     {64, 8},
                                     {32, 16},
                                     {128, 32},
                                     {7, 2},
                                     {256, 33},
                                     {512, 255},
                                     {513, 20}}) {
    for (const bool interleaved : {false, true}) {
      const DType dtype = random.pick(kFloats);
      const Array table = random.values(dtype, {21, pairs});
      sweep(rope_of(random.values(dtype, {3, 21, width}), table,
                    random.values(dtype, table.shape()), interleaved),
            random);
    }
  }
}

TEST(Rope, CopiesTheRestOfARowBitForBit) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Index pairs : {0, 1, 16, 49}) {
      const Array x = random.bits(dtype, {40, 99});
      std::vector<Index> rest;
      for (Index i = 0; i < x.size(); ++i) rest.push_back(i % 99 < 2 * pairs ? -1 : i);
      const Array table = random.values(dtype, {pairs});
      const Call forward = rope_of(x, table, table, random.one_in(2));
      for (const Call& call : {forward, backward_of(forward, x)}) {
        if (!takes_step(random)) continue;
        const Array result = run(call, everything(random.pick(kLayouts))).at(0);
        EXPECT_TRUE(same_bits({result.gathered(x.shape(), rest)}, {x.gathered(x.shape(), rest)}));
      }
    }
  }
}

TEST(Rope, KeepsNanAndInfinityToTheirPair) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const bool interleaved : {false, true}) {
      Call call = rope_of(random.values(dtype, {6, 150}), random.values(dtype, {6, 70}),
                          random.values(dtype, {6, 70}), interleaved);
      for (Array& input : call.inputs) {
        for (const double special : {kNan, kInf, -kInf, kNan}) {
          input.set(random.between(0, input.size() - 1), special);
        }
      }
      check_with_backward(call);
    }
  }
}

TEST(Rope, KeepsSubnormalsAndDoesNotOverflowEarly) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Real size : {format_of(dtype).smallest_normal / 8, format_of(dtype).largest / 6}) {
      const auto table = [&] { return random.values(dtype, {20}, 0.16); };
      check_with_backward(
          rope_of(random.values(dtype, {9, 40}, size), table(), table(), random.one_in(2)));
    }
  }
}

TEST(Rope, HasTheSameBitsInEveryLayout) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Index width : {6, 64, 150}) {
      const Call call = random_row_call("rope", dtype, {3, 5, width}, random);
      const std::vector<Array> dense = run(call);
      for (const Layout layout : kLayouts) {
        if (!takes_step(random)) continue;
        EXPECT_TRUE(same_bits(run(call, everything(layout)), dense)) << describe(call);
      }
    }
  }
}

}  // namespace
}  // namespace pullback::test
