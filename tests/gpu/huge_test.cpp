// Tensors of over 2^31 elements, which take 16 GiB at most. A slow target runs the same steps on
// small ones. The values are made on the GPU, and chosen so that each result is known exactly.
#include <gtest/gtest.h>

#include "device.h"
#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

class Huge : public testing::Test {
 protected:
  static Real only(const Tensor& tensor) { return read(tensor)[0]; }
  Real total(const Tensor& tensor) const { return only(sum(ctx_, tensor)); }
  void set(const Tensor& vector, Index at, double value) const {
    Tensor element = vector.slice(0, at, at + 1);
    full(ctx_, {1}, value, {}, &element);
  }
  static Real get(const Tensor& vector, Index at) { return only(vector.slice(0, at, at + 1)); }

  const Context& ctx_ = target().context;
  const Index side_ = fits_target(Index{1} << 32) ? 46349 : 149;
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

TEST_F(Huge, DistancesFillTheirLastRow) {
  Array line(DType::Float32, {side_, 1});
  for (Index at = 0; at < side_; ++at) line.set(at, at);
  const Tensor points = place(line);
  const Array last = read(cdist(ctx_, points, points, {.p = 1}).slice(0, side_ - 1, side_));
  for (Index at = 0; at < side_; ++at) ASSERT_EQ(last[at], side_ - 1 - at);
}

}  // namespace
}  // namespace pullback::test
