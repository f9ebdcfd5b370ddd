// Tensors of over 2^31 elements, which take 16 GiB at most. A slow target runs the same steps on
// small ones. The values are made on the GPU, and chosen so that each result is known exactly.
#include <gtest/gtest.h>

#include <cmath>

#include "device.h"
#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

class Huge : public testing::Test {
 protected:
  static bool is_huge() { return fits_target(Index{1} << 32); }
  static Real only(const Tensor& tensor) { return read(tensor)[0]; }
  Real total(const Tensor& tensor) const { return only(sum(ctx_, tensor)); }
  void set(const Tensor& vector, Index at, double value) const {
    Tensor element = vector.slice(0, at, at + 1);
    full(ctx_, {1}, value, {}, &element);
  }
  static Real get(const Tensor& vector, Index at) { return only(vector.slice(0, at, at + 1)); }

  const Context& ctx_ = target().context;
  const Index side_ = is_huge() ? 46349 : 149;
  const Index size_ = side_ * side_;
};

TEST_F(Huge, ElementwiseOpsReachTheLastElement) {
  Tensor x = full(ctx_, {size_}, 0, {DType::BFloat16});
  set(x, size_ - 1, 64);  // silu(64) is 64 in bfloat16.
  set(x, size_ - 9, 32);
  swiglu(ctx_, x, x, &x);
  EXPECT_EQ(get(x, size_ - 1), 4096);
  EXPECT_EQ(get(x, size_ - 9), 1024);
  EXPECT_EQ(total(x), 5120);
}

TEST_F(Huge, ANormAndItsGradientSeeBothEnds) {
  const Tensor x = full(ctx_, {size_}, 0, {DType::Float32});
  set(x, 0, 3);
  set(x, size_ - 1, 4);
  const Tensor norm = p_norm(ctx_, x);
  EXPECT_EQ(only(norm), 5);

  Tensor dx = x;
  p_norm_grad(ctx_, {.x = x, .result = norm}, norm, {}, {&dx});
  EXPECT_FLOAT_EQ(get(dx, 0), 3);
  EXPECT_FLOAT_EQ(get(dx, size_ - 1), 4);
  EXPECT_FLOAT_EQ(total(dx), 7);
}

TEST_F(Huge, ATriangleHasTheRightSumsAlongEachAxis) {
  const Tensor ones = expand(ctx_, full(ctx_, {1}, 1, {DType::Int8}), {side_, side_});
  const Tensor lower = tril(ctx_, ones.transpose(0, 1));
  EXPECT_EQ(total(ones), size_);
  EXPECT_EQ(total(lower), side_ * (side_ + 1) / 2);

  const Array rows = read(sum(ctx_, lower, {.axes = 1}));
  const Array columns = read(sum(ctx_, lower, {.axes = 0}));
  for (Index at = 0; at < side_; ++at) {
    ASSERT_EQ(rows[at], at + 1);
    ASSERT_EQ(columns[at], side_ - at);
  }
}

TEST_F(Huge, AStrideMayPass32Bits) {
  const Tensor x = full(ctx_, {size_}, 1, {DType::Float16});
  set(x, size_ - 1, 7);
  const Tensor ends = x.as_strided({2, 2}, {size_ - 2, 1});
  EXPECT_EQ(read(add(ctx_, ends, ends)).to_vector(), (std::vector<Real>{2, 2, 2, 14}));
  EXPECT_EQ(total(ends), 10);
}

TEST_F(Huge, CrossEntropyReachesTheLastRowInPlace) {
  const auto [rows, classes] =
      is_huge() ? std::pair<Index, Index>(16385, 131072) : std::pair<Index, Index>(17, 1024);
  const Tensor flat = full(ctx_, {rows * classes}, 0, {DType::BFloat16});
  set(flat, rows * classes - 1, 8);
  Tensor logits = flat.as_strided({rows, classes}, {classes, 1});
  const Tensor labels = full(ctx_, {rows}, classes - 1, {DType::Int64});
  const Tensor ones = full(ctx_, {rows}, 1, {DType::Float32});
  Tensor loss;
  cross_entropy_grad(ctx_, {logits, labels}, ones, {.reduction = LossReduction::None},
                     {&logits, &loss});

  const Real others = classes - 1;
  const Real total = others + std::exp(8.0L);
  EXPECT_NEAR(get(loss, rows - 2), std::log(others + 1), 1e-5);
  EXPECT_NEAR(get(loss, rows - 1), std::log(total) - 8, 1e-5);
  EXPECT_NEAR(get(flat, rows * classes - 1), -others / total, 0x1p-8);
  EXPECT_NEAR(get(flat, rows * classes - 9) * total, 1, 0x1p-8);
}

// An odd width takes the strided walk.
TEST_F(Huge, AWeightsGradientSeesTheLastRow) {
  for (const Index width : {64, 63}) {
    const Index rows = size_ / width;
    const Tensor flat = full(ctx_, {rows * width}, 0, {DType::BFloat16});
    set(flat, width - 1, 3);
    set(flat, rows * width - 1, 4);
    const Tensor x = flat.as_strided({rows, width}, {width, 1});
    Tensor dweight;
    rms_norm_grad(ctx_, {x, full(ctx_, {width}, 1, {DType::Float32})}, x, {.eps = 0},
                  {.dweight = &dweight});
    EXPECT_FLOAT_EQ(get(dweight, width - 1), 7 * std::sqrt(width));
    EXPECT_EQ(get(dweight, 0), 0);
  }
}

TEST_F(Huge, RopeTurnsTheLastPair) {
  const Index rows = size_ / 64;
  const Tensor flat = full(ctx_, {rows * 64}, 0, {DType::Float16});
  set(flat, rows * 64 - 1, 5);
  Tensor x = flat.as_strided({rows, 64}, {64, 1});
  rope(ctx_, x, full(ctx_, {32}, 2, {DType::Float16}), full(ctx_, {32}, 3, {DType::Float16}), {},
       &x);
  EXPECT_EQ(get(flat, rows * 64 - 33), -15);
  EXPECT_EQ(get(flat, rows * 64 - 1), 10);
}

TEST_F(Huge, DistancesFillTheirLastRow) {
  Array line(DType::Float32, {side_, 1});
  for (Index at = 0; at < side_; ++at) line.set(at, at);
  const Tensor points = place(line);
  const Array last = read(cdist(ctx_, points, points, {.p = 1}).slice(0, side_ - 1, side_));
  for (Index at = 0; at < side_; ++at) ASSERT_EQ(last[at], side_ - 1 - at);
}

}  // namespace
}  // namespace pullback::test
