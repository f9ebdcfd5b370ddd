// Shapes that are chosen for the ways in which the GPU cuts its work, and are never thinned out.
#include <gtest/gtest.h>

#include "any_size.h"
#include "gpu/common/divider.h"

namespace pullback::test {
namespace {

constexpr std::array kPackings = {DType::BFloat16, DType::Float32, DType::Float64};

/// With the general kernels, which the lean ones would otherwise relieve of most of these.
class Tiles : public AnySize {
 protected:
  void SetUp() override {
    AnySize::SetUp();
    allow_lean_kernels(false);
  }
};

TEST(Divider, AgreesWithDivision) {
  constexpr Index kLargest = std::numeric_limits<std::int32_t>::max();
  Random random;
  for (int trial = 0; trial < 10000; ++trial) {
    const Index divisor = random.between(1, kLargest >> trial % 31);
    const auto divider = gpu::Divider::by(divisor);
    const Index multiple = kLargest / divisor * divisor;
    for (const Index n :
         {Index{0}, multiple - 1, multiple, kLargest, random.between(0, kLargest)}) {
      const auto [quotient, remainder] = divider.divide(n);
      ASSERT_EQ(quotient, n / divisor);
      ASSERT_EQ(remainder, n % divisor);
    }
  }
}

TEST_F(Tiles, ReduceWhileTheyStore) {
  const std::vector<std::pair<Shape, Shape>> shapes = {
      {{300, 136}, {136}},       // Columns, in chunks, with a narrower last tile.
      {{3, 9001}, {3, 1}},       // Long odd rows, read by narrow coalesced accesses.
      {{9, 1031}, {1031}},       // The same for columns.
      {{45, 196}, {45, 1}},      // Packs of 16-bit floats straddle these rows,
      {{1500, 3}, {1500, 1}},    // and several of these,
      {{13000, 3}, {3}},         // which are reduced the other way here.
      {{20, 5, 264}, {5, 1}},    // Channels: reduced axes on both sides.
      {{400, 3, 4}, {3, 1}},     // The same within a tile.
      {{90, 5, 3}, {90, 1, 3}},  // Kept axes on both sides.
      {{3, 40, 2, 3}, {3, 1, 2, 1}}};
  for (const DType dtype : kPackings) {
    for (const auto& [x, y] : shapes) {
      const Call call =
          fused_call("relu(x * y)", random_.values(dtype, x), random_.values(dtype, y));
      check_with_backward(call);
      if (dtype == DType::BFloat16) check_with_backward(call, everything(Layout::Unaligned));
    }
  }
}

// Enough chunks that their partial totals are cut into chunks again.
TEST_F(Tiles, ASumMayTakeThreeKernels) {
  check({"sum", {random_.values(DType::Float64, {4200, 64})}, {{"axis", Dims{0}}}});
}

// With so many outputs nothing is cut into chunks, so a lane adds many runs up by itself.
TEST_F(Tiles, ALaneCarriesItsTotalFromRunToRun) {
  for (const DType dtype : kPackings) {
    const Array x = random_.values(dtype, {16 * 4096 / static_cast<Index>(size_of(dtype)) - 5});
    check({"sum", {x}});
    check({"p_norm", {x}, {{"p", -kInf}}});
  }
}

TEST_F(Tiles, DistancesSpanSeveralTilesAndSlabs) {
  for (const double p : {1.0, 2.0, kInf}) {
    const Array x1 = random_.values(DType::Float32, {2, 70, 67});
    const Array x2 = random_.values(DType::Float32, {130, 67});
    check_with_backward({"cdist", {x1, x2}, {{"p", p}}});
  }
}

// With a small grid these fill tall tiles, whose rows are rescaled 16 at a time.
TEST_F(Tiles, RowsOfPaddingAreRescaledWhereverTheyLie) {
  gpu::limits().blocks = 1;
  for (const auto& [dtype, p, huge] :
       {std::tuple(DType::Float32, 2.0, 1e30), std::tuple(DType::Float32, 3.0, 1e30),
        std::tuple(DType::Float64, 2.0, 1e200)}) {
    std::vector clouds{random_.values(dtype, {70, 35}), random_.values(dtype, {66, 35})};
    const std::array<Real, 5> scales{0, 1 / huge, huge, kInf, kNan};
    for (Array& cloud : clouds) {
      for (Index i = 0; i < cloud.size(); ++i) {
        const Index row = i / 35;
        if (row % 3 == 0 && row / 16 != 1) cloud.set(i, cloud[i] * scales.at(row % 5));
      }
    }
    EXPECT_FALSE(check({"cdist", clouds, {{"p", p}}}).empty());
  }
}

// More picks than a block sorts, and no power of two.
TEST_F(Tiles, ManyPicksAreSortedAcrossBlocks) {
  const Array x1 = random_.integers(DType::Float32, {3, 350, 2}, -9, 9);
  const Array x2 = random_.integers(DType::Float32, {150, 2}, -9, 9);
  check_with_backward({"nearest", {x1, x2}, {{"p", 1.0}, {"k", 5}}});
}

}  // namespace
}  // namespace pullback::test
