// Every op on random shapes, and on those at which a loop changes its way of working.
#include <algorithm>

#include "support/check.h"
#include "support/indexing.h"

namespace pullback::test {
namespace {

class RandomShapes : public testing::TestWithParam<DType> {};

TEST_P(RandomShapes, StayInsideTheBound) {
  const DType dtype = GetParam();
  Random random(static_cast<int>(dtype));
  for (const std::string& op : ops_for(dtype)) {
    const int trials = op == "dist" || op == "p_norm" || op == kFused ? 300 : 50;
    for (int trial = 0; trial < trials; ++trial) {
      const Geometry geometry = random_geometry(random, trial % 25 == 0 ? 20'000 : 1'000);
      sweep(random_call(op, dtype, geometry, random), random);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomShapes, testing::ValuesIn(kAllDTypes),
                         [](const auto& test) { return std::string(name(test.param)); });

/// Each family once, in a dtype picked at random, and mostly dense.
void check_families(const Geometry& geometry, Random& random) {
  if (!fits_target(product(broadcast(geometry.x, geometry.y)))) return;
  for (const std::string op :
       {"swiglu", kFused, "dist", "p_norm", "tril_triu", "expand", "sum", "add"}) {
    const std::vector<std::string> for_integers = ops_for(DType::Int8);
    const bool any_dtype = std::count(for_integers.begin(), for_integers.end(), op) > 0;
    DType dtype = any_dtype && random.one_in(3) ? random.pick(kAllDTypes) : random.pick(kFloats);
    if (dtype == DType::Bool || random.one_in(4)) dtype = DType::Float32;
    const Call call = random_call(op, dtype, geometry, random);
    if (random.one_in(3)) {
      sweep(call, random);
    } else if (takes_step(random)) {
      check_with_backward(call);
    }
  }
}

TEST(Boundaries, EveryShortLastAxis) {
  Random random;
  for (Index length = 1; length <= 50; ++length) {
    const Index rows = 2500 / length + 3;
    check_families({{rows, length}, {length}, {1}}, random);
    check_families({{rows, length}, {rows, 1}, {0}}, random);
  }
}

TEST(Boundaries, LastAxesRoundTileSizes) {
  Random random;
  for (const Index length : {63,  64,   65,   127,  128,  129,  196,  255,  256,  257, 511,
                             513, 1023, 1025, 2047, 2048, 2049, 4095, 4097, 8191, 8193}) {
    const Index rows = 8200 / length + 2;
    check_families({{rows, length}, {length}, {1}}, random);
    check_families({{rows, length}, {rows, 1}, {0}}, random);
  }
}

/// Round the lengths of every vector, and over more than one tile.
TEST(Boundaries, OneValueForEachShortRow) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Index length : {2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 100, 196, 255, 511}) {
      if (!takes_step(random)) continue;
      const Index rows = 8200 / length + 3;
      const Array x = random.values(dtype, {rows, length});
      check_with_backward(fused_call("x * sigmoid(y)", x, random.values(dtype, {rows, 1})));
      check_with_backward({"p_norm", {x}, {{"p", random.pick(kPowers)}, {"axis", Dims{1}}}});
      check({"sum", {x}, {{"axis", Dims{1}}}});
    }
  }
}

struct NamedGeometry {
  const char* name;
  Geometry geometry;
};

void PrintTo(const NamedGeometry& named, std::ostream* out) { *out << named.name; }

/// Large enough to be split among tasks and reduced in several blocks.
std::vector<NamedGeometry> large_geometries() {
  const Shape rank16{2, 1, 3, 2, 2, 1, 2, 2, 3, 2, 2, 2, 1, 2, 2, 3};
  const Shape rank16_part{1, 1, 3, 1, 2, 1, 1, 2, 1, 2, 1, 2, 1, 1, 2, 1};
  return {{"OneLongRow", {{150'001}, {150'001}, {0}}},
          {"AScalarOperand", {{131'073}, {}, {0}}},
          {"TwoLongRows", {{2, 70'001}, {2, 1}, {1}}},
          {"LongColumns", {{40'001, 3}, {3}, {0}}},
          {"ManyShortRows", {{40'001, 3}, {40'001, 1}, {1}}},
          {"WideColumns", {{33, 4099}, {4099}, {0}}},
          {"AMiddleAxis", {{7, 301, 65}, {7, 1, 65}, {1}}},
          {"Channels", {{9, 70, 14, 14}, {70, 1, 1}, {0, 2, 3}}},
          {"AlternateAxes", {{5, 37, 6, 41, 3}, {37, 1, 41, 1}, {0, 2, 4}}},
          {"ManySmallMatrices", {{9000, 3, 5}, {3, 5}, {1, 2}}},
          {"AnOuterProduct", {{401, 1}, {1, 333}, {0, 1}}},
          {"AColumnAndALongRow", {{5, 1}, {1, 8300}, {0}}},
          {"ALongColumnAndARow", {{8300, 1}, {1, 5}, {1}}},
          {"PairsOfRows", {{61, 1, 37}, {1, 59, 37}, {2}}},
          {"BothBroadcastInside", {{3, 1, 90, 1}, {1, 17, 90, 29}, {1, 3}}},
          {"Rank16", {rank16, rank16_part, {0, 3, 6, 8, 10, 13, 15}}}};
}

class LargeShapes : public testing::TestWithParam<NamedGeometry> {};

TEST_P(LargeShapes, StayInsideTheBound) {
  const Geometry& geometry = GetParam().geometry;
  Random random(product(geometry.x) + product(geometry.y));
  check_families(geometry, random);
}

INSTANTIATE_TEST_SUITE_P(, LargeShapes, testing::ValuesIn(large_geometries()),
                         testing::PrintToStringParamName());

/// Of one sign, so that rounding errors pile up where they can.
Array positive_values(DType dtype, const Shape& shape) {
  Random random;
  Array array(dtype, shape);
  for (Index i = 0; i < array.size(); ++i) array.set(i, 0.1 + 1e-3 * random.uniform());
  return array;
}

TEST(LongReductions, KeepTheirAccuracyAlongEveryAxis) {
  constexpr Index kLength = 74 * 40'541;
  if (!fits_target(kLength)) GTEST_SKIP() << "too large for " << target().name;
  const Array values = positive_values(DType::Float32, {kLength});
  const std::vector<std::pair<Shape, Dims>> reductions{
      {{kLength}, {0}}, {{kLength / 2, 2}, {0}}, {{2, kLength / 74, 37}, {1}}};
  for (const auto& [shape, axes] : reductions) {
    const Array x = values.reshaped(shape);
    check({"sum", {x}, {{"axis", axes}}});
    check({"p_norm", {x}, {{"axis", axes}}});
  }
  check({"p_norm", {values}, {{"p", 1.5}}});
  check({"p_norm", {values}, {{"p", 1.7}}});
  check({"p_norm", {values}, {{"p", 0.0}}});
  check({"sum", {values.converted(DType::BFloat16)}, {{"dtype", DType::Float32}}});
}

Array stacked(const Array& array, Index copies) {
  Shape shape = array.shape();
  shape.insert(0, copies);
  Array result(array.dtype(), shape);
  for (Index i = 0; i < copies; ++i) {
    std::copy_n(array.bytes().data(), array.bytes().size(),
                &result.bytes()[i * array.bytes().size()]);
  }
  return result;
}

/// Holds a call on matrices to the reference, and then many copies of it to the same bits. A
/// gradient that is summed over the copies must be made of small integers.
void check_stacked(const Call& call, const Placement& placement) {
  constexpr Index kPastTheCache = 34 << 20;
  const std::vector<Array> small = check(call);
  if (small.empty()) return;
  const Index copies = kPastTheCache / std::ssize(small[0].bytes()) + 1;
  if (!fits_target(copies * small[0].size())) GTEST_SKIP() << "too large for " << target().name;

  Call large = call;
  for (Array& input : large.inputs) {
    if (input.shape().size() >= 2) input = stacked(input, copies);
  }
  const std::vector<Array> results = run(large, placement);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined()) continue;
    const bool summed = results[i].shape() == small[i].shape();
    Array expected = summed ? small[i] : stacked(small[i], copies);
    for (Index j = 0; summed && j < expected.size(); ++j) expected.set(j, copies * expected[j]);
    EXPECT_TRUE(results[i] == expected) << describe(large) << ", output " << i;
  }
}

TEST(HugeOutputs, HaveTheBitsOfSmallOnes) {
  Random random;
  const Array x = random.values(DType::Float32, {7, 1030});
  const Array y = random.values(DType::Float32, {7, 1030});
  const Array half = random.values(DType::BFloat16, {7, 1030});
  const Array norms = run({"p_norm", {x}, {{"axis", Dims{1}}, {"keepdim", Scalar(true)}}}).at(0);
  const Placement first_only{.outputs = {Layout::Dense, Layout::Unwanted}};

  check_stacked({"swiglu_grad", {x, y, x}}, {.outputs = {Layout::Dense, Layout::Unaligned}});
  check_stacked({"swiglu", {x, y}}, {.in_place = {{0, 1}}});
  check_stacked(fused_call("gelu_tanh(x + y)", half, random.values(DType::BFloat16, {1030})),
                first_only);
  check_stacked({"p_norm_grad", {x, norms, norms}, {{"axis", Dims{-1}}, {"keepdim", Scalar(true)}}},
                everything(Layout::Unaligned));
  check_stacked({"triu", {x}, {{"diagonal", Scalar(500)}}}, {.outputs = {Layout::Allocated}});
}

TEST(HugeOutputs, OfRowOpsHaveTheBitsOfSmallOnes) {
  Random random;
  // Rows of whole vectors, and rows that start anywhere.
  const Array even = random.values(DType::BFloat16, {7, 1024});
  const Array odd = random.values(DType::Float32, {7, 1, 2054});
  const auto floats = [&](const Shape& shape) { return random.values(DType::Float32, shape); };
  const Attributes interleaved{{"interleaved", Scalar(true)}};
  const Attributes per_row{{"reduction", std::string("none")}, {"ignore_index", Scalar(0)}};

  check_stacked({"add_rms_norm", {odd, odd, floats({2054})}},
                {.outputs = {Layout::Dense, Layout::Unaligned}});
  check_stacked({"layer_norm_grad", {even, floats({1024}), even}},
                {.outputs = {Layout::Dense, Layout::Unwanted}});
  check_stacked({"rope", {even, floats({512}), floats({512})}}, {});
  check_stacked({"gated_grad", {odd, {}, floats({7, 1, 1027})}, interleaved}, {});
  check_stacked({"rope", {even, floats({512}), floats({512})}, interleaved}, {});
  const Array labels = random.integers(DType::Int32, {7, 1}, 0, 3);
  check_stacked({"cross_entropy_grad", {odd, labels, floats({7, 1})}, per_row}, {});
}

TEST(HugeOutputs, WithShortRowsHaveTheBitsOfSmallOnes) {
  Random random;
  const Array x = random.values(DType::Float32, {50, 22});
  const Array grad = random.integers(DType::Float32, x.shape(), -2, 2);
  check_stacked(
      backward_of(fused_call("relu(x + y)", x, random.values(DType::Float32, {22})), grad),
      {.outputs = {Layout::Dense, Layout::Dense, Layout::Unwanted}});
  check_stacked({"swiglu_grad", {x, {}, random.values(DType::Float32, {50, 11})}}, {});
  check_stacked({"tril", {random.bits(DType::Float64, {5, 5})}}, {});
  check_stacked({"tril", {random.bits(DType::Complex128, {19, 19})}},
                {.outputs = {Layout::Padded}});
}

}  // namespace
}  // namespace pullback::test
